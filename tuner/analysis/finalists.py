"""Which configs are worth measuring again, and on what they are compared with the baseline."""

import math
from collections.abc import Collection, Sequence

from tuner.analysis.significance import WORTHWHILE_GAIN
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.records import Config
from tuner.engines.registry import FLAGS

# A single launch's figure is this uncertain, so a config this close to the leader may be its equal.
_CONTENDS = math.log(1.1)
_LEAST_PROMISE = math.log(1.02)
_CLEAR_OTHER_GAIN = math.log(1.25)


def deciding_metric(leader: Candidate, baseline: Candidate, goal: Goal) -> str:
    """What is preferred or, where the two tie on that, an objective on which the leader is far ahead."""
    lead = leader.merit(goal.gain_metric, goal) - baseline.merit(goal.gain_metric, goal)
    others = {name: leader.merit(name, goal) - baseline.merit(name, goal) for name in goal.objectives}
    # At a fixed rate, throughput has no noise, and a tie on it is exact.
    enough = 0 if leader.point.is_open_loop and lead == 0 else _CLEAR_OTHER_GAIN
    best_other = max(others, key=others.__getitem__)
    is_tied = lead <= math.log1p(WORTHWHILE_GAIN)
    return best_other if is_tied and others[best_other] > enough else goal.gain_metric


def choose_finalists(
    pool: Sequence[Candidate], baseline: Candidate | None, own: Config, goal: Goal, dropped: Collection[int]
) -> tuple[list[Candidate], str]:
    """The leader and its nearest-to-baseline rival, with the metric that decides."""
    pool = [c for c in pool if c.launch.number not in dropped and not c.violation(goal)]
    front = pareto_front(pool, goal)
    launches = {c.launch.number: c.launch for c in pool if c.launch.purpose != "baseline"}
    bests = [best for each in launches.values() if (best := preferred(candidates([each], goal), goal, front))]
    leader = preferred(bests, goal, front)
    if leader is None:
        return [], goal.gain_metric
    metric, bar = goal.gain_metric, -math.inf
    if baseline and not baseline.violation(goal):
        metric = deciding_metric(leader, baseline, goal)
        bar = baseline.merit(metric, goal) + _LEAST_PROMISE
        trails = baseline.merit(goal.gain_metric, goal) - leader.merit(goal.gain_metric, goal)
        if leader.merit(metric, goal) <= bar or trails > math.log1p(WORTHWHILE_GAIN):
            return [], goal.gain_metric

    def contends(rival: Candidate) -> bool:
        gap = max(leader.merit(m, goal) - rival.merit(m, goal) for m in (metric, goal.gain_metric))
        return gap < _CONTENDS and rival.launch is not leader.launch and rival.merit(metric, goal) > bar

    def simplest_then_best(rival: Candidate) -> tuple[int, float]:
        return FLAGS.count_changes(rival.launch.config, own), -rival.merit(metric, goal)

    return [leader, *sorted(filter(contends, bests), key=simplest_then_best)[:1]], metric
