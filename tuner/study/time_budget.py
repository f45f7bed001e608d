"""How a time budget is split: the search leaves a reserve for confirming and soaking what it finds."""

import math
from collections.abc import Sequence

from tuner.comparison.finalists import shortlist
from tuner.comparison.policies import CLEAR_LEAD
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.launch import Launch
from tuner.storage.definition import StudyDefinition
from tuner.study.durations import confirmation_seconds

# One round confirms a large gain, and a second or third most of the rest.
FEWEST_RELAUNCHES, MOST_RELAUNCHES = 2, 6
# Of a study's time. In a short budget, another trial is worth more than a spare round.
_SHARE, _SHARE_FOR_A_SMALL_LEAD, _SHARE_FOR_THE_SOAK = 0.15, 0.4, 0.1
MOST_FOR_A_SOAK = 1 / 3  # of the time that is left as it begins
_OVERRUN = 1.25  # a relaunch may take longer than those before it


def reserved_seconds(studies: Sequence[tuple[StudyDefinition, Sequence[Launch]]], budget_s: float) -> float:
    """For the confirmations of unfinished studies that share their devices, each with its launches so far."""
    return sum(
        reserve_for(study, confirmation_seconds(study, launches), budget_s / len(studies), launches)
        for study, launches in studies
    )


def reserve_for(study: StudyDefinition, launch_s: float, share_s: float, launches: Sequence[Launch]) -> float:
    """`share_s` is the study's share of the budget."""
    if not study.confirm:
        return 0
    lead = _lead(study, launches)
    affordable_s = share_s * (_SHARE_FOR_A_SMALL_LEAD if 0 < lead < CLEAR_LEAD else _SHARE)
    fewest = FEWEST_RELAUNCHES if lead else 1  # with no finalist, only the baseline's
    relaunches_s = max(fewest * _OVERRUN * launch_s, min(MOST_RELAUNCHES * launch_s, affordable_s))
    return relaunches_s + min(study.soak_s / MOST_FOR_A_SOAK, _SHARE_FOR_THE_SOAK * share_s)


def _lead(study: StudyDefinition, launches: Sequence[Launch]) -> float:
    """Of the leader, as a logarithm: 0 if there is none, and infinite until the baseline has met the SLO."""
    goal = study.goal
    pool = candidates([launch for launch in launches if launch.is_trial], goal)
    baseline = preferred([each for each in pool if each.launch.is_baseline], goal, pareto_front(pool, goal))
    if baseline is None or baseline.violation(goal):
        return math.inf
    listed = shortlist(study, pool, baseline, estimates={})
    return (
        listed.leader.merit(listed.metric, goal) - baseline.merit(listed.metric, goal) if listed.leader else 0
    )
