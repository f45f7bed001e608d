"""A scene's best throughput within its SLO, without noise."""

import functools
import random
from typing import Any

from benchmarks.answers.generated import generated
from benchmarks.search.scenes import Scene

_STARTS = 12
_MOST_USERS = 4096


def capacity(scene: Scene, flags: dict[str, Any]) -> float:
    simulator = scene.simulator
    start = simulator.start(flags)
    if start.error:
        return 0

    def throughput(users: int) -> float:
        metrics = simulator.level(flags, start, users).metrics
        return (
            metrics["throughput"] if all(metrics[name] <= limit for name, limit in scene.slo.items()) else 0
        )

    if scene.concurrency != "auto":
        return max(map(throughput, scene.concurrency))
    within, beyond = 1, _MOST_USERS  # latency rises with the load
    while beyond - within > 1:
        middle = (within + beyond) // 2
        within, beyond = (middle, beyond) if throughput(middle) else (within, middle)
    return max(throughput(max(1, within >> halvings)) for halvings in range(4))


@functools.cache
def best_capacity(seed: int) -> float:
    """The best that climbing a setting at a time finds, from the baseline and from random starts."""
    scene, rng = generated(seed), random.Random(0)
    starts = [{name: rng.choice(values) for name, values in scene.space.items()} for _ in range(_STARTS)]
    together = dict(getattr(scene.simulator, "pair", ()))
    return max(
        _climb(scene, start) for start in ({}, together, *starts, *(each | together for each in starts[:3]))
    )


def _climb(scene: Scene, changes: dict[str, Any]) -> float:
    def worth(changes: dict[str, Any]) -> float:
        return capacity(scene, {name: v for name, v in (scene.baseline | changes).items() if v is not None})

    best = worth(changes)
    while True:
        moved = [changes | {name: value} for name, values in scene.space.items() for value in values]
        top = max(moved, key=worth)
        if worth(top) <= best:
            return best
        changes, best = top, worth(top)
