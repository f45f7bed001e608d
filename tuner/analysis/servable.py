"""The operating points of a result that may be served."""

from tuner.analysis import unpack
from tuner.analysis.contenders import Contender
from tuner.analysis.result import Result
from tuner.analysis.rules import CURRENT
from tuner.analysis.verdict import corrected_pool
from tuner.core.front import Candidate
from tuner.core.goal import Goal
from tuner.core.records import Launch


def servable_points(result: Result, goal: Goal) -> list[Candidate]:
    """Every point that may be served, with the means of its confirmation where it had one."""
    outside = {
        each.number
        for each in (*result.trials, *result.confirmations)
        if not each.in_space or each.awaits_score
    }
    allowed = [launch for launch in unpack.launches_of(result) if launch.number not in outside]
    latest: dict[int | None, list[Launch]] = {}
    for launch in (each for each in allowed if not each.is_trial):
        earlier = latest.get(launch.confirms, [])
        latest[launch.confirms] = [*(each for each in earlier if each.contest == launch.contest), launch]
    relaunched = [trial for trial in allowed if trial.number in latest]
    return corrected_pool(
        allowed, [Contender(latest[t.number], t, None, goal, 0, CURRENT) for t in relaunched], goal
    )
