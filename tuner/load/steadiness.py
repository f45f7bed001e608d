"""Whether a server kept its pace from the start of a window to its end."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.core.point import Point
from tuner.load.stream import Reply
from tuner.load.summary import queue_growth

FEWEST_REQUESTS = 4
END_OF_A_SOAK = 0.25
_STANDARD_ERRORS = 3.5
_STEP_TO_DEVIATION = 1.05
# Less is the machine's own noise. At a rate, a burst of arrivals alone lengthens the waits.
_NOTABLE = 1.3
_NOTABLE_IN_A_BURST = 2.0
_LAST_MOMENTS = 0.05


def change_of_pace(replies: Sequence[Reply], share: float, *, at_a_rate: bool) -> float | None:
    """The latency in the last `share` of the time over that in the first. None unless it is notable."""
    return _change(replies, share, share, _NOTABLE_IN_A_BURST if at_a_rate else _NOTABLE)


def _change(replies: Sequence[Reply], first_share: float, last_share: float, notable: float) -> float | None:
    answered = sorted((reply for reply in replies if not reply.error), key=lambda reply: reply.sent_at)
    if len(answered) < FEWEST_REQUESTS:
        return None
    first = _logs(part(answered, first_share, is_last=False))
    last = _logs(part(answered, last_share, is_last=True))
    # From one request to the next, so that the change itself is not taken for noise.
    noise = _STEP_TO_DEVIATION * float(np.median(np.abs(np.diff(_logs(answered)))))
    change = float(last.mean() - first.mean())
    error = noise * math.sqrt(1 / len(first) + 1 / len(last))
    least = max(math.log(notable), _STANDARD_ERRORS * error)
    return round(math.exp(change), 2) if abs(change) > least else None


def slowdown_in(replies: Sequence[Reply], *, at_a_rate: bool) -> float | None:
    """Over a soak. A queue that grows from the start is an overload, and no slowdown."""
    if at_a_rate and queue_growth(part(replies, END_OF_A_SOAK, is_last=False)):
        return None
    change = change_of_pace(replies, END_OF_A_SOAK, at_a_rate=at_a_rate)
    if not (change or at_a_rate):  # the last quarter's mean hides what began at its end
        change = _change(replies, END_OF_A_SOAK, _LAST_MOMENTS, _NOTABLE_IN_A_BURST)
    return change if change and change > 1 else None


def slowdown_between(first: Point, last: Point) -> float | None:
    """Of two levels that sent the same."""
    before, after = (point.metrics.get("e2e_mean_ms", math.nan) for point in (first, last))
    return round(after / before, 2) if after > _NOTABLE * before else None


def part(replies: Sequence[Reply], share: float, *, is_last: bool) -> list[Reply]:
    """Those sent in the first or the last `share` of the time."""
    start, end = min(reply.sent_at for reply in replies), max(reply.sent_at for reply in replies)
    edge = end if is_last else start
    return [reply for reply in replies if abs(reply.sent_at - edge) <= share * (end - start)]


def _logs(replies: Sequence[Reply]) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
    return np.log([max(reply.lifetime, 1e-6) for reply in replies])
