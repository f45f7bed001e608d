"""A trace for one replica, with the rates, lengths and reuse that metrics show."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.production.observed import Observed
from tuner.production.rates import Rates

Row = dict[str, Any]
_MOST_REQUESTS = 30_000  # which keeps the file small enough to commit
_PEAK_S, _SHORTEST_REST_S = 300.0, 900.0
_SMALLEST_BLOCK, _LARGEST_BLOCK, _BLOCKS_A_PROMPT = 16, 512, 16
# One prefix for all would be far lighter on the cache than real sessions are.
MOST_PREFIXES, REQUESTS_A_PREFIX = 32, 50
_BLOCKS_A_PREFIX = 10_000


def block_tokens_for(input_tokens: float) -> int:
    """Small enough to follow a prefix closely, and large enough for short rows."""
    size = 2 ** math.floor(math.log2(max(1.0, input_tokens / _BLOCKS_A_PROMPT)))
    return int(min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, size)))


def made_up_rows(observed: Observed) -> Iterator[Row]:
    """The same every time."""
    rng = np.random.default_rng(0)
    times = _arrivals(_steps_to_keep(observed.rates), observed.rates.step_s, rng)
    inputs, outputs = (
        rng.permutation(each.lengths(len(times))) for each in (observed.inputs, observed.outputs)
    )
    block = max(observed.block_tokens or 0, block_tokens_for(observed.inputs.mean))
    prefixes = _shared_blocks(inputs.tolist(), observed.hit_rate or 0, block, rng)
    for at_s, read, written, blocks in zip(
        times.tolist(), inputs.tolist(), outputs.tolist(), prefixes, strict=True
    ):
        row = {"timestamp_s": round(at_s, 3), "input_length": read, "output_length": written}
        yield row | {"block_size": block, "hash_ids": blocks} if observed.hit_rate else row


def _steps_to_keep(rates: Rates) -> NDArray[Any]:
    """Their requests. A long window gives its range of rates in rising order, and then its real peak."""
    steps = rates.of_one
    peak = steps[rates.busiest(_PEAK_S)]
    others = max(
        math.ceil(_SHORTEST_REST_S / rates.step_s), int((_MOST_REQUESTS - peak.sum()) / steps.mean())
    )
    if others + len(peak) >= len(steps):
        return steps
    rest = np.array([each.mean() for each in np.array_split(np.sort(steps), others)])
    # The peak now counts for more than it did, so the rest gives way until the mean holds.
    scale = (steps.mean() * (others + len(peak)) - peak.sum()) / rest.sum()
    return np.concatenate([rest * min(1.0, max(0.5, scale)), peak])


def _arrivals(steps: NDArray[Any], step_s: float, rng: np.random.Generator) -> NDArray[Any]:
    """At random inside each step."""
    counts = np.diff(np.ceil(np.cumsum(steps) - 1e-6), prepend=0).astype(int)
    times = np.sort(np.repeat(np.arange(len(steps)), counts) + rng.random(counts.sum())) * step_s
    return np.asarray(times - times[0])


def _shared_blocks(
    inputs: list[int], hit_rate: float, block: int, rng: np.random.Generator
) -> Iterator[list[int]]:
    """Each prompt begins with as much of some prefix as keeps the hits so far at that rate."""
    sent = [0] * min(MOST_PREFIXES, max(1, len(inputs) // REQUESTS_A_PREFIX))  # of each prefix, in blocks
    owed = 0.0
    for tokens, prefix in zip(inputs, rng.integers(len(sent), size=len(inputs)).tolist(), strict=True):
        owed += hit_rate * tokens / block
        count = max(0, min(round(owed), (tokens - 1) // block, _BLOCKS_A_PREFIX))
        owed -= min(count, sent[prefix])
        sent[prefix] = max(count, sent[prefix])
        yield list(range(prefix * _BLOCKS_A_PREFIX, prefix * _BLOCKS_A_PREFIX + count))
