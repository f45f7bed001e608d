"""Which configs are worth measuring again, and on what they are compared with the baseline."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tuner.analysis.significance import WORTHWHILE_GAIN
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.metrics import is_rate, latency_limits
from tuner.core.records import Config
from tuner.engines.registry import FLAGS

# A single launch's figure is this uncertain, so a config this close to the leader may be its equal.
_CONTENDS = math.log(1.1)
LEAST_PROMISE = math.log(1.02)
# One relaunch of each side can confirm a lead of this much.
CLEAR_LEAD = math.log(1.25)
_CLEAR_SPEED_UP, _LEAST_RISE = math.log(1.2), 0.05
_MOST_FINALISTS, _TRIALS_PER_FINALIST = 5, 5  # the more trials, the likelier a lucky leader
# A config with one change more must be this much faster, so that none is changed for nothing.
_PRICE_OF_A_CHANGE = 0.01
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


def clear_lead_at_the_edge(own: Candidate, metric: str, goal: Goal) -> float:
    """Where latency rises slowly with load, a launch that is a little faster holds far more of it."""
    curve, limits = sorted(own.launch.curve, key=lambda point: point.amount), latency_limits(goal.slo)
    heavy = curve[-1]
    light = next((point for point in reversed(curve) if 2 * point.amount <= heavy.amount), curve[0])
    if not (is_rate(metric) and limits) or light is heavy:
        return CLEAR_LEAD
    tightest = max(limits, key=lambda name: heavy.metrics.get(name, 0) / limits[name])
    if not all(point.metrics.get(tightest) and metric in point.metrics for point in (light, heavy)):
        return CLEAR_LEAD
    gained = Candidate(own.launch, heavy).merit(metric, goal) - Candidate(own.launch, light).merit(
        metric, goal
    )
    slowed = math.log(heavy.metrics[tightest] / light.metrics[tightest])
    return max(CLEAR_LEAD, _CLEAR_SPEED_UP * (1 + gained / max(slowed, _LEAST_RISE)))


def less_its_changes(merit: float, config: Config, baseline: Config) -> float:
    return merit - _PRICE_OF_A_CHANGE * FLAGS.count_changes(config, baseline)


class Shortlist(NamedTuple):
    metric: str  # that decides
    finalists: Sequence[Candidate] = ()
    # The leader, and its rival that is nearest to the baseline. The first release relaunched these.
    leader_and_simplest: Sequence[Candidate] = ()


def shortlist(
    pool: Sequence[Candidate], baseline: Candidate | None, own: Config, goal: Goal, dropped: Collection[int]
) -> Shortlist:
    """One finalist where the lead is clear. A small lead may be luck, so then there are several."""
    pool = [c for c in pool if c.launch.number not in dropped and not c.violation(goal)]
    front = pareto_front(pool, goal)
    trials = dict.fromkeys(c.launch.number for c in pool if c.launch.purpose != "baseline")
    curves = ([c for c in pool if c.launch.number == number] for number in trials)
    bests = [best for curve in curves if (best := preferred(curve, goal, front))]
    leader = preferred(bests, goal, front)
    if leader is None:
        return Shortlist(goal.gain_metric)
    metric, bar = goal.gain_metric, -math.inf
    if baseline and not baseline.violation(goal):
        metric = deciding_metric(leader, baseline, goal)
        bar = baseline.merit(metric, goal) + LEAST_PROMISE
        trails = baseline.merit(goal.gain_metric, goal) - leader.merit(goal.gain_metric, goal)
        if leader.merit(metric, goal) <= bar or trails > math.log1p(WORTHWHILE_GAIN):
            return Shortlist(goal.gain_metric)

    def contends(rival: Candidate) -> bool:
        gap = max(leader.merit(m, goal) - rival.merit(m, goal) for m in (metric, goal.gain_metric))
        return gap < _CONTENDS and rival.launch is not leader.launch and rival.merit(metric, goal) > bar

    def simplest_then_best(rival: Candidate) -> tuple[int, float]:
        return FLAGS.count_changes(rival.launch.config, own), -rival.merit(metric, goal)

    def rating(each: Candidate) -> float:
        return less_its_changes(each.merit(metric, goal), each.launch.config, own)

    rivals = list(filter(contends, bests))
    ranked = sorted([leader, *rivals], key=rating, reverse=True)
    is_clear = leader.merit(metric, goal) - bar + LEAST_PROMISE >= CLEAR_LEAD
    chosen = ranked[
        : 1 if is_clear else min(_MOST_FINALISTS, max(2, math.ceil(len(bests) / _TRIALS_PER_FINALIST)))
    ]
    return Shortlist(metric, chosen, [leader, *sorted(rivals, key=simplest_then_best)[:1]])
