"""The operating points of a result that may be served."""

from tuner.comparison.relaunched import RelaunchedTrial
from tuner.comparison.verdict import corrected_pool
from tuner.core.front import Candidate
from tuner.core.goal import Goal
from tuner.results.result import Result


def servable_points(result: Result, goal: Goal) -> list[Candidate]:
    """Every point that may be served, with the means of its confirmation where it had one."""
    outside = {each.number for each in result.launches if not each.in_space or each.awaits_score}
    allowed = [launch for launch in result.telling_launches if launch.number not in outside]
    sides = []
    for trial in allowed:
        relaunches = [launch for launch in allowed if launch.confirms == trial.number]
        if relaunches:
            latest = [launch for launch in relaunches if launch.comparison == relaunches[-1].comparison]
            sides.append(RelaunchedTrial(latest, trial, None, goal))
    return corrected_pool(allowed, sides, goal)
