"""What the second release made of each config's relaunches. It is frozen."""

import math
from collections.abc import Sequence

from tuner.core.front import Candidate, preferred
from tuner.core.goal import Goal, slo_violation
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.storage.migrations.frozen_figures import FEWEST_ROUNDS, loosened, mean_point

AGREEMENT = math.log(1.25)
ROUNDS_TO_OVERTURN = _MOST_FAILURES = 3
_UNLUCKY = {"device_busy", "host_out_of_memory", "communication", "engine_crash", "timeout", "unknown"}
_UNLUCKY_FOR_A_BASELINE = _UNLUCKY | {"out_of_memory", "kv_cache_too_small"}


class Side:
    def __init__(self, trial: Launch, found: Candidate | None, own: Sequence[Launch], goal: Goal) -> None:
        """`found` is its point in the search, and `own` are the confirmation's launches."""
        self.trial, self.found, self._goal = trial, found, goal
        relaunches = [launch for launch in own if launch.confirms == trial.number]
        self.measured = [launch for launch in relaunches if launch.state == "complete"]
        self._failures = [each.failure.kind for each in relaunches if each.failure and each.state == "pruned"]
        self._outcomes = [launch.outcome for launch in self.measured if launch.outcome]
        self.slowdowns = sum(1 for each in self._outcomes if each.soak and each.soak.slowdown)
        self.decays = self.slowdowns >= FEWEST_ROUNDS
        self.rounds = len(self.measured)
        self.disagreement = self._disagreement()
        self.counts_its_trial = self.rounds == 1 and not self.slowdowns and self.disagreement <= AGREEMENT
        self.means = self._means()
        self._best = best = preferred(self.means, goal)
        holds = best is not None and not any(slo_violation(p.as_offered, goal.slo) for p in best.samples)
        self.is_measured = self.rounds >= FEWEST_ROUNDS or holds
        self._misses_slo = self.rounds >= FEWEST_ROUNDS and (best is None or best.violation(goal) > 0)
        self.has_failed = len(self._failures) > 1 or not _UNLUCKY.issuperset(self._failures)
        self.is_out = self.has_failed or self._misses_slo

    def scores(self, metric: str) -> list[float]:
        if all(each.probes for each in self._outcomes[-1:]) and not self.slowdowns:
            pairs = zip(self._outcomes, self.measured, strict=True)
            bests = [self._preferred(outcome.probes or launch.curve, self._goal) for outcome, launch in pairs]
        elif self._best and not self.trial.is_baseline:
            bests = [Candidate(self.trial, point) for point in self._best.samples[-self.rounds :]]
        else:
            goal = loosened(self._goal) if self.trial.is_baseline else self._goal
            bests = [self._preferred(launch.curve, goal) for launch in self.measured]
        return [best.merit(metric, self._goal) for best in bests if best]

    def scores_with_trial(self, metric: str) -> list[float]:
        return ([self.found.merit(metric, self._goal)] if self.found else []) + self.scores(metric)

    def _disagreement(self) -> float:
        """Between its trial and its first relaunch, at the highest load of both."""
        goal, before = self._goal, {(point.amount, point.stretch): point for point in self.trial.curve}
        common = [p for first in self.measured[:1] for p in first.curve if (p.amount, p.stretch) in before]
        if not common:
            return math.inf
        new = Candidate(self.trial, common[-1])
        old = Candidate(self.trial, before[new.point.amount, new.point.stretch])
        if not (new.is_usable(goal) and old.is_usable(goal)):
            return math.inf
        metrics = goal.objectives if old.point.is_open_loop else [goal.gain_metric]
        return max(abs(new.merit(name, goal) - old.merit(name, goal)) for name in metrics)

    def _means(self) -> list[Candidate]:
        counted = [self.trial, *self.measured] if self.counts_its_trial else self.measured
        if self.decays:
            counted = [launch for launch in counted if launch.outcome and launch.outcome.soak]
        curves = [{point.amount: point for point in launch.curve} for launch in counted]
        if len(curves) < FEWEST_ROUNDS:
            return []
        every = [point for each in (self.trial.outcome, *self._outcomes) if each for point in each.points]
        loads = [load for load in curves[0] if all(load in curve for curve in curves)]
        samples = [tuple(curve[load] for curve in curves) for load in loads]
        means = (Candidate(self.trial, mean_point(each).pooled_with(every), each) for each in samples)
        return [each for each in means if each.is_usable(self._goal)]

    def _preferred(self, points: Sequence[Point], goal: Goal) -> Candidate | None:
        pool = (Candidate(self.trial, point) for point in points)
        return preferred([each for each in pool if each.is_usable(goal)], goal)


class Baseline(Side):
    def __init__(
        self, launches: Sequence[Launch], bests: dict[int, Candidate], own: Sequence[Launch], goal: Goal
    ) -> None:
        trial = next(launch for launch in launches if launch.is_baseline and launch.counts)
        super().__init__(trial, bests.get(trial.number), own, goal)
        same = (each for each in launches if trial.number in (each.number, each.confirms))
        curves = [each.curve for each in same if each.curve and not each.is_explanation]
        points = [point for curve in curves if curve[0].stretch == curves[-1][0].stretch for point in curve]
        self.at_its_best = self._preferred(points, goal)
        self.has_met_slo = self.at_its_best is not None and not self.at_its_best.violation(goal)
        loose = loosened(goal)
        nearest = (self._preferred(launch.curve, loose) for launch in self.measured)
        self.always_misses_slo = self._misses_slo and all(not n or n.violation(loose) for n in nearest)
        self.keeps_failing = len(self._failures) >= _MOST_FAILURES
        if self.has_met_slo:
            self.is_out = self.always_misses_slo and self.rounds >= ROUNDS_TO_OVERTURN
        else:
            kinds = [trial.failure.kind, *self._failures] if trial.failure else self._failures
            never_works = not curves and (len(kinds) > 1 or not _UNLUCKY_FOR_A_BASELINE.issuperset(kinds))
            self.is_out = never_works or self._misses_slo or bool(self._best and self._best.violation(loose))
        self.is_in_the_running = not (self.is_out or self.keeps_failing)
