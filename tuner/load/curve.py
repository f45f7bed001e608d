"""Chooses the load levels of one launch."""

import math
from collections.abc import Mapping, Sequence

from tuner.records import Point
from tuner.search.goal import slo_violation
from tuner.spec.schema import MAX_CONCURRENCY

_STEP = 4
_WORTHWHILE_GAIN = 1.1
# The edge of the SLO is narrowed down to this ratio of users.
_EDGE = 1.5


def next_level(asked: Sequence[int] | str, measured: Sequence[Point], slo: Mapping[str, float]) -> int | None:
    """With `auto`: climbs until throughput levels off or a limit breaks, then narrows in on that limit."""
    if not isinstance(asked, str):
        return asked[len(measured)] if len(measured) < len(asked) else None
    if not measured:
        return 1
    # More load can only mend a limit on throughput, so those don't end the climb.
    ceilings = {name: limit for name, limit in slo.items() if name not in ("throughput", "requests_per_s")}
    within = [point.concurrency for point in measured if not slo_violation(point.metrics, ceilings)]
    beyond = [point.concurrency for point in measured if point.concurrency not in within]
    if not within:
        return None
    if beyond:
        low, high = max(within), min(beyond)
        middle = round(math.sqrt(low * high))
        return middle if high > low * _EDGE and low < middle < high else None
    rates = [point.metrics["throughput"] for point in measured[-2:]]
    climbing = len(rates) == 1 or rates[1] > rates[0] * _WORTHWHILE_GAIN
    return max(within) * _STEP if climbing and max(within) * _STEP <= MAX_CONCURRENCY else None
