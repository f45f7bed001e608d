"""Scores a launch of the committed config with one number, the same way for stored and new launches."""

import math
from collections.abc import Sequence
from statistics import fmean

from tuner.comparison.noise import pooled_noise
from tuner.core.config import Config
from tuner.core.front import Candidate
from tuner.core.goal import Goal, broken_limits
from tuner.core.launch import Launch
from tuner.core.metrics import is_rate, latency_limits
from tuner.core.point import Point
from tuner.results.result import OperatingPoint, Result

_ANY_LAUNCH = Launch(number=0, purpose="search", config=Config(), started_at=0)
# What is left of a score where nothing could be measured.
_NOTHING = math.log(0.01)


class CapacityScorer:
    def __init__(self, result: Result, best: OperatingPoint, *, is_comparable: bool = True) -> None:
        """The stored figures are comparable while the workload can be sent again."""
        self.goal, self.flags = result.goal, result.flags
        self.metric = _metric(self.goal, best)
        self.is_confirmed = best.confirmed
        curves = _at_the_loads_to_check(_curves(result, best), best, self._may_yield(result))
        self.loads = sorted((point.load for point in curves[0]), key=lambda load: load.amount)
        merits = {load.amount: self._merits(curves, load.amount) for load in self.loads}
        self._usual = {amount: fmean(each) for amount, each in merits.items() if each}
        self._floor = max(self._usual.values(), default=0.0) + _NOTHING
        self.stored = [self.score(curve) for curve in curves]
        if not is_comparable:
            self.stored, self._usual = [], {}
        # The baseline's relaunches say more of the machine's noise.
        self.peers: list[float] = []
        if result.baseline and result.baseline.trial != best.trial:
            self.peers = self._merits(_curves(result, result.baseline), result.baseline.amount)
        self.noise = pooled_noise([self.stored, self.peers])

    def _may_yield(self, result: Result) -> bool:
        """Fewer users may meet the SLO at next to no cost, and then the capacity has not fallen."""
        return is_rate(self.metric) and bool(latency_limits(result.slo))

    def score(self, curve: Sequence[Point]) -> float:
        """A logarithm, higher for more capacity."""
        return max(map(self._within_the_slo, curve), default=self._floor)

    def shown(self, score: float) -> float:
        return float(f"{math.exp(-score if self.metric.endswith('_ms') else score):.4g}")

    def _within_the_slo(self, point: Point) -> float:
        """Being over a limit by some share costs that share, unless as much was already lost in speed."""
        if (merit := self._merit(point)) is None:
            return self._floor
        excess = math.log1p(max(broken_limits(point.as_offered, self.goal.slo).values(), default=0))
        return min(merit, max(merit, self._usual.get(point.amount, merit)) - excess)

    def _merits(self, curves: Sequence[Sequence[Point]], amount: float) -> list[float]:
        merits = (self._merit(point) for curve in curves for point in curve if point.amount == amount)
        return [merit for merit in merits if merit is not None]

    def _merit(self, point: Point) -> float | None:
        try:
            return Candidate(_ANY_LAUNCH, point).merit(self.metric, self.goal)
        except KeyError:  # no request finished, so it has no latency
            return None


def _at_the_loads_to_check(
    curves: list[list[Point]], best: OperatingPoint, may_yield: bool
) -> list[list[Point]]:
    """The exported load and, if it may yield, one or two below it that every launch measured."""
    common = set.intersection(*({point.amount for point in curve} for curve in curves))
    amounts = sorted(each for each in common if each == best.amount or (may_yield and each < best.amount))
    amounts = amounts[-3:] if best.confirmed else amounts[-2:]
    return [[point for point in curve if point.amount in amounts] for curve in curves]


def _metric(goal: Goal, best: OperatingPoint) -> str:
    """What the config was chosen for, where launches can differ in it."""
    metric = "throughput" if goal.gain_metric in ("context", "error_rate") else goal.gain_metric
    if best.is_open_loop and is_rate(metric):
        return goal.model_copy(update={"prefer": "latency"}).leading_metric
    return metric


def _curves(result: Result, point: OperatingPoint) -> list[list[Point]]:
    """Of the launches that its figures come from."""
    own = [each for each in result.trials if each.number == point.trial]
    if point.confirmed:
        again = (each for each in result.confirmations if each.confirms == point.trial)
        own += [each for each in again if each.state == "complete" and not each.is_explanation]
    curves = [each.points for each in own if any(p.amount == point.amount for p in each.points)]
    summary = Point(**point.load.model_dump(), metrics=point.metrics, devices=point.devices)
    return curves[-point.launches :] or [[summary]]
