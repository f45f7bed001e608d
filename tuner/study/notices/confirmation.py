"""Notices about how the baseline and the finalists fared when they were launched again."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.comparison.comparison import as_ratio
from tuner.comparison.confirmation import Confirmation
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.verdict import Conclusion
from tuner.core.front import candidates, pareto_front
from tuner.core.goal import Goal
from tuner.core.launch import Launch
from tuner.results.notice import Notice, notice
from tuner.storage.definition import StudyDefinition

_FULL_SOAK = 0.9


def baseline_trouble(study: StudyDefinition, now: Conclusion) -> Iterator[Notice]:
    if now.confirmations and (trouble := _trouble_in(now.confirmations[-1], now, study.goal)):
        yield trouble
    for each in now.confirmations:
        if each.rounds.drift and not each.baseline.always_misses_slo:
            yield notice("baseline_drifted", ratio=as_ratio(each.rounds.drift), metric=each.metric)
            return


def _trouble_in(last: Confirmation, now: Conclusion, goal: Goal) -> Notice | None:
    own = last.baseline
    working = [side.trial.number for side in last.finalists if side.best and not side.is_out]
    if now.verdict == "keep_baseline" and own.keeps_failing:
        return notice("baseline_keeps_failing", failures=len(own.failures), working=working)
    if now.verdict == "keep_baseline" and own.always_misses_slo:
        return notice("baseline_keeps_missing_slo", working=working)
    if now.verdict == "rescued" and not (own.launches or own.fatal or own.history):
        return notice("baseline_launched_once", working=working)
    if own.misses_slo and own.has_met_slo and not own.always_misses_slo:
        missed = [each.number for each in own.history if not pareto_front(candidates([each], goal), goal)]
        return notice("baseline_has_no_margin", launches=missed)
    return None


def failed_relaunches(now: Conclusion, allowed: Sequence[Launch]) -> Iterator[Notice]:
    for side in _sides(now):
        if not (side.found or side.measured):
            continue
        for launch in (side.trial, *side.launches):
            if launch.failure and launch.failure is side.fatal:
                yield notice("dropped_for_failure", _trial_of(side), **_failure_of(launch))
            elif launch.failure:
                yield notice("relaunch_failed", _trial_of(side), launch=launch.number, **_failure_of(launch))
    for launch in allowed:
        if launch.is_explanation and not launch.is_trial and launch.state == "pruned":
            yield notice("relaunch_failed", launch.confirms, launch=launch.number, **_failure_of(launch))


def finalists(now: Conclusion) -> Iterator[Notice]:
    for confirmation in now.confirmations:
        for side in confirmation.finalists:
            trial, gain = side.trial.number, confirmation.decision.gains.get(side.trial.number)
            stresses = [each.outcome.stress for each in side.measured if each.outcome and each.outcome.stress]
            if side.misses_slo:
                yield notice("dropped_for_slo", trial)
            elif side is confirmation.winner and stresses and stresses[0].answered < stresses[0].users:
                seen = stresses[0].model_dump()
                yield notice("stress_failed" if stresses[0].failed else "stress_timed_out", trial, **seen)
            elif now.verdict == "keep_baseline" and gain:
                measured = gain.model_dump(mode="json")
                yield notice("finalist_not_better", trial, gain=measured, is_settled=confirmation.is_settled)


def slowdowns(now: Conclusion) -> Iterator[Notice]:
    for side in _sides(now):
        if not side.slowdowns:
            continue
        yield notice(
            "slows_down" if side.decays else "slowed_down_once",
            _trial_of(side),
            slowdown=max(side.slowdowns),
            seconds=max(soak.seconds for soak in side.soaks if soak.slowdown),
            soaks=len(side.soaks),
            is_settled=now.is_settled,
        )


def soak_of_the_best(study: StudyDefinition, now: Conclusion) -> Iterator[Notice]:
    is_due = study.soak_s and ("soak" in study.spec or all(each.soaks for each in now.confirmations))
    if not (is_due and now.best and now.best.samples):
        return
    soaks = [soak for side in _sides(now) if side.trial is now.best.launch for soak in side.soaks]
    longest_s = max((soak.seconds for soak in soaks), default=0)
    if not soaks:
        yield notice("not_soaked")
    elif longest_s < _FULL_SOAK * study.soak_s:
        yield notice("soak_cut_short", seconds=longest_s)
    elif not any(soak.is_compared for soak in soaks):
        yield notice("soak_too_short")


def _sides(now: Conclusion) -> list[RelaunchedTrial]:
    return [side for confirmation in now.confirmations for side in confirmation.sides]


def _trial_of(side: RelaunchedTrial) -> int | None:
    """None stands for the baseline."""
    return None if isinstance(side, RelaunchedBaseline) else side.trial.number


def _failure_of(launch: Launch) -> dict[str, Any]:
    assert launch.failure is not None
    return {"kind": launch.failure.kind, "cause": launch.failure.cause}
