"""The operating points of a result that may be served."""

from functools import cached_property

from tuner.comparison.relaunched import RelaunchedTrial
from tuner.comparison.verdict import corrected_pool
from tuner.core.front import Candidate
from tuner.core.goal import Goal
from tuner.results.result import Result


class _Confirmed(RelaunchedTrial):
    """The study has counted its trial beside a single relaunch, and another `prefer` does not undo that."""

    @cached_property
    def counts_its_trial(self) -> bool:
        return len(self.measured) == 1 and not self.slowdowns


def servable_points(result: Result, goal: Goal) -> list[Candidate]:
    """Every point that may be served, with the means of its confirmation where it had one."""
    outside = {each.number for each in result.launches if not each.in_space or each.awaits_score}
    allowed = [launch for launch in result.telling_launches if launch.number not in outside]
    confirmed = {
        each.trial for each in (result.best, result.baseline, *result.front) if each and each.confirmed
    }
    sides = []
    for trial in allowed:
        relaunches = [launch for launch in allowed if launch.confirms == trial.number]
        if relaunches:
            latest = [launch for launch in relaunches if launch.comparison == relaunches[-1].comparison]
            kind = _Confirmed if trial.number in confirmed else RelaunchedTrial
            sides.append(kind(latest, trial, None, goal))
    return corrected_pool(allowed, sides, goal)
