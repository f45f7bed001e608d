"""When the measurements have ruled out what is left. A forecast of no gain is not enough."""

from tuner.core.front import candidates, preferred
from tuner.core.launch import Stop
from tuner.search.history import History
from tuner.search.informed.advisor import Advice

_FEWEST_IN_VAIN = 10  # trials, or one for each value in the space if that is more
NOTHING_LEFT = Stop(
    reason="converged",
    message=(
        "the configs that are left would probably fail to start, or differ from a measured one "
        "only in a batch or cache limit that this load never reaches"
    ),
)


def convergence(history: History, best: Advice) -> Stop | None:
    """None where the best config that is left is to be launched."""
    if best.is_worthwhile or not history.study.budget.stop_early:
        return None
    in_vain = _trials_since_the_best(history)
    values = sum(len(dimension.landmarks()) for dimension in history.space.dimensions)
    if in_vain < max(_FEWEST_IN_VAIN, values):
        return None
    why = f"the last {in_vain} trials found nothing better, and no other config is expected to be"
    return Stop(reason="converged", message=why)


def _trials_since_the_best(history: History) -> int:
    """Those that worked. Each has tested the forecast that nothing is left to gain."""
    goal, worked = history.study.goal, [launch for launch in history.relevant if launch.curve]
    best = preferred(candidates(worked, goal), goal)
    return sum(best is None or launch.number > best.launch.number for launch in worked)
