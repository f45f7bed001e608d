"""Settings that do nothing, or that this model or device is known to refuse."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.config import Config
from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.devices.device import DeviceKind
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import support_of
from tuner.engines.vllm.flags import VLLM_FLAGS, stated_context
from tuner.engines.vllm.levers.cache import shares_the_device
from tuner.engines.vllm.levers.compilation import OLD_GRAPHS, PREFILL_GRAPHS
from tuner.engines.vllm.levers.parallelism import splits_heads
from tuner.engines.vllm.versions import is_at_least
from tuner.engines.vllm.weights import amount, lacks_its_quantization
from tuner.models.checkpoint import Checkpoint
from tuner.models.stored_size import has_real_size
from tuner.spec.domains import extremes

_PADS_EXPERTS = (0, 32)


def refusals(checkpoint: Checkpoint, config: Config) -> Iterator[str]:
    """Why the config won't start, memory aside."""
    flags = config.flags
    heads, tensor = checkpoint.attention_heads, count_in(flags, "tensor-parallel-size")
    if heads and heads % tensor:
        yield f"The model's {heads} attention heads can't be split over a tensor-parallel-size of {tensor}."
    elif (shape := checkpoint.shape) and shape.is_known_family and not splits_heads(checkpoint, tensor):
        yield f"The model's {shape.kv_heads} KV heads can't be split over a tensor-parallel-size of {tensor}."
    length = stated_context(flags) or 0
    if length > (checkpoint.context or length) and not VLLM_FLAGS.extends_context(config):
        yield f"max-model-len is {length:,}, and the model holds {checkpoint.context:,} without rope scaling."
    if lacks_its_quantization(checkpoint, flags) and has_real_size(checkpoint):
        method = flags["quantization"]
        yield f"quantization: {method} needs a checkpoint that is quantized so, and this one is not."
    if conflict := VLLM_FLAGS.conflict(config):
        yield conflict


def pitfalls(checkpoint: Checkpoint, kind: DeviceKind, config: Config) -> Iterator[str]:
    flags, env = config.flags, config.env
    for name in (name for name in env if name.startswith("VLLM_CPU_") and not kind.is_cpu):
        said = f"{name} does nothing on a GPU or any other accelerator: only vLLM's CPU backend reads it."
        if name == "VLLM_CPU_KVCACHE_SPACE":
            said += " It does not put the KV cache in host memory."
        yield said
    if kind.is_cpu and "VLLM_CPU_KVCACHE_SPACE" in env and "kv-cache-memory-bytes" in flags:
        yield "VLLM_CPU_KVCACHE_SPACE silently overrides kv-cache-memory-bytes."
    if lacks_its_quantization(checkpoint, flags) and not has_real_size(checkpoint):
        assumed = f"The estimate takes the weights to be {flags['quantization']}"
        yield f"{assumed}, but config.json does not say so, and vLLM needs it to."
    yield from _on_this_device(kind, flags, checkpoint.shape)


def outdated(study: TuningProblem, config: Config) -> Iterator[str]:
    """What a release has made needless, harmful or wrong."""
    flags, shape = config.flags, study.checkpoint_for(config).shape
    blocks, tensor = shape.expert_blocks if shape else 0, count_in(flags, "tensor-parallel-size")
    is_uneven = blocks % tensor and not flags.get("enable-expert-parallel")
    if is_uneven and not is_at_least(study.build.version, _PADS_EXPERTS):
        problem = f"An expert's {blocks} blocks of weights don't split over {tensor} devices"
        yield f"{problem}, which this version is likely to refuse. Add enable-expert-parallel."
    for name, harm in holding_back(study, flags).items():
        is_tried = None in extremes(study.search.flags.get(name, []))
        yield f"{name} {harm}. " + ("The search tries it without." if is_tried else "Try it without.")
    if any(word.endswith(".api_server") for word in study.build.command):
        yield "vLLM 0.37 is to drop the api_server module that engine.command starts. Use `vllm serve`."


def holding_back(study: TuningProblem, flags: Mapping[str, Any]) -> dict[str, str]:
    """The flags that once helped, each with the harm that it does on this build."""
    found = {}
    usual, own = study.defaults.of("gpu-memory-utilization"), amount(flags.get("gpu-memory-utilization"))
    if study.defaults.of("enable-extensible-kv-cache") and usual and own and not shares_the_device(own):
        unused = (usual - own) * study.device.memory_gib - 1
        if unused >= 1:
            found["gpu-memory-utilization"] = (
                f"{own:g} keeps about {unused:.0f} GiB of a device from the cache"
            )
    graphs = study.defaults.of(PREFILL_GRAPHS)
    if graphs and count_in(flags, OLD_GRAPHS, graphs) < graphs:
        found[OLD_GRAPHS] = f"is deprecated, and turns off the default graphs of up to {graphs:,} tokens"
    return found


def _on_this_device(kind: DeviceKind, flags: Mapping[str, Any], shape: Shape | None) -> Iterator[str]:
    support, method = support_of(kind), flags.get("quantization") or (shape and shape.quantization)
    if method in support.refused_quantizations:
        yield f"vLLM is not known to run {method} weights on {kind.name}."
    if flags.get("dtype") == "bfloat16" and not (kind.native_bfloat16 or kind.is_cpu):
        yield f"{kind.name} has no bfloat16. Use dtype: float16."
    if "fp8" in str(flags.get("kv-cache-dtype")) and not support.fp8_cache:
        yield f"An fp8 KV cache is not known to work on {kind.name}."
    yield from support.pitfalls(flags, shape)
