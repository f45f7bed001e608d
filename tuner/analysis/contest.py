"""Measures the finalists and the baseline again, in turns, until the difference is clear.

A contest has no state of its own: it is read from the study's launches, so it survives any stop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tuner.analysis.finalists import choose_finalists
from tuner.analysis.significance import FEWEST_LAUNCHES, MOST_LAUNCHES, WORTHWHILE_GAIN, Estimate, difference
from tuner.core.files import digest
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.metrics import higher_is_better
from tuner.core.records import PASSING_KINDS, Launch, Point
from tuner.engines.registry import FLAGS
from tuner.search.definition import Definition

_MOST_CONTESTS = 3
# Where load comes in fixed steps, a baseline just over a limit must not lose a whole step to noise.
EDGE_TOLERANCE = 0.1


@dataclass
class Side:
    trial: Launch  # from the search
    found: Candidate | None  # its preferred point there
    relaunches: list[Launch]
    goal: Goal

    @cached_property
    def measured(self) -> list[Launch]:
        return [launch for launch in self.relaunches if launch.state == "complete"]

    @property
    def death(self) -> Launch | None:
        unlucky = self.trial.failure is None or self.trial.failure.kind in PASSING_KINDS
        return next((r for r in self.relaunches if r.state == "pruned"), None if unlucky else self.trial)

    @cached_property
    def samples(self) -> list[list[Point]]:
        """For each load that all its relaunches measured, their points."""
        curves = [{point.amount: point for point in launch.curve} for launch in self.measured]
        loads = [load for load in curves[0] if all(load in curve for curve in curves)] if curves else []
        return [[curve[load] for curve in curves] for load in loads]

    @cached_property
    def confirmed(self) -> list[Candidate]:
        """The mean over relaunches, at each load."""
        averaged = [Candidate(self.trial, _mean(points), tuple(points)) for points in self.samples]
        return [c for c in averaged if len(self.measured) >= FEWEST_LAUNCHES and c.is_usable(self.goal)]

    @cached_property
    def best(self) -> Candidate | None:
        return preferred(self.confirmed, self.goal)

    @property
    def is_out(self) -> bool:
        judged = len(self.measured) >= FEWEST_LAUNCHES
        return self.death is not None or (
            judged and (self.best is None or self.best.violation(self.goal) > 0)
        )


class Contest:
    def __init__(
        self,
        definition: Definition,
        launches: Sequence[Launch],
        baseline: Side,
        finalists: list[Candidate],
        metric: str,
    ) -> None:
        goal = self._goal = definition.goal
        self._own, self.metric = definition.baseline, metric
        self.id = digest([goal.model_dump(), metric, [finalist.launch.number for finalist in finalists]], 8)
        self.launches = [
            launch for launch in launches if launch.contest == self.id and launch.state != "fail"
        ]

        def side(trial: Launch, found: Candidate | None) -> Side:
            return Side(trial, found, [each for each in self.launches if each.confirms == trial.number], goal)

        self.baseline = side(baseline.trial, baseline.found)
        self.finalists = [side(finalist.launch, finalist) for finalist in finalists]

    @property
    def rounds(self) -> int:
        return min((len(side.measured) for side in self._racing), default=0)

    @property
    def is_decided(self) -> bool:
        counts = {len(side.measured) for side in self._racing}
        if not counts or len(counts) > 1 or self.rounds < FEWEST_LAUNCHES:
            return not counts
        return self.rounds >= MOST_LAUNCHES or self._racing == [self.baseline] or self.winner is not None

    @property
    def has_lost_all_finalists(self) -> bool:
        return bool(self.finalists) and all(side.is_out for side in self.finalists)

    def next_side(self) -> Side | None:
        return None if self.is_decided else min(self._racing, key=lambda side: len(side.measured))

    @cached_property
    def winner(self) -> Side | None:
        """The finalist that beat the baseline or, of those that tie, the one nearest to it."""
        ready = [side for side in self.finalists if not side.is_out and len(side.measured) >= FEWEST_LAUNCHES]
        ahead = ready if self.baseline.is_out else [side for side in ready if self._beats_the_baseline(side)]
        if not ahead:
            return None
        top = max(ahead, key=lambda side: fmean(self._scores(side, self.metric)))
        gaps = (
            (side, difference(self._scores(top, self.metric), self._scores(side, self.metric)))
            for side in ahead
        )
        tied = [side for side, gap in gaps if gap.mean <= gap.margin(0.05)]
        return min(
            tied, key=lambda side: (FLAGS.count_changes(side.trial.config, self._own), side is not top)
        )

    def gain(self, side: Side, metric: str | None = None) -> Estimate | None:
        """Over the rounds in which both took part."""
        new, old = (self._scores(each, metric or self.metric) for each in (side, self.baseline))
        rounds = min(len(new), len(old))
        return difference(new[:rounds], old[:rounds]) if rounds >= FEWEST_LAUNCHES else None

    @cached_property
    def _racing(self) -> list[Side]:
        def is_futile(side: Side) -> bool:
            gain = None if self.baseline.is_out or side is self.baseline else self.gain(side)
            return gain is not None and gain.is_futile and not self._beats_the_baseline(side)

        return [side for side in (self.baseline, *self.finalists) if not side.is_out and not is_futile(side)]

    def _beats_the_baseline(self, side: Side) -> bool:
        gain, on_preferred = self.gain(side), self.gain(side, self._goal.gain_metric)
        if gain is None or on_preferred is None:
            return False
        return gain.is_gain(len(self.finalists)) and on_preferred.mean > -math.log1p(WORTHWHILE_GAIN)

    def _scores(self, side: Side, metric: str) -> list[float]:
        """Each launch's own best point. Where the load is searched for, that makes the edge's noise count."""
        scores = []
        for launch in side.measured:
            probes = launch.outcome.probes if launch.outcome and self._all_probed(side) else []
            goal = _loosened(self._goal) if side is self.baseline and not probes else self._goal
            pool = [Candidate(launch, point) for point in probes or launch.curve]
            if best := preferred([each for each in pool if each.is_usable(goal)], goal):
                scores.append(best.merit(metric, goal))
        return scores

    @staticmethod
    def _all_probed(side: Side) -> bool:
        return all(launch.outcome and launch.outcome.probes for launch in side.measured)


def contests(definition: Definition, allowed: Sequence[Launch], *, hurried: bool = False) -> list[Contest]:
    """The last is the current one. The others lost all their finalists, so the next best took over."""
    goal, trials = definition.goal, [launch for launch in allowed if launch.is_trial]
    own = next((launch for launch in trials if launch.purpose == "baseline" and launch.counts), None)
    if own is None or not any(launch.curve for launch in trials):
        return []
    pool = candidates(trials, goal)
    baseline = Side(own, preferred(candidates([own], goal), goal, pareto_front(pool, goal)), [], goal)
    dropped: set[int] = set()
    held: list[Contest] = []
    while not held or (held[-1].has_lost_all_finalists and len(held) <= _MOST_CONTESTS):
        finalists, metric = choose_finalists(pool, baseline.found, definition.baseline, goal, dropped)
        finalists = finalists if len(held) < _MOST_CONTESTS else []
        wide, narrow = (Contest(definition, allowed, baseline, finalists[:n], metric) for n in (2, 1))
        # With little time there is one finalist. A contest that has begun keeps its own.
        held.append(wide if wide.launches or not (narrow.launches or hurried) else narrow)
        dropped |= {side.trial.number for side in held[-1].finalists}
    return held


def _loosened(goal: Goal) -> Goal:
    slo = {
        n: v * (1 - EDGE_TOLERANCE if higher_is_better(n) else 1 + EDGE_TOLERANCE)
        for n, v in goal.slo.items()
    }
    return goal.model_copy(update={"slo": slo})


def _mean(points: Sequence[Point]) -> Point:
    names = [name for name in points[0].metrics if all(name in point.metrics for point in points)]
    return points[0].model_copy(
        update={
            "metrics": {name: float(f"{fmean(p.metrics[name] for p in points):.8g}") for name in names},
            "requests": sum(point.requests for point in points),
            "caveats": {code: text for point in points for code, text in point.caveats.items()},
        }
    )
