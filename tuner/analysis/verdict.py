"""The verdict, from the search's points and whatever confirmation has replaced them with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tuner.analysis.comparison import Side, as_ratio
from tuner.analysis.contenders import Baseline, Contender
from tuner.analysis.contest import Contest
from tuner.analysis.contests import contests
from tuner.analysis.finalists import shortlist
from tuner.analysis.result import Gain, Result, Verdict
from tuner.analysis.significance import FEWEST_LAUNCHES, WORTHWHILE_GAIN
from tuner.analysis.simplest import without_needless
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.records import Launch, Stop
from tuner.engines.situation import Situation


@dataclass
class Conclusion:
    verdict: Verdict
    best: Candidate | None
    baseline: Candidate | None
    gain: Gain | None
    pool: list[Candidate]
    front: list[Candidate]
    contests: list[Contest]


def conclude(study: Situation, allowed: Sequence[Launch], stop: Stop | None) -> Conclusion:
    """A confirmed answer stands until whatever explaining it turned up has been confirmed too."""
    now = _conclude(study, allowed, stop)
    if not _is_decided(now) and (earlier := _before_explaining(allowed)):
        then = conclude(study, earlier, None)
        return then if _is_decided(then) else now
    return now


def with_unfinished(result: Result, *, has_other_configs: bool = True) -> Result:
    """The baseline is known to be the best only once the search has ended, and has measured others."""
    reason = result.stop.reason if result.stop else "interrupted"
    has_measured_others = any(trial.points and trial.purpose != "baseline" for trial in result.trials)
    has_others_left = has_other_configs and reason not in ("exhausted", "converged")
    is_unfinished = reason in ("interrupted", "faults") or (has_others_left and not has_measured_others)
    if result.verdict == "keep_baseline" and is_unfinished:
        return result.model_copy(update={"verdict": "unfinished"})
    return result


def _is_decided(found: Conclusion) -> bool:
    return any(contest.launches and contest.is_decided for contest in found.contests[-1:])


def _before_explaining(allowed: Sequence[Launch]) -> list[Launch]:
    """What was known as `tuner explain` last began, with any failure of those trials since."""
    starts = (b for a, b in pairwise(allowed) if (a.purpose, b.purpose) == ("confirmation", "explanation"))
    for start in sorted((each.number for each in starts), reverse=True):
        since = [each for each in allowed if each.number >= start]
        if any(each.is_trial and each.purpose != "explanation" for each in since):
            break
        failed = [e for e in since if e.purpose == "explanation" and e.confirms is not None and e.failure]
        if len(failed) < len(since):
            return [*(each for each in allowed if each.number < start), *failed]
    return []


def _conclude(study: Situation, allowed: Sequence[Launch], stop: Stop | None) -> Conclusion:
    goal, held = study.goal, contests(study, allowed)
    last, out_of_time = held[-1] if held else None, stop is not None and stop.reason == "time"
    sides = [*(side for contest in held for side in contest.finalists), *(c.baseline for c in held[-1:])]
    pool = corrected_pool(allowed, sides, goal)
    if last and last.launches and (last.is_decided or (out_of_time and last.rounds >= FEWEST_LAUNCHES)):
        verdict, best, baseline, gain = _confirmed(last)
        pool = at_the_peak(pool) or pool
    else:
        if at_the_peak(pool):  # only some are measured there yet, and the rest would seem to beat them
            pool, last = corrected_pool(allowed, [], goal), None
        simplest = without_needless(pool, allowed, study.baseline, goal)
        verdict, best, baseline, gain = _searched(simplest, study, last.baseline if last else None)
    front = pareto_front(pool, goal)
    # A point that was measured once, and luckily, must not push the answer off the front.
    if best and best not in front:
        front = sorted([*front, best], key=lambda candidate: candidate.costs(goal))
    return Conclusion(verdict, best, baseline, gain, pool, front, held)


def at_the_peak(pool: Sequence[Candidate]) -> list[Candidate]:
    """Those that were measured on a trace's peak. They don't compare with the others."""
    return [candidate for candidate in pool if candidate.point.stretch == "peak"]


def corrected_pool(allowed: Sequence[Launch], sides: Sequence[Contender], goal: Goal) -> list[Candidate]:
    """Drops a finalist that failed. Confirmed figures replace the search's, at and above their loads."""

    def has_failed(trial: Launch) -> bool:
        # It counts even if it was in a contest that later trials have replaced.
        again = Side([launch for launch in allowed if launch.confirms == trial.number])
        return trial.purpose != "baseline" and bool(again.fatal or (again.failures and not again.measured))

    relaunched = {launch.confirms for launch in allowed}
    dead = {launch.number for launch in allowed if launch.number in relaunched and has_failed(launch)}
    pool = candidates([launch for launch in allowed if launch.is_trial and launch.number not in dead], goal)
    for side in (side for side in sides if side.trial.number not in dead):
        newer = side.confirmed or (side.after_slowing_down if side.slowdowns else [])
        from_load = min((c.point.amount for c in newer), default=math.inf)
        if side.decays or (side.slowdowns and not side.confirmed):  # its trial was over before that showed
            from_load = 0
        pool = [c for c in pool if c.launch is not side.trial or c.point.amount < from_load] + newer
    return pool


Decision = tuple[Verdict, Candidate | None, Candidate | None, Gain | None]


def _confirmed(contest: Contest) -> Decision:
    own, winner = contest.baseline, contest.winner
    if winner and (own.is_out or own.keeps_failing):
        return "rescued", winner.best, own.latest, None
    if winner:  # what slows down may go on doing so
        return (
            "unconfirmed" if winner.decays else "improved",
            winner.best,
            own.latest,
            contest.lead(winner).gain,
        )
    if own.has_met_slo:
        return "keep_baseline", own.latest, own.latest, None
    return "nothing_works", None, own.latest, None


def _searched(pool: list[Candidate], study: Situation, own: Baseline | None) -> Decision:
    goal, front = study.goal, pareto_front(pool, study.goal)
    baseline = preferred([c for c in pool if c.launch.purpose == "baseline"], goal, front)
    if own and own.has_met_slo and (baseline is None or baseline.violation(goal)):
        baseline = own.at_its_best
    if baseline is None or baseline.violation(goal):
        return ("rescued" if front else "nothing_works"), preferred(front, goal), baseline, None
    metric, _, leaders = shortlist(pool, baseline, study.baseline, goal, ())
    lead = leaders[0].merit(metric, goal) - baseline.merit(metric, goal) if leaders else 0.0
    if lead <= math.log1p(WORTHWHILE_GAIN):
        return "keep_baseline", baseline, baseline, None
    return "unconfirmed", leaders[0], baseline, Gain(metric=metric, ratio=as_ratio(lead))
