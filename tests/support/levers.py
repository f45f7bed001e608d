"""Studies whose default spaces hold different levers."""

from tests.support import shapes
from tests.support.studies import definition
from tuner.devices.names import imagined
from tuner.models.checkpoint import from_config

CROWD = {"input_tokens": 1000, "output_tokens": 200, "concurrency": 512}
FEW = CROWD | {"concurrency": 4}
FP4 = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}
WITH_MTP = shapes.LLAMA_8B | {"num_nextn_predict_layers": 1}


def study_of(config=shapes.LLAMA_8B, device="H100", count=1, workload=FEW, **keys):
    """From config.json alone."""
    checkpoint = from_config(config, 0, source="folder", path="/m", revision="r")
    return definition(kind=imagined(device), checkpoint=checkpoint, capacity=count, workload=workload, **keys)
