"""The configs of a confirmation, each with what its relaunches measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tuner.comparison.noise import FEWEST_LAUNCHES
from tuner.comparison.turns import EDGE_TOLERANCE, Side, first_sure_failure
from tuner.core.failure import MAX_ATTEMPTS, MEMORY_KINDS, TRANSIENT_KINDS, Failure
from tuner.core.front import Candidate, preferred
from tuner.core.goal import Goal, slo_violation
from tuner.core.launch import Launch, Soak
from tuner.core.metrics import higher_is_better
from tuner.core.point import Point

# What overturns the baseline's earlier figures takes more rounds, since two launches can both be slow.
ROUNDS_TO_OVERTURN = 3
# Two launches of one config that differ by more have had something else happen to them.
AGREEMENT = math.log(1.25)


@dataclass
class RelaunchedTrial(Side):
    trial: Launch  # from the search
    found: Candidate | None  # its preferred point there
    goal: Goal

    @cached_property
    def counts_its_trial(self) -> bool:
        """A trial may have been lucky, so it counts only beside a single relaunch that agrees with it."""
        return len(self.measured) == 1 and not self.slowdowns and self.disagreement <= AGREEMENT

    @cached_property
    def disagreement(self) -> float:
        """Between its trial and its first relaunch, as a logarithm, at the highest load of both."""
        if not self.measured:
            return math.inf
        before = {(point.amount, point.stretch): point for point in self.trial.curve}
        common = [point for point in self.measured[0].curve if (point.amount, point.stretch) in before]
        if not common:
            return math.inf
        new = Candidate(self.trial, common[-1])
        old = Candidate(self.trial, before[new.point.amount, new.point.stretch])
        if not (new.is_usable(self.goal) and old.is_usable(self.goal)):
            return math.inf
        # At a fixed rate, launches differ in latency alone.
        metrics = self.goal.objectives if old.point.is_open_loop else [self.goal.gain_metric]
        return max(abs(new.merit(name, self.goal) - old.merit(name, self.goal)) for name in metrics)

    @cached_property
    def soaks(self) -> list[Soak]:
        return [launch.outcome.soak for launch in self.measured if launch.outcome and launch.outcome.soak]

    @property
    def slowdowns(self) -> list[float]:
        return [soak.slowdown for soak in self.soaks if soak.slowdown]

    @property
    def decays(self) -> bool:
        """Once may have been the machine."""
        return len(self.slowdowns) >= FEWEST_LAUNCHES

    @property
    def is_measured(self) -> bool:
        """Enough to give its figures."""
        if len(self.measured) >= FEWEST_LAUNCHES:
            return True
        if self.best is None:
            return False
        return not any(slo_violation(each.as_offered, self.goal.slo) for each in self.best.samples)

    @cached_property
    def confirmed(self) -> list[Candidate]:
        """The mean over the launches that count, at each load that all of them measured."""
        curves = [{point.amount: point for point in launch.curve} for launch in self._counted]
        if len(curves) < FEWEST_LAUNCHES:
            return []
        # Errors are pooled over all that it ever measured.
        measured = [
            point for each in (self.trial, *self.measured) if each.outcome for point in each.outcome.points
        ]
        means = []
        for load in curves[0]:
            if all(load in curve for curve in curves):
                samples = tuple(curve[load] for curve in curves)
                means.append(Candidate(self.trial, _mean(samples).pooled_with(measured), samples))
        return [candidate for candidate in means if candidate.is_usable(self.goal)]

    @property
    def _counted(self) -> list[Launch]:
        if self.decays:  # a launch that was not soaked was over before that showed
            return [launch for launch in self.measured if launch.outcome and launch.outcome.soak]
        return [self.trial, *self.measured] if self.counts_its_trial else self.measured

    @property
    def after_slowing_down(self) -> list[Candidate]:
        """Its figures until a second soak gives it means."""
        return self._usable([point for launch in self.measured for point in launch.curve])

    @cached_property
    def best(self) -> Candidate | None:
        return preferred(self.confirmed, self.goal)

    @cached_property
    def misses_slo(self) -> bool:
        is_measured = len(self.measured) >= FEWEST_LAUNCHES
        return is_measured and (self.best is None or self.best.violation(self.goal) > 0)

    @property
    def is_out(self) -> bool:
        return self.fatal is not None or self.misses_slo

    @cached_property
    def _best_of_each_launch(self) -> list[Candidate]:
        """Where the load is searched for, that makes the edge's noise count."""
        probes = [launch.outcome.probes if launch.outcome else [] for launch in self.measured]
        has_probes = all(probes[-1:]) and not self.slowdowns  # they come before the soak
        if has_probes:
            curves = [own or launch.curve for own, launch in zip(probes, self.measured, strict=True)]
            bests = [self._preferred(curve, self.goal) for curve in curves]
        elif self._at_its_best_load:
            return self._at_its_best_load
        else:
            bests = [self._preferred(launch.curve, self._goal_at_fixed_loads) for launch in self.measured]
        return [best for best in bests if best]

    @property
    def _at_its_best_load(self) -> list[Candidate]:
        """It is exported at one load, so a launch just over a limit there must not count a step lower."""
        samples = self.best.samples[-len(self.measured) :] if self.best else ()
        return [Candidate(self.trial, point) for point in samples]

    def scores(self, metric: str) -> list[float]:
        return [best.merit(metric, self.goal) for best in self._best_of_each_launch]

    def scores_with_trial(self, metric: str) -> list[float]:
        if self.found is None:
            return self.scores(metric)
        return [self.found.merit(metric, self.goal), *self.scores(metric)]

    def scores_by_load(self, metric: str) -> list[list[float]]:
        """Of the launches that count. One that missed the SLO may have its best at another load."""
        bests = self._best_of_each_launch
        if self.found and self.counts_its_trial:
            bests = [self.found, *bests]
        by_load: dict[float, list[float]] = {}
        for best in bests:
            by_load.setdefault(best.point.amount, []).append(best.merit(metric, self.goal))
        return list(by_load.values())

    @property
    def _goal_at_fixed_loads(self) -> Goal:
        return self.goal

    def _preferred(self, points: Sequence[Point], goal: Goal) -> Candidate | None:
        return preferred(self._usable(points), goal)

    def _usable(self, points: Sequence[Point]) -> list[Candidate]:
        pool = (Candidate(self.trial, point) for point in points)
        return [candidate for candidate in pool if candidate.is_usable(self.goal)]


@dataclass
class RelaunchedBaseline(RelaunchedTrial):
    """It is what runs today, so once it has worked, a bad launch does not rule it out."""

    history: list[Launch]  # each of its launches in the study that was measured

    @cached_property
    def at_its_best(self) -> Candidate | None:
        return self._preferred([point for launch in self.history for point in launch.curve], self.goal)

    @property
    def has_met_slo(self) -> bool:
        return self.at_its_best is not None and not self.at_its_best.violation(self.goal)

    @property
    def latest(self) -> Candidate | None:
        if self.best and (self.is_measured or not self.found):
            return self.best
        return self.found or self.at_its_best

    @property
    def fatal(self) -> Failure | None:
        """Another process may have held the memory that it lacked."""
        if self.history:
            return None
        return first_sure_failure(Side([self.trial, *self.launches]).failures, TRANSIENT_KINDS | MEMORY_KINDS)

    @property
    def keeps_failing(self) -> bool:
        return len(self.failures) >= MAX_ATTEMPTS

    @cached_property
    def always_misses_slo(self) -> bool:
        """In each relaunch, and by more than noise."""
        loose = self._goal_at_fixed_loads
        nearest = (self._preferred(launch.curve, loose) for launch in self.measured)
        return self.misses_slo and all(each is None or each.violation(loose) for each in nearest)

    @property
    def is_out(self) -> bool:
        if not self.has_met_slo:
            loose = self._goal_at_fixed_loads
            return super().is_out or bool(self.best and self.best.violation(loose))
        return self.always_misses_slo and len(self.measured) >= ROUNDS_TO_OVERTURN

    @property
    def is_in_the_running(self) -> bool:
        return not (self.is_out or self.keeps_failing)

    @property
    def _at_its_best_load(self) -> list[Candidate]:
        return []  # each launch counts at its own best

    @property
    def _goal_at_fixed_loads(self) -> Goal:
        def loosened(name: str, limit: float) -> float:
            return limit * (1 + EDGE_TOLERANCE * (-1 if higher_is_better(name) else 1))

        return self.goal.model_copy(update={"slo": {n: loosened(n, v) for n, v in self.goal.slo.items()}})


def _mean(points: Sequence[Point]) -> Point:
    names = [name for name in points[0].metrics if all(name in point.metrics for point in points)]
    metrics = {name: float(f"{fmean(p.metrics[name] for p in points):.8g}") for name in names}
    caveats = {code: text for point in points for code, text in point.caveats.items()}
    requests = sum(point.requests for point in points)
    return points[0].model_copy(update={"metrics": metrics, "requests": requests, "caveats": caveats})
