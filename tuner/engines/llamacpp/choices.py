"""Which values of llama.cpp's levers are worth a launch."""

import math

from tuner.engines.problem import TuningProblem

ALL_LAYERS = 999
# Shares of the devices' memory for weights. The cache and the compute buffers need the rest.
_WEIGHTS_SHARES = (0.65, 0.78, 0.88)
_SLOTS = (1, 4, 8, 16, 32)


def slots(study: TuningProblem) -> list[int]:
    users = max((load.concurrency or _SLOTS[-1] for load in study.workload.levels), default=_SLOTS[-1])
    return sorted({min(count, users) for count in _SLOTS})


def threads(study: TuningProblem) -> list[int]:
    return sorted({max(1, study.host_cores // 2), max(1, study.host_cores - 1), study.host_cores})


def cache_types(study: TuningProblem) -> list[str]:
    return ["q8_0"] if study.allow_lossy else []


def device_layers(study: TuningProblem) -> list[int]:
    fewer = {on_device for on_device, on_host in splits(study) if on_host}
    return [] if study.device.is_cpu else [*sorted(fewer), ALL_LAYERS]


def host_experts(study: TuningProblem) -> list[int]:
    """A token touches few experts, so they are the cheapest part to leave on the host."""
    return sorted({on_host for _, on_host in splits(study) if on_host and study.checkpoint.experts})


def splits(study: TuningProblem) -> list[tuple[int, int]]:
    """The layers on the devices and on the host, for each share. Empty where all fit."""
    checkpoint, memory = study.checkpoint, study.device.memory_gib * study.max_devices
    layers = checkpoint.shape.layers if checkpoint.shape else 0
    if study.device.is_cpu or not layers or checkpoint.weights_gib <= _WEIGHTS_SHARES[0] * memory:
        return []
    fitting = (math.floor(layers * share * memory / checkpoint.weights_gib) for share in _WEIGHTS_SHARES)
    return [(min(layers, count), max(0, layers - count)) for count in fitting]
