"""Whether a server kept its pace from the start of a window to its end."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.load.stream import Reply

_FEWEST_REQUESTS = 8
_STANDARD_ERRORS = 3
# Less is the machine's own noise. At a rate, a burst of arrivals alone lengthens the waits.
NOTABLE, _NOTABLE_AT_A_RATE = 1.3, 2.0


def change_of_pace(replies: Sequence[Reply], share: float, *, at_a_rate: bool) -> float | None:
    """The latency in the last `share` of the time over that in the first. None unless it is notable."""
    answered = sorted((reply for reply in replies if not reply.error), key=lambda reply: reply.sent_at)
    if len(answered) < _FEWEST_REQUESTS:
        return None
    first, last = (_logs(part(answered, share, is_last=is_last)) for is_last in (False, True))
    # From one request to the next, so that the change itself is not taken for noise.
    noise = math.sqrt(float(np.mean(np.diff(_logs(answered)) ** 2)) / 2)
    change, error = float(last.mean() - first.mean()), noise * math.sqrt(1 / len(first) + 1 / len(last))
    least = max(math.log(_NOTABLE_AT_A_RATE if at_a_rate else NOTABLE), _STANDARD_ERRORS * error)
    return round(math.exp(change), 2) if abs(change) > least else None


def part(replies: Sequence[Reply], share: float, *, is_last: bool) -> list[Reply]:
    """Those sent in the first or the last `share` of the time."""
    start, end = min(reply.sent_at for reply in replies), max(reply.sent_at for reply in replies)
    edge = end if is_last else start
    return [reply for reply in replies if abs(reply.sent_at - edge) <= share * (end - start)]


def _logs(replies: Sequence[Reply]) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
    return np.log([max(reply.lifetime, 1e-6) for reply in replies])
