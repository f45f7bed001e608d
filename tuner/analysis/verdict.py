"""The verdict, from the search's points and whatever confirmation has replaced them with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.analysis.contest import Contest, Side, contests
from tuner.analysis.finalists import choose_finalists
from tuner.analysis.result import Gain, Verdict
from tuner.analysis.significance import FEWEST_LAUNCHES, WORTHWHILE_GAIN
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.records import Launch, Stop
from tuner.search.definition import Definition


@dataclass
class Conclusion:
    verdict: Verdict
    best: Candidate | None
    baseline: Candidate | None
    gain: Gain | None
    pool: list[Candidate]
    front: list[Candidate]
    contests: list[Contest]


def conclude(definition: Definition, allowed: Sequence[Launch], stop: Stop | None) -> Conclusion:
    goal, held = definition.goal, contests(definition, allowed)
    sides = [*(side for contest in held for side in contest.finalists), *(c.baseline for c in held[-1:])]
    pool = corrected_pool(allowed, sides, goal)
    out_of_time = stop is not None and stop.reason == "time"
    if (
        held
        and held[-1].launches
        and (held[-1].is_decided or (out_of_time and held[-1].rounds >= FEWEST_LAUNCHES))
    ):
        verdict, best, baseline, gain = _confirmed(held[-1])
    else:
        verdict, best, baseline, gain = _searched(pool, definition)
    front = pareto_front(pool, goal)
    # A point that was measured once, and luckily, must not push the answer off the front.
    if best and best not in front:
        front = sorted([*front, best], key=lambda candidate: candidate.costs(goal))
    return Conclusion(verdict, best, baseline, gain, pool, front, held)


def corrected_pool(allowed: Sequence[Launch], sides: Sequence[Side], goal: Goal) -> list[Candidate]:
    """Drops a config that died. Confirmed figures replace the search's, at and above their loads."""
    # A death counts even if it was in a contest that later trials have replaced.
    dead = {launch.confirms for launch in allowed if launch.state == "pruned"}
    pool = candidates([launch for launch in allowed if launch.is_trial and launch.number not in dead], goal)
    for side in sides:
        from_load = 0 if side.death else min((c.point.amount for c in side.confirmed), default=math.inf)
        pool = [c for c in pool if c.launch is not side.trial or c.point.amount < from_load]
        pool += [] if side.death else side.confirmed
    return pool


Decision = tuple[Verdict, Candidate | None, Candidate | None, Gain | None]


def _confirmed(contest: Contest) -> Decision:
    baseline = None if contest.baseline.death else contest.baseline.best
    if winner := contest.winner:
        if contest.baseline.is_out:
            return "rescued", winner.best, baseline, None
        return "improved", winner.best, baseline, measured_gain(contest, winner)
    if contest.baseline.is_out:
        return "nothing_works", None, baseline, None
    return "keep_baseline", baseline, baseline, None


def measured_gain(contest: Contest, side: Side) -> Gain | None:
    if (estimate := contest.gain(side)) is None:
        return None
    low, ratio, high = (_ratio(estimate.mean + sign * estimate.margin()) for sign in (-1, 0, 1))
    return Gain(metric=contest.metric, ratio=ratio, interval=(low, high), launches=estimate.freedom // 2 + 1)


def _searched(pool: list[Candidate], definition: Definition) -> Decision:
    goal: Goal = definition.goal
    front = pareto_front(pool, goal)
    baseline = preferred([c for c in pool if c.launch.purpose == "baseline"], goal, front)
    if not front:
        return "nothing_works", None, baseline, None
    if baseline is None or baseline.violation(goal):
        return "rescued", preferred(front, goal), baseline, None
    finalists, metric = choose_finalists(pool, baseline, definition.baseline, goal, ())
    lead = finalists[0].merit(metric, goal) - baseline.merit(metric, goal) if finalists else 0.0
    if lead <= math.log1p(WORTHWHILE_GAIN):
        return "keep_baseline", baseline, baseline, None
    return "unconfirmed", finalists[0], baseline, Gain(metric=metric, ratio=_ratio(lead))


def _ratio(logarithm: float) -> float:
    return round(math.exp(min(logarithm, 50)), 4)
