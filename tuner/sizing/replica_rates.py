"""How many requests a second one replica of each config can be given."""

import math
from typing import Literal, NamedTuple

from tuner.comparison.verdict import at_the_peak
from tuner.core.front import Candidate
from tuner.core.goal import Goal
from tuner.core.metrics import is_rate
from tuner.core.point import Load, Point
from tuner.core.traffic import Stretch
from tuner.results.result import Result
from tuner.results.servable import servable_points
from tuner.sizing.queueing import requests_in_flight, safe_utilization

# A rate that was asked for and held; the highest that a search found, less a margin; or users' throughput.
Basis = Literal["measured", "searched", "estimated"]
# A search keeps its luckiest level, so its answer is lowered by two deviations of the count of arrivals.
_DEVIATIONS, _LEAST_MARGIN, _MOST_MARGIN = 2, 0.08, 0.2


class ReplicaRate(NamedTuple):
    candidate: Candidate
    rate: float
    basis: Basis

    @property
    def in_flight(self) -> float:
        """The mean number of requests that are running or waiting at that rate, or a little more."""
        point = self.candidate.point
        return requests_in_flight(point) * self.rate / point.metrics["requests_per_s"]

    def replicas_for(self, rate: float) -> int:
        return max(1, math.ceil(round(rate / self.rate, 6)))


def replica_rates(result: Result, goal: Goal, trial: int | None = None) -> list[ReplicaRate]:
    """One for each config that meets the SLO at some load, or for that trial's alone."""
    goal = goal.of_a_fleet
    pool = [each for each in servable_points(result, goal) if each.point.metrics.get("requests_per_s")]
    most = _most_per_device(result, goal, pool)
    pool = [each for each in pool if trial in (None, each.launch.number)]
    found: dict[int, ReplicaRate] = {}
    for candidate in (each for each in at_the_peak(pool) or pool if not each.violation(goal)):
        own, number = _replica_rate(result, goal, candidate, most), candidate.launch.number
        if own.rate > (found[number].rate if number in found else 0):
            found[number] = own
    return list(found.values())


def rate_of_best(result: Result) -> ReplicaRate | None:
    rates = replica_rates(result, result.goal, result.best.trial) if result.best else []
    return rates[0] if rates else None


def offered_rate(result: Result, load: Load, stretch_name: str | None = None) -> float | None:
    """In requests a second. None for users, who offer no rate."""
    stretch = stretch_of(result, stretch_name)
    return load.speed * stretch.rate if load.speed and stretch else load.request_rate


def stretch_of(result: Result, name: str | None) -> Stretch | None:
    """Of its trace. With no name, the first."""
    stretches = result.traffic.stretches if result.traffic else []
    return next((each for each in stretches if name in (None, each.name)), None)


def _served(result: Result, point: Point) -> float:
    return offered_rate(result, point, point.stretch) or point.metrics["requests_per_s"]


def _most_per_device(result: Result, goal: Goal, pool: list[Candidate]) -> float:
    """No config is credited beyond a confirmed best. It was either lucky once, or lost to that one."""
    best = result.best
    if not (best and is_rate(goal.gain_metric) and goal.slo == result.goal.of_a_fleet.slo):
        return math.inf
    own = (c for c in pool if c.samples and (c.launch.number, c.point.amount) == (best.trial, best.amount))
    return next((_served(result, each.point) / each.point.devices for each in own), math.inf)


def _replica_rate(result: Result, goal: Goal, candidate: Candidate, most_per_device: float) -> ReplicaRate:
    point = candidate.point
    served = _served(result, point)
    is_best = result.best is not None and result.best.trial == candidate.launch.number
    rate = served if is_best and candidate.samples else min(served, most_per_device * point.devices)
    if not point.is_open_loop:
        return ReplicaRate(candidate, rate * safe_utilization(point, goal.slo), "estimated")
    if "auto" not in (result.workload.request_rate, result.workload.speed):
        return ReplicaRate(candidate, rate, "measured")
    margin = min(_MOST_MARGIN, max(_LEAST_MARGIN, _DEVIATIONS / math.sqrt(point.requests or 1)))
    return ReplicaRate(candidate, rate * (1 - margin), "searched")
