"""When more launches are unlikely to pay."""

from tuner.core.front import candidates, pareto_front
from tuner.core.launch import Stop
from tuner.search.history import History
from tuner.search.informed.advisor import WORTHWHILE, Advice

TRIED_IN_FULL = 8  # a space this small was most likely written out to be compared
_FEWEST_TRIALS = 5  # that worked
NOTHING_LEFT = Stop(
    reason="converged",
    message=(
        "the configs that are left would probably fail to start, or differ from a measured one "
        "only in a batch or cache limit that this load never reaches"
    ),
)


def convergence(history: History, best: Advice) -> Stop | None:
    """None where the best config that is left is to be launched."""
    study, launches = history.study, history.relevant
    if best.is_worthwhile or not study.budget.stop_early:
        return None
    worked = [launch for launch in launches if launch.curve]
    if len(worked) < _FEWEST_TRIALS or history.space.size <= TRIED_IN_FULL:
        return None
    has_front = bool(pareto_front(candidates(launches, study.goal), study.goal))
    hope = f"gain {WORTHWHILE:.1%}" if has_front else "come nearer to the SLO"
    why = f"more launches are unlikely to pay: no other config is expected to {hope}"
    return Stop(reason="converged", message=why)
