"""The flags and variables that mean the same to every engine."""

from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT, Flag, Prior, flags_named

TOP_LEVEL = "belongs at the top level of the spec, as 'model'."

COMMON_FLAGS = FlagTable(
    # Another checkpoint is taken to be quantized.
    Flag(
        CHECKPOINT, refused=TOP_LEVEL, quantizes="weights", changes_memory=True, prior=Prior(0, 0, 0.35, 1.5)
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
