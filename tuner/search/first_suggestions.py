"""What is launched before a sampler that knows nothing of inference servers has its say."""

from tuner.core.front import candidates, preferred
from tuner.search.history import History, Suggestion
from tuner.search.rescue import needs_rescue, rescue
from tuner.search.space import Parameters

_MOST_SEEDS = 3


def first_suggestion(history: History, fallback: Parameters) -> Suggestion | None:
    """The informed sampler has the old front and the guesses in its prior."""
    if seed := without_what_holds_it_back(history) or _from_the_old_front(history):
        return seed
    if needs_rescue(history):
        return rescue(history, fallback)
    return _first_guess(history)


def without_what_holds_it_back(history: History) -> Suggestion | None:
    study, space = history.study, history.space
    droppable = {each.name: each.key for each in space.dimensions if None in each.landmarks()}
    names = [name for name in study.engine.space.to_drop(study, study.baseline) if name in droppable]
    parameters = space.parameters(study.baseline) | {droppable[name]: None for name in names}
    if names and history.accepts(parameters):
        return Suggestion(parameters, f"on this build, {' and '.join(names)} holds the baseline back")
    return None


def _from_the_old_front(history: History) -> Suggestion | None:
    predecessor = history.study.predecessor
    for config in predecessor.seeds[:_MOST_SEEDS] if predecessor else []:
        parameters = history.space.parameters(config)
        if history.accepts(parameters):
            return Suggestion(parameters, "it was on the front before")
    return None


def _first_guess(history: History) -> Suggestion | None:
    """Each of the default space's guesses is tried once, on top of the best config so far."""
    space, goal = history.space, history.study.goal
    best = preferred(candidates(space.allowed(history.launches), goal), goal)
    known = [space.parameters(launch.config) for launch in history.launches if launch.counts]
    for guess in space.guesses:
        parameters = space.parameters(best.launch.config if best else space.baseline) | guess
        was_tried = any(guess.items() <= other.items() for other in known)
        if history.accepts(parameters) and not was_tried:
            return Suggestion(parameters, f"{' and '.join(guess)} is a likely gain")
    return None
