"""While nothing has started: what to try next, and when to give up."""

import random
from collections import Counter
from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.failure import MEMORY_KINDS
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch
from tuner.search.space import Accepts, Parameters, Space

HOPELESS_AFTER = 3


def hopeless_failure(launches: Sequence[Launch], space: Space, *, out_of_tries: bool) -> Launch | None:
    """A launch that shows why no config will start, if the study has shown that."""
    if any(launch.state == "complete" for launch in launches):
        return None
    # Another checkpoint may load where one does not, so it takes a reason against each.
    choices = next((d.landmarks() for d in space.dimensions if d.name == CHECKPOINT), [None])
    groups = [[each for each in launches if each.config.flags.get(CHECKPOINT) == name] for name in choices]
    culprits = [_culprit(group, space, out_of_tries) for group in groups if group or not out_of_tries]
    return culprits[0] if culprits and all(culprits) else None


def _culprit(launches: Sequence[Launch], space: Space, out_of_tries: bool) -> Launch | None:
    pruned = [(launch, launch.failure) for launch in launches if launch.state == "pruned" and launch.failure]
    causes = Counter(failure.signature for _, failure in pruned)
    enough = min(HOPELESS_AFTER, len(pruned)) if out_of_tries else HOPELESS_AFTER
    fixed_flags = space.baseline.flags.keys() - space.distributions.keys()
    for launch, failure in pruned:
        survives = failure.kind not in MEMORY_KINDS and causes[failure.signature] >= enough
        is_final = not failure.flags_can_help or (
            failure.kind == "model_unavailable" and not failure.is_guess
        )
        if survives or is_final or fixed_flags.intersection(failure.unknown_flags):
            return launch
    return None


def rescue(
    space: Space, failed: Sequence[Launch], start: Parameters, accepts: Accepts, rng: random.Random
) -> Parameters:
    """The config least like those that failed and, after a memory failure, the most frugal."""
    kind = failed[-1].failure.kind if failed[-1].failure else "unknown"

    def thrift(config: Config) -> float:
        positions = ((d.flag.relief_from(kind), d.position(config)) for d in space.dimensions)
        # Left to the engine, batch limits and the cache are large.
        return sum(weight * (0.9 if position is None else position) for weight, position in positions)

    def promise(parameters: Parameters) -> float:
        config = space.config(parameters)
        unlike = min(space.distance(config, launch.config) for launch in failed)
        is_new = all(config.flags.get(CHECKPOINT) != launch.config.flags.get(CHECKPOINT) for launch in failed)
        if kind in MEMORY_KINDS and len(failed) == 1:
            unlike *= -0.1  # at first, what frees no memory stays as it is
        return unlike + is_new + (thrift(config) if kind in MEMORY_KINDS else 0)

    best = max([start, *filter(accepts, (space.draw(rng) for _ in range(50)))], key=promise)
    for dimension in space.dimensions:
        variants = (best | {dimension.key: landmark} for landmark in dimension.landmarks())
        best = max([best, *filter(accepts, variants)], key=promise)
    return best
