"""Tells when a launch can't reach the front, so that no more time is spent on it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tuner.core.goal import Goal, slo_violation
from tuner.core.metrics import cost, is_rate
from tuner.core.point import Point

# How much better than any fair forecast a launch is assumed to turn out.
_BENEFIT_OF_THE_DOUBT = 1.25


def is_out_of_reach(
    measured: Sequence[Point], highest_users: int, rivals: Sequence[Point], goal: Goal
) -> bool:
    """Needs the lowest level among those measured, since only higher loads are forecast."""
    if len(measured) < 2 or not rivals or not all(p.concurrency and not p.is_batch for p in measured):
        return False
    return all(_is_beaten(hope, rivals, goal) for hope in _hopes(measured, highest_users))


def has_lost(measured: Sequence[Point], rivals: Sequence[Point], goal: Goal) -> bool:
    """Whether every one of its points is far behind the front."""
    return bool(measured and rivals) and all(_is_beaten(_improved(p, 1), rivals, goal) for p in measured)


def _hopes(measured: Sequence[Point], highest_users: int) -> Iterator[dict[str, float]]:
    """For each stretch of load, its lower end's latencies with its upper end's rates."""
    curve = sorted(measured, key=lambda point: point.amount)
    for lower, upper in pairwise(curve):
        gain = upper.metrics["throughput"] / max(lower.metrics["throughput"], 1e-9)
        yield _improved(lower, max(1.0, gain))
    # Batching pays less and less, so the last stretch's rate of gain bounds those to come.
    exponent = math.log(max(1.0, gain)) / math.log(upper.amount / lower.amount)
    yield _improved(upper, max(1.0, highest_users / upper.amount) ** min(1.0, exponent))


def _improved(point: Point, rate_gain: float) -> dict[str, float]:
    def hoped(name: str, value: float) -> float:
        if is_rate(name):
            return value * rate_gain * _BENEFIT_OF_THE_DOUBT
        return value if name == "context" else value / _BENEFIT_OF_THE_DOUBT

    return {name: hoped(name, value) for name, value in point.metrics.items()}


def _is_beaten(hope: dict[str, float], rivals: Sequence[Point], goal: Goal) -> bool:
    if not hope.keys() >= set(goal.objectives) or slo_violation(hope, goal.slo):
        return True
    costs = {name: cost(name, hope[name]) for name in goal.objectives}
    return any(all(cost(name, rival.metrics[name]) <= costs[name] for name in costs) for rival in rivals)
