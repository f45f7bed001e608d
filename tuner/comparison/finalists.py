"""Which configs are worth measuring again, and on what they are compared with the baseline."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tuner.comparison.policies import CLEAR_LEAD, is_worthwhile
from tuner.core.config import Config
from tuner.core.flag_table import FlagTable
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.core.goal import Goal
from tuner.core.metrics import is_rate, latency_limits
from tuner.storage.definition import StudyDefinition

# Gives the search's estimate of each trial's merit, by its number. It only steers who is measured again.
EstimatedMerits = Callable[[], Mapping[int, float]]
# A single launch's figure is this uncertain, so a config this close to the leader may be its equal.
_CONTENDS = math.log(1.1)
_CONTENDS_BY_ESTIMATE = math.log(1.27)  # a lucky leader sets the bar, and a rough load search falls short
_LEAST_PROMISE = math.log(1.02)
_CLEAR_SPEED_UP, _LEAST_RISE = math.log(1.2), 0.05
_MOST_FINALISTS, _TRIALS_PER_FINALIST = 5, 5  # the more trials, the likelier a lucky leader
# A config with one change more must be this much faster, so that none is changed for nothing.
_PRICE_OF_A_CHANGE = 0.01
_PRICE_IN_AN_ESTIMATE = 0.005  # which already leans towards no effect
_CLEAR_OTHER_GAIN = math.log(1.25)


def deciding_metric(leader: Candidate, baseline: Candidate, goal: Goal) -> str:
    """What is preferred or, where the two tie on that, an objective on which the leader is far ahead."""
    lead = leader.merit(goal.gain_metric, goal) - baseline.merit(goal.gain_metric, goal)
    others = {name: _lead_at_any_load(leader, baseline, name, goal) for name in goal.objectives}
    # At a fixed rate, throughput has no noise, and a tie on it is exact.
    enough = 0 if leader.point.is_open_loop and lead == 0 else _CLEAR_OTHER_GAIN
    best_other = max(others, key=others.__getitem__)
    is_tied = not is_worthwhile(lead)
    return best_other if is_tied and others[best_other] > enough else goal.gain_metric


def _lead_at_any_load(leader: Candidate, baseline: Candidate, metric: str, goal: Goal) -> float:
    """On a plateau, luck picks each one's load. A lead that the baseline may match by load alone is none."""

    def lead_over(own: Candidate, name: str) -> float:
        return leader.merit(name, goal) - own.merit(name, goal)

    # From the baseline's load towards the leader's, in the direction that improves the metric.
    way = 1 if is_rate(metric) else -1
    ahead = (each for each in baseline.launch.curve if way * each.amount >= way * baseline.point.amount)
    for point in sorted(ahead, key=lambda point: way * point.amount):
        own, past_the_leader = Candidate(baseline.launch, point), way * (point.amount - leader.point.amount)
        falls_behind = own.violation(goal) or is_worthwhile(lead_over(own, goal.gain_metric))
        if falls_behind and past_the_leader <= 0:
            return lead_over(baseline, metric)
        if past_the_leader >= 0:  # at the leader's load it can do no better than here
            return lead_over(own, metric)
    return 0.0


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
    gained = Candidate(own.launch, heavy).merit(metric, goal)
    gained -= Candidate(own.launch, light).merit(metric, goal)
    slowed = math.log(heavy.metrics[tightest] / light.metrics[tightest])
    return max(CLEAR_LEAD, _CLEAR_SPEED_UP * (1 + gained / max(slowed, _LEAST_RISE)))


def less_its_changes(flags: FlagTable, merit: float, config: Config, baseline: Config) -> float:
    return merit - _PRICE_OF_A_CHANGE * flags.count_changes(config, baseline)


class Shortlist(NamedTuple):
    metric: str  # that decides
    finalists: Sequence[Candidate] = ()
    leader: Candidate | None = None  # which a simpler finalist may come before
    rivals: Sequence[Candidate] = ()  # that may be the leader's equals


def shortlist(
    study: StudyDefinition,
    pool: Sequence[Candidate],
    baseline: Candidate | None,
    estimates: Mapping[int, float],
) -> Shortlist:
    """One finalist where the lead is clear. A small lead may be luck, so then there are several."""
    goal = study.goal
    front = pareto_front(pool, goal)
    bests = _best_of_each_trial(pool, goal, front)
    leader = preferred(bests, goal, front)
    if leader is None:
        return Shortlist(goal.gain_metric)
    metric, to_beat = goal.gain_metric, -math.inf
    if baseline and not baseline.violation(goal):
        metric = deciding_metric(leader, baseline, goal)
        to_beat = baseline.merit(metric, goal)
        trails = is_worthwhile(baseline.merit(goal.gain_metric, goal) - leader.merit(goal.gain_metric, goal))
        if trails or leader.merit(metric, goal) <= to_beat + _LEAST_PROMISE:
            return Shortlist(goal.gain_metric)

    can_estimate = bool(estimates) and metric == goal.gain_metric and goal.prefer != "balanced"
    window = _CONTENDS_BY_ESTIMATE if can_estimate and not study.workload.levels else _CONTENDS

    def may_be_its_equal(rival: Candidate) -> bool:
        gap = max(leader.merit(name, goal) - rival.merit(name, goal) for name in (metric, goal.gain_metric))
        return gap < window and rival.merit(metric, goal) > to_beat + _LEAST_PROMISE

    rivals = [each for each in bests if each.launch is not leader.launch and may_be_its_equal(each)]
    goes_by_estimates = can_estimate and all(each.launch.number in estimates for each in (leader, *rivals))

    def rating(each: Candidate) -> float:
        config = each.launch.config
        if goes_by_estimates:
            changes = study.flags.count_changes(config, study.baseline)
            return estimates[each.launch.number] - _PRICE_IN_AN_ESTIMATE * changes
        return less_its_changes(study.flags, each.merit(metric, goal), config, study.baseline)

    if leader.merit(metric, goal) - to_beat >= CLEAR_LEAD:
        places = 1
    else:
        places = min(_MOST_FINALISTS, max(2, math.ceil(len(bests) / _TRIALS_PER_FINALIST)))
    return Shortlist(metric, sorted([leader, *rivals], key=rating, reverse=True)[:places], leader, rivals)


def with_simpler_trials(
    estimates: Mapping[int, float], pool: Sequence[Candidate], goal: Goal
) -> dict[int, float]:
    """One that explaining made stands to its source as the two were measured."""
    bests = {each.launch.number: each for each in _best_of_each_trial(pool, goal, pareto_front(pool, goal))}
    found, metric = dict(estimates), goal.leading_metric
    for number, best in bests.items():
        source = best.launch.simplifies
        if number not in estimates and source in estimates and source in bests:
            found[number] = estimates[source] + best.merit(metric, goal) - bests[source].merit(metric, goal)
    return found


def _best_of_each_trial(pool: Sequence[Candidate], goal: Goal, front: Sequence[Candidate]) -> list[Candidate]:
    """Within the SLO, and apart from the baseline."""
    by_trial: dict[int, list[Candidate]] = {}
    for candidate in pool:
        if not (candidate.launch.is_baseline or candidate.violation(goal)):
            by_trial.setdefault(candidate.launch.number, []).append(candidate)
    bests = (preferred(own, goal, front) for own in by_trial.values())
    return [best for best in bests if best]
