"""While nothing has started: what to try next, and when to give up."""

from collections import Counter
from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.failure import MEMORY_KINDS, Failure, FailureKind
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch
from tuner.search.history import History, Suggestion
from tuner.search.space import Parameters, Space

HOPELESS_AFTER = 3
_DRAWS = 50
_UNSET_POSITION = 0.9  # left to the engine, batch limits and the cache are large


def needs_rescue(history: History) -> bool:
    return bool(_failures(history.launches)) and not any(launch.curve for launch in history.relevant)


def last_lacked_memory(history: History) -> bool:
    failures = _failures(history.launches)
    return bool(failures) and failures[-1][1].kind in MEMORY_KINDS


def rescue(history: History, start: Parameters) -> Suggestion:
    """The config least like those that failed and, after a memory failure, the most frugal."""
    space, failures = history.space, _failures(history.launches)
    failed = [launch.config for launch, _ in failures]
    kind = failures[-1][1].kind

    def promise(parameters: Parameters) -> float:
        return _promise(space, space.config(parameters), failed, kind)

    draws = (space.draw(history.rng) for _ in range(_DRAWS))
    best = max([start, *filter(history.is_open, draws)], key=promise)
    for dimension in space.dimensions:
        variants = (best | {dimension.key: landmark} for landmark in dimension.landmarks())
        best = max([best, *filter(history.is_open, variants)], key=promise)
    if kind in MEMORY_KINDS:
        return Suggestion(best, "it is the most frugal config that is left")
    return Suggestion(best, "it is the least like those that failed")


def _promise(space: Space, config: Config, failed: Sequence[Config], kind: FailureKind) -> float:
    unlikeness = min(space.distance(config, other) for other in failed)
    has_new_checkpoint = all(config.flags.get(CHECKPOINT) != other.flags.get(CHECKPOINT) for other in failed)
    novelty = 1 if has_new_checkpoint else 0
    if kind not in MEMORY_KINDS:
        return unlikeness + novelty
    if len(failed) == 1:
        unlikeness *= -0.1  # at first, what frees no memory stays as it is
    return unlikeness + novelty + _frugality(space, config, kind)


def _frugality(space: Space, config: Config, kind: FailureKind) -> float:
    positions = ((each.flag.relief_from(kind), each.position(config)) for each in space.dimensions)
    return sum(relief * (_UNSET_POSITION if at is None else at) for relief, at in positions)


def hopeless_failure(launches: Sequence[Launch], space: Space, *, out_of_tries: bool) -> Launch | None:
    """A launch that shows why no config will start, if the study has shown that."""
    if any(launch.state == "complete" for launch in launches):
        return None
    # Another checkpoint may load where one does not, so it takes a reason against each.
    checkpoints = next((each.landmarks() for each in space.dimensions if each.name == CHECKPOINT), [None])
    culprits = []
    for checkpoint in checkpoints:
        own = [launch for launch in launches if launch.config.flags.get(CHECKPOINT) == checkpoint]
        if own or not out_of_tries:
            culprits.append(_culprit(own, space, out_of_tries))
    return culprits[0] if culprits and all(culprits) else None


def _culprit(launches: Sequence[Launch], space: Space, out_of_tries: bool) -> Launch | None:
    failures = _failures(launches)
    causes = Counter(failure.signature for _, failure in failures)
    enough = min(HOPELESS_AFTER, len(failures)) if out_of_tries else HOPELESS_AFTER
    fixed_flags = space.baseline.flags.keys() - space.distributions.keys()
    for launch, failure in failures:
        keeps_recurring = failure.kind not in MEMORY_KINDS and causes[failure.signature] >= enough
        lacks_the_model = failure.kind == "model_unavailable" and not failure.is_guess
        refuses_a_fixed_flag = not fixed_flags.isdisjoint(failure.unknown_flags)
        if keeps_recurring or lacks_the_model or refuses_a_fixed_flag or not failure.flags_can_help:
            return launch
    return None


def _failures(launches: Sequence[Launch]) -> list[tuple[Launch, Failure]]:
    """Those that the config caused."""
    return [(launch, launch.failure) for launch in launches if launch.state == "pruned" and launch.failure]
