"""Scores a launch of the committed config with one number, the same way for stored and new launches."""

import math
from collections.abc import Sequence
from statistics import fmean

from tuner.comparison.noise import pooled_noise
from tuner.core.config import Config
from tuner.core.front import Candidate
from tuner.core.goal import Goal, broken_limits
from tuner.core.launch import Launch
from tuner.core.metrics import is_rate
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
        curves = _curves(result, best)
        # Fewer users may meet the SLO at next to no cost, and then the capacity has not fallen.
        may_yield = is_rate(self.metric) and any(name.endswith("_ms") for name in result.slo)
        common = set.intersection(*({point.amount for point in curve} for curve in curves))
        amounts = sorted(n for n in common if n == best.amount or (may_yield and n < best.amount))
        amounts = amounts[-3:] if best.confirmed else amounts[-2:]
        kept = [[point for point in curve if point.amount in amounts] for curve in curves]
        self.loads = sorted((point.load for point in kept[0]), key=lambda load: load.amount)
        merits = {n: self._merits(kept, n) for n in amounts}
        self._usual = {n: fmean(each) for n, each in merits.items() if each}
        self._floor = max(self._usual.values(), default=0.0) + _NOTHING
        self.stored = [self.score(curve) for curve in kept] if is_comparable else []
        self._usual = self._usual if is_comparable else {}
        self.is_confirmed = best.confirmed
        own = result.baseline if result.baseline and result.baseline.trial != best.trial else None
        # The baseline's relaunches say more of the machine's noise.
        self.peers = self._merits(_curves(result, own), own.amount) if own else []
        self.noise = pooled_noise([self.stored, self.peers])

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


def _metric(goal: Goal, best: OperatingPoint) -> str:
    """What the config was chosen for, where launches can differ in it."""
    metric = "throughput" if goal.gain_metric in ("context", "error_rate") else goal.gain_metric
    if best.is_open_loop and is_rate(metric):
        return goal.model_copy(update={"prefer": "latency"}).leading_metric
    return metric


def _curves(result: Result, point: OperatingPoint) -> list[list[Point]]:
    """Of the launches that its figures come from."""
    again = [t for t in result.confirmations if t.confirms == point.trial and t.state == "complete"]
    again = [each for each in again if not each.is_explanation]
    own = [
        *(each for each in result.trials if each.number == point.trial),
        *(again if point.confirmed else ()),
    ]
    curves = [each.points for each in own if any(p.amount == point.amount for p in each.points)]
    summary = Point(**point.load.model_dump(), metrics=point.metrics, devices=point.devices)
    return curves[-point.launches :] or [[summary]]
