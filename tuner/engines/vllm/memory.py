"""What can be told of a config before vLLM is launched with it."""

import functools
import math
import re
from collections.abc import Hashable
from typing import Any

from tuner.core.config import Config
from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.devices.device import DeviceKind
from tuner.devices.vendors import capabilities_of
from tuner.engines.memory import AS_COMPUTED, Correction, Memory, MemoryEstimate, Terms
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm import arithmetic, weights
from tuner.engines.vllm.arithmetic import fixed_cache_gib
from tuner.engines.vllm.flags import VLLM_FLAGS, stated_context
from tuner.engines.vllm.kv_cache import cache_costs
from tuner.engines.vllm.levers.parallelism import splits_heads
from tuner.engines.vllm.pitfalls import outdated, pitfalls, refusals
from tuner.engines.vllm.resolver import ESTIMATED_UTILIZATION
from tuner.engines.vllm.weights import amount
from tuner.models.checkpoint import Checkpoint
from tuner.models.stored_size import has_real_size

# These move memory in ways that the arithmetic does not follow.
_UNFOLLOWED = re.compile(
    r"^offload|hf-overrides|load-format|prefill-context-parallel|kv-transfer|additional-config|blocks-override"
    r"|quantization-config|sliding-window"
)
# A checkpoint can hold tensors that are never loaded, such as a draft head.
_LEAST_LOADED = 0.95
_MEMORY_FLAG = (
    "parallel|max-|memory|block|offload|dtype|quant|eager|model|spec|prefill|hybrid|window|performance"
    "|extensible"
)
_bears_on_memory = functools.cache(re.compile(_MEMORY_FLAG).search)


class VllmMemory(Memory):
    def estimate(self, study: TuningProblem, config: Config) -> MemoryEstimate:
        checkpoint = study.checkpoint_for(config)
        found = arithmetic.estimate(checkpoint, study.device, config, study.build.version, study.defaults)
        for why in refusals(checkpoint, config):
            found.refuse(why)
        found.warnings += [*pitfalls(checkpoint, study.device, config), *outdated(study, config)]
        found.notes += capabilities_of(study.device).notes
        return found

    def surely_fails(self, study: TuningProblem, config: Config, logged: Correction) -> bool:
        usual = max(study.defaults.of("gpu-memory-utilization") or 1, ESTIMATED_UTILIZATION)
        return surely_fails(study.checkpoint_for(config), study.device, config, logged, usual)

    def share_needed(self, config: Config) -> float:
        """A newer vLLM would start on less, but with a smaller cache than it has where it is deployed."""
        return amount(config.flags.get("gpu-memory-utilization")) or ESTIMATED_UTILIZATION

    def terms(self, study: TuningProblem, config: Config) -> Terms | None:
        return arithmetic.terms(study, config) if study.has_kv_cache else None

    def relevant_settings(self, config: Config) -> Hashable:
        flags = ((name, str(value)) for name, value in config.flags.items() if _bears_on_memory(name))
        return (*flags, config.env.get("VLLM_CPU_KVCACHE_SPACE"))


def surely_fails(
    checkpoint: Checkpoint,
    kind: DeviceKind,
    config: Config,
    logged: Correction = AS_COMPUTED,
    usual_utilization: float = 1.0,
) -> bool:
    """Granting it every doubt: it would fail even if it needed no working memory at all."""
    flags, shape = config.flags, checkpoint.shape
    is_too_long = (stated_context(flags) or 0) > (checkpoint.context or math.inf)
    if is_too_long and not VLLM_FLAGS.extends_context(config):
        return True
    if not (shape and shape.is_known_family) or any(map(_UNFOLLOWED.search, flags)):
        return False
    if not splits_heads(checkpoint, count_in(flags, "tensor-parallel-size")):
        return True
    if kind.is_cpu or not kind.memory_gib or not has_real_size(checkpoint):
        return False
    lightest = _lightest_gib(checkpoint, shape, flags)
    loaded = _LEAST_LOADED * min(1, logged.weights) * lightest - amount(flags.get("cpu-offload-gb"))
    length = stated_context(flags) or (1 if "max-model-len" in flags else checkpoint.context or 1)
    needed = cache_costs(shape, flags, batched_tokens=0).of_request(length) / GIB * min(1, logged.cache)
    if fixed := fixed_cache_gib(kind, config):
        return needed > fixed / _LEAST_LOADED or loaded + fixed > kind.memory_gib
    utilization = amount(flags.get("gpu-memory-utilization")) or usual_utilization
    return loaded + _LEAST_LOADED * needed > kind.memory_gib * utilization


def _lightest_gib(checkpoint: Checkpoint, shape: Shape, flags: dict[str, Any]) -> float:
    """The least that the weights may take of a device, by their size on disk or by their shapes."""
    # Of a method that is not known, assume the fewest bits.
    if flags.get("quantization") not in (None, "fp8"):
        flags = flags | {"quantization": "awq"}
    text_only = shape.model_copy(update={"vision_parameters": 0})
    by_shapes = checkpoint.model_copy(update={"weights_gib": 0, "shape": text_only})
    return min(weights.per_device_gib(each, flags) for each in (checkpoint, by_shapes))
