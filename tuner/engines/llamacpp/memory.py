"""How llama.cpp's weights and context fill its devices."""

from tuner.core.config import Config
from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.devices.device import DeviceKind
from tuner.engines.llamacpp.space import LlamaSpace
from tuner.engines.memory import Memory, MemoryEstimate
from tuner.engines.problem import TuningProblem
from tuner.models.checkpoint import Checkpoint

_BITS = {"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
# The runtime and the compute buffers at the default batch size.
_OVERHEAD_GIB = 0.6


class LlamaMemory(Memory):
    def estimate(self, study: TuningProblem, config: Config) -> MemoryEstimate:
        devices = 1 if study.device.is_cpu else LlamaSpace().devices(config, study.max_devices)
        found = _estimate(study.checkpoint_for(config), study.device, config, devices)
        if study.device.is_cpu and config.flags.get("n-gpu-layers"):
            found.warnings.append("n-gpu-layers does nothing on a CPU.")
        return found


def _estimate(checkpoint: Checkpoint, kind: DeviceKind, config: Config, devices: int) -> MemoryEstimate:
    flags, shape = config.flags, checkpoint.shape
    tokens = count_in(flags, "ctx-size", checkpoint.context or 0)
    context = LlamaSpace().context(flags | {"ctx-size": tokens})
    found = MemoryEstimate(kv_tokens=tokens or None, context=context)
    if not checkpoint.weights_gib:
        return found
    cache_share, weights_share = _shares_on_devices(shape, config) if shape and not kind.is_cpu else (1, 1)
    found.weights_gib = checkpoint.weights_gib * weights_share / devices
    found.offloaded_gib = checkpoint.weights_gib * (1 - weights_share)
    token_gib = _token_bytes(shape, config) * cache_share / devices / GIB if shape else 0
    found.kv_gib = tokens * token_gib if shape else None
    if not kind.memory_gib:
        return found
    room = kind.memory_gib - found.weights_gib - _OVERHEAD_GIB
    if token_gib:
        found.longest_context = int(min(max(checkpoint.context or 0, tokens), max(0, room) / token_gib))
    found.fits = True if shape else None
    if tokens * token_gib > room + _OVERHEAD_GIB / 2:
        weights, cache = f"{found.weights_gib:.1f} GiB", f"{tokens * token_gib:.1f}"
        said = f"The weights take {weights} and {tokens:,} tokens {cache}, of {kind.memory_gib:.1f}."
        if not kind.is_cpu and flags.get("n-gpu-layers", "auto") == "auto" and flags.get("fit") != "off":
            outcome = "llama.cpp will leave some layers on the host, or shorten the context."
            found.warnings.append(f"{said} {outcome}")
        else:
            advice = "Lower n-gpu-layers or ctx-size, or keep experts on the host with n-cpu-moe."
            found.refuse(f"{said} {advice}")
    return found


def _shares_on_devices(shape: Shape, config: Config) -> tuple[float, float]:
    """Of the KV cache, and of the weights."""
    asked = config.flags.get("n-gpu-layers")
    layers = min(1.0, asked / shape.layers) if type(asked) is int and asked >= 0 else 1.0
    expert_layers = shape.layers if config.flags.get("cpu-moe") else count_in(config.flags, "n-cpu-moe", 0)
    on_host = min(1.0, expert_layers / shape.layers)
    # The host takes the first layers, and the experts of the first.
    experts = shape.expert_parameters / (shape.layer_parameters + 2 * shape.vocabulary * shape.hidden)
    weights = layers - experts * max(0.0, on_host + layers - 1)
    is_cache_on_host = config.flags.get("kv-offload") is False
    return 0.0 if is_cache_on_host else layers, weights


def _token_bytes(shape: Shape, config: Config) -> float:
    keys, values = (_BITS.get(str(config.flags.get(f"cache-type-{part}")), 16) / 8 for part in "kv")
    layer = shape.latent * keys or shape.kv_heads * shape.head_size * (keys + values)
    return (shape.full_layers + shape.window_layers) * layer
