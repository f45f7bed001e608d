"""The flags that are worth searching on llama.cpp."""

import math
from typing import Any

from tuner.engines.situation import Choices, Offering, Situation

_ALL_LAYERS = 999
# Shares of the devices' memory for weights. The cache and the compute buffers need the rest.
_WEIGHTS_SHARES = (0.65, 0.78, 0.88)
_SLOTS = (1, 4, 8, 16, 32)


def offer(situation: Situation) -> Offering:
    users = max((load.concurrency or _SLOTS[-1] for load in situation.workload.levels), default=_SLOTS[-1])
    slots = sorted({min(count, users) for count in _SLOTS})
    cores = situation.host_cores
    flags: Choices = {
        "batch-size": [512, 4096],
        "ubatch-size": [128, 256, 1024, 2048],
        "parallel": slots,
        "threads": sorted({max(1, cores // 2), max(1, cores - 1), cores}),
        "flash-attn": ["on", "off"],
    }
    guesses: list[dict[str, Any]] = [{"parallel": min(users, 16)}]
    if not situation.kind.is_cpu:
        placement, guess = _placement(situation)
        flags |= placement
        guesses.insert(0, guess)
    guesses.append({"threads": cores} if situation.kind.is_cpu else {"ubatch-size": 1024})
    if situation.allow_lossy:
        flags |= {"cache-type-k": ["q8_0"], "cache-type-v": ["q8_0"]}
        guesses.append({"cache-type-k": "q8_0", "cache-type-v": "q8_0", "flash-attn": "on"})
    return Offering(flags, guesses=guesses)


def _placement(situation: Situation) -> tuple[Choices, dict[str, Any]]:
    """How much of the model the devices get, and the likeliest choice."""
    checkpoint, memory = situation.checkpoint, situation.kind.memory_gib * situation.max_devices
    layers = checkpoint.shape.layers if checkpoint.shape else 0
    if not layers or checkpoint.weights_gib <= _WEIGHTS_SHARES[0] * memory:
        return {"n-gpu-layers": [_ALL_LAYERS]}, {"n-gpu-layers": _ALL_LAYERS}
    counts = [
        min(layers, math.floor(layers * share * memory / checkpoint.weights_gib)) for share in _WEIGHTS_SHARES
    ]
    choices: Choices = {"n-gpu-layers": [*sorted(set(counts) - {layers}), _ALL_LAYERS]}
    if not checkpoint.experts:
        return choices, {"n-gpu-layers": counts[1] if counts[1] < layers else _ALL_LAYERS}
    # A token touches few experts, so they are the cheapest part to leave on the host.
    choices["n-cpu-moe"] = sorted({layers - count for count in counts} - {0})
    return choices, {"n-gpu-layers": _ALL_LAYERS, "n-cpu-moe": layers - counts[1] or None}
