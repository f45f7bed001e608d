"""The arithmetic that both earlier releases decided by. It is frozen: nothing here follows today's."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

from tuner.core.decision import Gain
from tuner.core.goal import Goal
from tuner.core.metrics import higher_is_better
from tuner.core.point import Point

FEWEST_ROUNDS = 2
WORTHWHILE = math.log(1.05)
_LEAST_NOISE = 0.01
_MOST_BORROWED_FREEDOM, _AS_STEADY = 8, 1.5


class Gap(NamedTuple):
    mean: float
    error: float
    freedom: int

    def margin(self, risk: float) -> float:
        return float(stdtrit(self.freedom, 1 - risk)) * self.error

    def is_gain(self, risk: float) -> bool:
        return self.mean > self.margin(risk)

    def as_gain(self, metric: str, launches: int) -> Gain:
        logarithms = (self.mean - self.margin(0.025), self.mean, self.mean + self.margin(0.025))
        low, ratio, high = (round(math.exp(min(each, 50)), 4) for each in logarithms)
        return Gain(metric=metric, ratio=ratio, interval=(low, high), launches=launches)


def difference(
    new: Sequence[float],
    old: Sequence[float],
    peers: Sequence[Sequence[float]] = (),
    earlier_noise: tuple[float, int] | None = None,
) -> Gap | None:
    """None where there are too few scores. A single old one counts for half."""
    if len(new) < FEWEST_ROUNDS or not old:
        return None
    groups = [group for group in (new, old, *peers) if group]
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
    noise = max(_LEAST_NOISE, math.sqrt(squares / freedom))
    if earlier_noise and noise <= _AS_STEADY * earlier_noise[0]:
        borrowed = min(earlier_noise[1], _MOST_BORROWED_FREEDOM)
        squares = freedom * noise**2 + borrowed * earlier_noise[0] ** 2
        freedom += borrowed
        noise = max(noise, math.sqrt(squares / freedom))
    weight = len(old) if len(old) > 1 else 0.5
    return Gap(fmean(new) - fmean(old), noise * math.sqrt(1 / len(new) + 1 / weight), freedom)


def loosened(goal: Goal) -> Goal:
    slo = {name: limit * (0.9 if higher_is_better(name) else 1.1) for name, limit in goal.slo.items()}
    return goal.model_copy(update={"slo": slo})


def mean_point(points: Sequence[Point]) -> Point:
    names = [name for name in points[0].metrics if all(name in point.metrics for point in points)]
    metrics = {name: float(f"{fmean(point.metrics[name] for point in points):.8g}") for name in names}
    return points[0].model_copy(update={"metrics": metrics, "requests": sum(p.requests for p in points)})
