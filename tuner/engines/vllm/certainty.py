"""Tells configs that surely can't start, granting them every doubt."""

import math
import re

from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.records import Config
from tuner.devices.device import DeviceKind
from tuner.engines.memory import AS_COMPUTED, Correction
from tuner.engines.vllm import weights
from tuner.engines.vllm.arithmetic import fixed_cache_gib
from tuner.engines.vllm.flags import VLLM_FLAGS, stated_context
from tuner.engines.vllm.kv_cache import cache_costs
from tuner.engines.vllm.weights import amount
from tuner.models.checkpoint import Checkpoint

# These move memory in ways that the arithmetic does not follow.
_UNFOLLOWED = re.compile(
    r"^offload|hf-overrides|load-format|context-parallel|kv-transfer|additional-config|blocks-override"
    r"|quantization-config|sliding-window"
)
# A checkpoint can hold tensors that are never loaded, such as a draft head.
_LEAST_LOADED = 0.95


def surely_fails(
    checkpoint: Checkpoint, kind: DeviceKind, config: Config, logged: Correction = AS_COMPUTED
) -> bool:
    """It would fail on vLLM even if it needed no working memory at all."""
    flags, shape = config.flags, checkpoint.shape
    if (stated_context(flags) or 0) > (checkpoint.context or math.inf) and not VLLM_FLAGS.extends_context(
        config
    ):
        return True
    if not (shape and shape.is_known_family) or any(map(_UNFOLLOWED.search, flags)):
        return False
    if shape.heads % count_in(flags, "tensor-parallel-size"):
        return True
    if kind.is_cpu or not kind.memory_gib or not weights.has_real_size(checkpoint):
        return False
    # Of a method that is not known here, assume the fewest bits.
    as_loaded = flags | {"quantization": "awq"} if flags.get("quantization") not in (None, "fp8") else flags
    by_shapes = checkpoint.model_copy(
        update={"weights_gib": 0, "shape": shape.model_copy(update={"vision_parameters": 0})}
    )
    lightest = min(weights.per_device_gib(each, as_loaded) for each in (checkpoint, by_shapes))
    loaded = _LEAST_LOADED * min(1, logged.weights) * lightest - amount(flags.get("cpu-offload-gb"))
    length = stated_context(flags) or (1 if "max-model-len" in flags else checkpoint.context or 1)
    needed = cache_costs(shape, flags, batched_tokens=0).of_request(length) / GIB * min(1, logged.cache)
    if fixed := fixed_cache_gib(kind, config):
        return needed > fixed / _LEAST_LOADED or loaded + fixed > kind.memory_gib
    return loaded + _LEAST_LOADED * needed > kind.memory_gib * (
        amount(flags.get("gpu-memory-utilization")) or 0.92
    )
