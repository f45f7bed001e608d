"""The Pareto front over operating points, and the point on it that the user prefers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from tuner.core.goal import BALANCE, Goal, slo_violation
from tuner.core.launch import Launch
from tuner.core.metrics import cost, is_rate
from tuner.core.point import Point


@dataclass(frozen=True)
class Candidate:
    launch: Launch
    point: Point
    samples: tuple[Point, ...] = ()  # the relaunches that it is the mean of

    def value(self, metric: str) -> float:
        """At a fixed rate or speed, all that keep up serve the same but for the luck of the arrivals."""
        point = self.point
        if not (point.is_open_loop and is_rate(metric)):
            return point.metrics[metric]
        if metric == "goodput":
            return point.amount * point.metrics[metric] / (point.metrics["requests_per_s"] or 1)
        return point.amount / (point.devices if metric == "throughput" else 1)

    def costs(self, goal: Goal) -> tuple[float, ...]:
        return tuple(cost(name, self.value(name)) for name in goal.objectives)

    def merit(self, metric: str, goal: Goal) -> float:
        """A logarithm that is higher for the better point, so that a difference is a ratio."""
        if metric == BALANCE:
            return fmean(self.merit(name, goal) for name in goal.objectives)
        if metric == "error_rate":
            return -self.value(metric)
        return -cost(metric, math.log(max(self.value(metric), 1e-9)))

    def is_usable(self, goal: Goal) -> bool:
        needed = {*goal.objectives, goal.leading_metric}
        return not self.point.beyond_knee and needed <= self.point.metrics.keys()

    def violation(self, goal: Goal) -> float:
        return slo_violation(self.point.as_offered, goal.slo)


def candidates(launches: Iterable[Launch], goal: Goal) -> list[Candidate]:
    found = (Candidate(launch, point) for launch in launches for point in launch.curve)
    return [candidate for candidate in found if candidate.is_usable(goal)]


def pareto_front(pool: Iterable[Candidate], goal: Goal) -> list[Candidate]:
    """Points within the SLO that no other beats, in order of the first objective. The earlier wins a tie."""
    front: list[tuple[tuple[float, ...], Candidate]] = []
    feasible = [(candidate.costs(goal), candidate) for candidate in pool if not candidate.violation(goal)]
    for costs, candidate in sorted(feasible, key=lambda entry: entry[0]):
        if not any(all(kept <= new for kept, new in zip(other, costs, strict=True)) for other, _ in front):
            front.append((costs, candidate))
    return [candidate for _, candidate in front]


def preferred(pool: Sequence[Candidate], goal: Goal, scale: Sequence[Candidate] = ()) -> Candidate | None:
    """The point that `prefer` picks, else the nearest miss. `scale` is the front that `balanced` spans."""
    front = pareto_front(pool, goal) if len(pool) > 1 else pool
    if len(front) < 2:
        return front[0] if front else min(pool, key=lambda each: each.violation(goal), default=None)
    if goal.prefer != "balanced":
        metric = goal.leading_metric
        return min(front, key=lambda candidate: cost(metric, candidate.value(metric)))
    columns = list(zip(*(c.costs(goal) for c in (scale if len(scale) > 1 else front)), strict=True))
    spans = [(min(column), max(column) - min(column) or 1.0) for column in columns]

    def distance_to_ideal(candidate: Candidate) -> float:
        pairs = zip(candidate.costs(goal), spans, strict=True)
        return math.hypot(*((value - ideal) / width for value, (ideal, width) in pairs))

    return min(front, key=distance_to_ideal)
