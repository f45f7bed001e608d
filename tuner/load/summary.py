"""Turns the replies of one load level into its metrics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.metrics import LATENCIES, STATISTICS
from tuner.load.stream import Reply

# A queue that grows more slowly than this, in seconds per second, is chance.
_GROWING = 0.1
_STANDARD_ERRORS = 3


def closed_loop_seconds(replies: Sequence[Reply], users: int) -> float:
    """Little's law: a user is always waiting or thinking, so this is the time that the replies took together.

    Counting tokens between two instants would instead depend on where a batch was at each.
    """
    return sum(reply.lifetime + reply.paused_s for reply in replies) / users


def queue_growth(replies: Sequence[Reply]) -> float:
    """By how much each second of arrivals lengthens the wait; 0 where the server keeps up."""
    sent = np.array([reply.sent_at for reply in replies])
    lifetimes = np.array([reply.lifetime for reply in replies])
    if len(replies) < 4 or not np.ptp(sent):
        return 0.0
    # Not scipy.stats, whose import takes longer than all else that the load client imports.
    line, covariance = np.polyfit(sent - sent.mean(), lifetimes, 1, cov=True)
    slope, error = float(line[0]), float(np.sqrt(covariance[0, 0]))
    return slope if slope > max(_GROWING, _STANDARD_ERRORS * error) else 0.0


def summarize(
    replies: Sequence[Reply], seconds: float, devices: int, limits: Mapping[str, float] | None = None
) -> dict[str, float]:
    """`seconds` is the time that serving these replies took. A latency with no samples is left out."""
    good = [reply for reply in replies if reply.error is None]
    metrics = {
        "throughput": sum(reply.tokens for reply in good) / seconds / devices,
        "requests_per_s": len(good) / seconds,
        "error_rate": 1 - len(good) / len(replies),
    }
    if inputs := sum(reply.inputs for reply in good):
        metrics["inputs_per_s"] = inputs / seconds
    if limits is not None:
        metrics["goodput"] = sum(_meets(reply, limits) for reply in good) / seconds
    for latency in LATENCIES:
        seconds_taken = _samples(latency, good)
        if len(seconds_taken):
            metrics |= {f"{latency}_{name}_ms": _statistic(name, seconds_taken) * 1000 for name in STATISTICS}
    return {name: float(f"{value:.6g}") for name, value in metrics.items()}


def _samples(latency: str, replies: Sequence[Reply]) -> NDArray[Any]:
    if latency == "itl":
        return np.frombuffer(b"".join(reply.gaps.tobytes() for reply in replies), dtype=np.float32)
    values = map(_OF_A_REPLY[latency], replies)
    return np.array([value for value in values if value is not None])


def _statistic(name: str, values: Any) -> float:
    if name == "mean":
        return float(np.mean(values, dtype=np.float64))
    return float(np.percentile(values, int(name[1:])))


def _meets(reply: Reply, limits: Mapping[str, float]) -> bool:
    """A request has one of each latency but ITL, whose statistic is taken over its own gaps."""
    for name, limit_ms in limits.items():
        latency, statistic, _ = name.split("_")
        if latency == "itl":
            own = _statistic(statistic, reply.gaps) if reply.gaps else None
        else:
            own = _OF_A_REPLY[latency](reply)
        if own is not None and own * 1000 > limit_ms:
            return False
    return True


def _ttft(reply: Reply) -> float | None:
    return None if reply.first_at is None else reply.first_at - reply.sent_at


def _tpot(reply: Reply) -> float | None:
    later_tokens = max(1, reply.tokens / reply.choices - reply.first_tokens)
    return (reply.last_at - (reply.first_at or 0)) / later_tokens if reply.gaps else None


_OF_A_REPLY: dict[str, Callable[[Reply], float | None]] = {
    "ttft": _ttft,
    "tpot": _tpot,
    "e2e": lambda reply: reply.lifetime,
}
