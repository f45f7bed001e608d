"""The configs of a confirmation, each with what its relaunches measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tuner.analysis.comparison import EDGE_TOLERANCE, MAX_ATTEMPTS, Side
from tuner.analysis.rules import Rules
from tuner.analysis.significance import FEWEST_LAUNCHES
from tuner.core.front import Candidate, preferred
from tuner.core.goal import Goal, slo_violation
from tuner.core.metrics import higher_is_better
from tuner.core.records import MEMORY_KINDS, TRANSIENT_KINDS, Failure, Launch, Point, Soak

# What overturns the baseline's earlier figures takes more rounds, since two launches can both be slow.
ROUNDS_TO_OVERTURN = 3
# Two launches of one config that differ by more have had something else happen to them.
AGREEMENT = math.log(1.25)


@dataclass
class Contender(Side):
    trial: Launch  # from the search
    found: Candidate | None  # its preferred point there
    goal: Goal
    contest_reached: int  # the number of its latest launch
    rules: Rules

    @property
    def fatal(self) -> Failure | None:
        return super().fatal or self._never_retried

    @property
    def _never_retried(self) -> Failure | None:
        """A retry comes at once. An earlier release made none, and what it decided stands."""
        last = (self.trial, *self.launches)[-1]
        return last.failure if last.number < self.contest_reached else None

    @cached_property
    def counts_its_trial(self) -> bool:
        """A trial may have been lucky, so it counts only beside a single relaunch that agrees with it."""
        is_single = len(self.measured) == 1 and not (self.slowdowns or self.rules.is_first_release)
        return is_single and self.disagreement <= AGREEMENT

    @cached_property
    def disagreement(self) -> float:
        """Between its trial and its first relaunch, as a logarithm, at the highest load of both."""
        own = {(point.amount, point.stretch): point for point in self.trial.curve}
        again = (point for launch in self.measured[:1] for point in reversed(launch.curve))
        pairs = ((own[p.amount, p.stretch], p) for p in again if (p.amount, p.stretch) in own)
        pair = [Candidate(self.trial, point) for point in next(pairs, ())]
        if not (pair and all(each.is_usable(self.goal) for each in pair)):
            return math.inf
        # At a fixed rate, launches differ in latency alone.
        metrics = self.goal.objectives if pair[0].point.is_open_loop else [self.goal.gain_metric]
        return max(abs(pair[0].merit(name, self.goal) - pair[1].merit(name, self.goal)) for name in metrics)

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
        holds = self.best and not any(
            slo_violation(each.as_offered, self.goal.slo) for each in self.best.samples
        )
        return len(self.measured) >= FEWEST_LAUNCHES or bool(holds)

    @cached_property
    def confirmed(self) -> list[Candidate]:
        """The mean over the launches that count, at each load that all of them measured."""
        counted = [self.trial, *self.measured] if self.counts_its_trial else self.measured
        if self.decays:  # a launch that was not soaked was over before that showed
            counted = [launch for launch in counted if launch.outcome and launch.outcome.soak]
        curves = [{point.amount: point for point in launch.curve} for launch in counted]
        if len(curves) < FEWEST_LAUNCHES:
            return []
        samples = [tuple(c[load] for c in curves) for load in curves[0] if all(load in c for c in curves)]
        every = [p for each in (self.trial, *self.measured) if each.outcome for p in each.outcome.points]
        means = (Candidate(self.trial, _mean(points).pooled_with(every), points) for points in samples)
        return [candidate for candidate in means if candidate.is_usable(self.goal)]

    @property
    def after_slowing_down(self) -> list[Candidate]:
        """Its figures until a second soak gives it means."""
        points = (point for launch in self.measured for point in launch.curve)
        return [c for point in points if (c := Candidate(self.trial, point)).is_usable(self.goal)]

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
        if not (has_probes or self.rules.is_first_release) and (at_one_load := self._at_its_best_load):
            return at_one_load
        curves = [(has_probes and own) or each.curve for own, each in zip(probes, self.measured, strict=True)]
        goal = self.goal if has_probes else self._goal_at_fixed_loads
        return [best for curve in curves if (best := self._preferred(curve, goal))]

    @property
    def _at_its_best_load(self) -> list[Candidate]:
        """It is exported at one load, so a launch just over a limit there must not count a step lower."""
        samples = self.best.samples[-len(self.measured) :] if self.best else ()
        return [Candidate(self.trial, point) for point in samples]

    def scores(self, metric: str) -> list[float]:
        return [best.merit(metric, self.goal) for best in self._best_of_each_launch]

    def scores_with_trial(self, metric: str) -> list[float]:
        return [*([self.found.merit(metric, self.goal)] if self.found else []), *self.scores(metric)]

    @property
    def _goal_at_fixed_loads(self) -> Goal:
        return self.goal

    def _preferred(self, points: Sequence[Point], goal: Goal) -> Candidate | None:
        return preferred([c for point in points if (c := Candidate(self.trial, point)).is_usable(goal)], goal)


@dataclass
class Baseline(Contender):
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
        return (self.best if self.is_measured or not self.found else None) or self.found or self.at_its_best

    @property
    def fatal(self) -> Failure | None:
        """Another process may have held the memory that it lacked."""
        failures = Side([self.trial, *self.launches]).failures
        sure = (f for n, f in enumerate(failures) if n or f.kind not in TRANSIENT_KINDS | MEMORY_KINDS)
        return None if self.history else next(sure, self._never_retried)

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
