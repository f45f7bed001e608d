"""A study's verdict: its confirmation's decision or, until there is one, what the search has seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.comparison.comparison import as_ratio
from tuner.comparison.confirmation import Confirmation
from tuner.comparison.finalists import shortlist
from tuner.comparison.needless_changes import without_needless
from tuner.comparison.noise import FEWEST_LAUNCHES
from tuner.comparison.policies import is_worthwhile
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.succession import confirmations
from tuner.comparison.turns import Side
from tuner.core.decision import ConfirmationRecord, Gain, Verdict
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.launch import Launch, Stop
from tuner.storage.definition import StudyDefinition


class _Answer(NamedTuple):
    verdict: Verdict
    best: Candidate | None
    baseline: Candidate | None
    gain: Gain | None = None


@dataclass
class Conclusion:
    verdict: Verdict
    best: Candidate | None
    baseline: Candidate | None
    gain: Gain | None
    pool: list[Candidate]
    front: list[Candidate]
    confirmations: list[Confirmation]

    @property
    def is_settled(self) -> bool:
        return bool(self.confirmations) and self.confirmations[-1].is_settled


def conclude(
    study: StudyDefinition,
    launches: Sequence[Launch],
    stored: Sequence[ConfirmationRecord],
    stop: Stop | None,
) -> Conclusion:
    """A confirmed answer stands until whatever explaining it turned up has been confirmed too."""
    now = _conclude(study, launches, stored, stop)
    earlier = [] if now.is_settled else _before_explaining(launches, stored)
    if earlier:
        then = conclude(study, earlier, stored, None)
        if then.is_settled:
            return then
    return now


def _before_explaining(launches: Sequence[Launch], stored: Sequence[ConfirmationRecord]) -> list[Launch]:
    """What was known at the last settled decision that explaining followed, with any failures since."""
    settled = (each.decision for each in stored if each.decision and each.decision.is_settled)
    for end in sorted((max(each.launches) for each in settled if each.launches), reverse=True):
        since = [each for each in launches if each.number > end]
        if any(each.is_trial and not each.is_explanation for each in since):
            break
        explaining = [each for each in since if each.is_explanation]
        failed = [each for each in explaining if each.failure and not each.is_trial]
        if explaining and len(failed) < len(since):
            return [*(each for each in launches if each.number <= end), *failed]
    return []


def _conclude(
    study: StudyDefinition,
    launches: Sequence[Launch],
    stored: Sequence[ConfirmationRecord],
    stop: Stop | None,
) -> Conclusion:
    goal, held = study.goal, confirmations(study, launches, stored)
    last = held[-1] if held else None
    relaunched = [finalist for each in held for finalist in each.finalists]
    if last:
        relaunched.append(last.baseline)
    pool = corrected_pool(launches, relaunched, goal)
    estimates = last.record.estimates if last else {}
    if last and _has_the_last_word(last, stop):
        answer, pool = _confirmed(last), at_the_peak(pool) or pool
    elif at_the_peak(pool):  # only some are measured there yet, and the rest would seem to beat them
        pool = corrected_pool(launches, [], goal)
        answer = _searched(study, without_needless(study, pool, launches, estimates), None)
    else:
        answer = _searched(
            study, without_needless(study, pool, launches, estimates), last.baseline if last else None
        )
    front = pareto_front(pool, goal)
    # A point that was measured once, and luckily, must not push the answer off the front.
    if answer.best and answer.best not in front:
        front = sorted([*front, answer.best], key=lambda candidate: candidate.costs(goal))
    return Conclusion(*answer, pool, front, held)


def _has_the_last_word(confirmation: Confirmation, stop: Stop | None) -> bool:
    is_out_of_time = stop is not None and stop.reason == "time"
    return confirmation.is_settled or (is_out_of_time and confirmation.decision.rounds >= FEWEST_LAUNCHES)


def _confirmed(confirmation: Confirmation) -> _Answer:
    decision, winner, baseline = confirmation.decision, confirmation.winner, confirmation.baseline.latest
    if winner is None:
        return _Answer(decision.verdict, baseline if decision.verdict == "keep_baseline" else None, baseline)
    gain = None if decision.verdict == "rescued" else decision.gains.get(winner.trial.number)
    return _Answer(decision.verdict, winner.best, baseline, gain)


def _searched(
    study: StudyDefinition, pool: list[Candidate], relaunched: RelaunchedBaseline | None
) -> _Answer:
    goal, front = study.goal, pareto_front(pool, study.goal)
    baseline = preferred([each for each in pool if each.launch.is_baseline], goal, front)
    if relaunched and relaunched.has_met_slo and (baseline is None or baseline.violation(goal)):
        baseline = relaunched.at_its_best
    if baseline is None or baseline.violation(goal):
        return _Answer("rescued" if front else "nothing_works", preferred(front, goal), baseline)
    listed = shortlist(study, pool, baseline, estimates={})
    metric, leader = listed.metric, listed.leader
    lead = leader.merit(metric, goal) - baseline.merit(metric, goal) if leader else 0.0
    if not is_worthwhile(lead):
        return _Answer("keep_baseline", baseline, baseline)
    return _Answer("unconfirmed", leader, baseline, Gain(metric=metric, ratio=as_ratio(lead)))


def at_the_peak(pool: Sequence[Candidate]) -> list[Candidate]:
    """Those that were measured on a trace's peak. They don't compare with the others."""
    return [candidate for candidate in pool if candidate.point.stretch == "peak"]


def corrected_pool(
    launches: Sequence[Launch], sides: Sequence[RelaunchedTrial], goal: Goal
) -> list[Candidate]:
    """Drops a finalist that failed. Confirmed figures replace the search's, at and above their loads."""
    relaunched = {launch.confirms for launch in launches}
    dead = {
        each.number for each in launches if each.number in relaunched and _has_failed_since(each, launches)
    }
    pool = candidates([launch for launch in launches if launch.is_trial and launch.number not in dead], goal)
    for side in sides:
        if side.trial.number in dead:
            continue
        has_slowed_down = side.decays or bool(side.slowdowns and not side.confirmed)
        newer = side.confirmed or (side.after_slowing_down if side.slowdowns else [])
        # Its trial was over before a slowdown could show, so none of its points stays.
        from_load = 0 if has_slowed_down else min((each.point.amount for each in newer), default=math.inf)
        pool = [
            each for each in pool if each.launch is not side.trial or each.point.amount < from_load
        ] + newer
    return pool


def _has_failed_since(trial: Launch, launches: Sequence[Launch]) -> bool:
    """It counts even if that was in a confirmation that later trials have replaced."""
    again = Side([launch for launch in launches if launch.confirms == trial.number])
    return not trial.is_baseline and bool(again.fatal or (again.failures and not again.measured))
