"""The flags and variables that mean the same to every engine."""

import math

from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT, Flag, Prior, flags_named
from tuner.devices.vendors import capabilities_of
from tuner.engines.problem import TuningProblem

TOP_LEVEL = "belongs at the top level of the spec, as 'model'."


def effect_of_quantizing(
    study: TuningProblem, size_share: float, weight_format: str | None
) -> tuple[float, float]:
    """One user waits for the weights to be read. A crowd gains only if the device computes in that format."""
    is_native = weight_format in capabilities_of(study.device).computes_in
    return 0.7 * math.log(size_share), -0.18 if is_native else 0.03


def _of_checkpoint(study: TuningProblem, name: str) -> tuple[float, float]:
    own, other = study.checkpoint, study.alternatives.get(name)
    if not (other and other.weights_gib and own.weights_gib):
        return 0.0, 0.0
    return effect_of_quantizing(study, other.weights_gib / own.weights_gib, other.weight_format)


COMMON_FLAGS = FlagTable(
    # Another checkpoint is taken to be quantized.
    Flag(
        CHECKPOINT,
        refused=TOP_LEVEL,
        quantizes="weights",
        changes_memory=True,
        prior=Prior(spread=0.25, risk=1.5),
        effect=_of_checkpoint,
    ),
    Flag("api-key", accumulates=True),
    Flag("rope-scaling", extends_context=True, submittable_keys="*"),
    Flag("OMP_NUM_THREADS", is_tunable=True),
    *flags_named("port seed", is_submittable=True),
    serving=r"host|port|ssl-.*|(CUDA|HIP|ROCR|ASCEND_RT|TOPS)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    r"|(GLOO|NCCL)_SOCKET_IFNAME|(HF_HUB|TRANSFORMERS)_OFFLINE|(TORCHINDUCTOR|TRITON)_CACHE_DIR|FLASHINFER_WORKSPACE_BASE",
    tuning=r"OMP_NUM_THREADS|LD_PRELOAD|PYTORCH_(\w+_)?ALLOC_CONF|TASK_QUEUE_ENABLE"
    # Of these families, not what describes an installation, logs, or is one node's own address.
    r"|([NHR]CCL|HIP|HSA|PYTORCH_TUNABLEOP)_(?!(\w+_)?(VERSION|HOME|PATH|ROOT|DIR|IFNAME|IP|DEBUG\w*)$)\w+",
)
