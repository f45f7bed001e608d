"""How the first release decided a confirmation. It is frozen: nothing here follows today's statistics."""

from collections.abc import Sequence
from statistics import fmean

from tuner.core.decision import Decision, Verdict
from tuner.core.failure import TRANSIENT_KINDS
from tuner.core.front import Candidate, preferred
from tuner.core.goal import Goal
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.storage.definition import StudyDefinition
from tuner.storage.migrations.frozen_figures import (
    FEWEST_ROUNDS,
    WORTHWHILE,
    Gap,
    difference,
    loosened,
    mean_point,
)

_MOST_ROUNDS = 5
_RISK = 0.005  # at each look, shared among the finalists


class _Side:
    def __init__(self, trial: Launch, launches: Sequence[Launch], goal: Goal) -> None:
        self.trial, self._goal = trial, goal
        relaunches = [launch for launch in launches if launch.confirms == trial.number]
        self.measured = [launch for launch in relaunches if launch.state == "complete"]
        never_worked = trial.failure is not None and trial.failure.kind not in TRANSIENT_KINDS
        has_failed = never_worked or any(launch.state == "pruned" for launch in relaunches)
        self.is_out = has_failed or (len(self.measured) >= FEWEST_ROUNDS and not self._holds_the_slo())

    def scores(self, metric: str) -> list[float]:
        probes = [launch.outcome.probes for launch in self.measured if launch.outcome]
        if all(probes):
            bests = [self._best(curve, self._goal) for curve in probes]
        else:
            goal = loosened(self._goal) if self.trial.is_baseline else self._goal
            bests = [self._best(launch.curve, goal) for launch in self.measured]
        return [best.merit(metric, self._goal) for best in bests if best]

    def _holds_the_slo(self) -> bool:
        """On average, at some load that every relaunch measured."""
        curves = [{point.amount: point for point in launch.curve} for launch in self.measured]
        loads = [load for load in curves[0] if all(load in curve for curve in curves)]
        best = self._best([mean_point([curve[load] for curve in curves]) for load in loads], self._goal)
        return best is not None and not best.violation(self._goal)

    def _best(self, points: Sequence[Point], goal: Goal) -> Candidate | None:
        pool = (Candidate(self.trial, point) for point in points)
        return preferred([each for each in pool if each.is_usable(goal)], goal)


def decision_of(
    study: StudyDefinition, launches: Sequence[Launch], own: Sequence[Launch], metric: str, trials: list[int]
) -> Decision:
    """`own` are the confirmation's launches, and `trials` its finalists."""
    first = next(launch for launch in launches if launch.is_baseline and launch.counts)
    baseline = _Side(first, own, study.goal)
    finalists = [_Side(launches[number], own, study.goal) for number in trials]
    gaps = {side: _gap(side, baseline, metric) for side in finalists}

    def beats_the_baseline(side: _Side) -> bool:
        gap, on_preferred = gaps[side], _gap(side, baseline, study.goal.gain_metric)
        if gap is None or on_preferred is None:
            return False
        return gap.is_gain(_RISK / len(finalists)) and on_preferred.mean > -WORTHWHILE

    def is_futile(side: _Side) -> bool:
        gap = gaps[side]
        if baseline.is_out or gap is None:
            return False
        return gap.mean + gap.error < WORTHWHILE and not beats_the_baseline(side)

    ready = [side for side in finalists if not side.is_out and len(side.measured) >= FEWEST_ROUNDS]
    winner = _winner(study, [side for side in ready if baseline.is_out or beats_the_baseline(side)], metric)
    remaining = [side for side in finalists if not (side.is_out or is_futile(side))]
    counts = {len(side.measured) for side in (baseline, *remaining) if not side.is_out}
    rounds = min(counts, default=0)
    is_over = rounds >= _MOST_ROUNDS or not remaining or winner is not None
    return Decision(
        launches=[launch.number for launch in own if launch.outcome and launch.state != "fail"],
        verdict=_verdict(winner, baseline),
        winner=winner.trial.number if winner else None,
        gains={
            side.trial.number: gap.as_gain(metric, gap.freedom // 2 + 1)
            for side, gap in gaps.items()
            if gap and not side.is_out
        },
        rounds=rounds,
        is_settled=not counts or (len(counts) == 1 and rounds >= FEWEST_ROUNDS and is_over),
        has_lost_all_finalists=bool(finalists) and all(side.is_out for side in finalists),
    )


def _verdict(winner: _Side | None, baseline: _Side) -> Verdict:
    if baseline.is_out:
        return "rescued" if winner else "nothing_works"
    return "improved" if winner else "keep_baseline"


def _winner(study: StudyDefinition, ahead: list[_Side], metric: str) -> _Side | None:
    """Of those that tie with the fastest, the one with the fewest changes."""
    if not ahead:
        return None
    top = max(ahead, key=lambda side: fmean(side.scores(metric)))
    gaps = {side: difference(top.scores(metric), side.scores(metric)) for side in ahead}
    tied = [side for side, gap in gaps.items() if not (gap and gap.is_gain(0.05))]
    return min(
        tied, key=lambda side: (study.flags.count_changes(side.trial.config, study.baseline), side is not top)
    )


def _gap(side: _Side, baseline: _Side, metric: str) -> Gap | None:
    """Over the rounds in which both took part."""
    new, old = side.scores(metric), baseline.scores(metric)
    rounds = min(len(new), len(old))
    return difference(new[:rounds], old[:rounds])
