"""Turns the replies of one load level into its metrics."""

from collections.abc import Sequence

import numpy as np

from tuner.core.metrics import STATISTICS
from tuner.load.stream import Reply

# A queue that grows more slowly than this, in seconds per second, is chance.
_GROWING = 0.1
_STANDARD_ERRORS = 3


def closed_loop_seconds(replies: Sequence[Reply], users: int) -> float:
    """Little's law: the users were never idle, so this is the time that the replies took together.

    Counting tokens between two instants would instead depend on where a batch was at each.
    """
    return sum(reply.lifetime for reply in replies) / users


def queue_growth(replies: Sequence[Reply]) -> float:
    """By how much each second of arrivals lengthens the wait; 0 where the server keeps up."""
    sent = np.array([reply.sent_at for reply in replies])
    lifetimes = np.array([reply.lifetime for reply in replies])
    spread = float(((sent - sent.mean()) ** 2).sum())
    if len(replies) < 4 or not spread:
        return 0.0
    slope = float(((sent - sent.mean()) * lifetimes).sum()) / spread
    residuals = lifetimes - lifetimes.mean() - slope * (sent - sent.mean())
    error = (float((residuals**2).sum()) / (len(replies) - 2) / spread) ** 0.5
    return slope if slope > max(_GROWING, _STANDARD_ERRORS * error) else 0.0


def summarize(replies: Sequence[Reply], seconds: float, devices: int) -> dict[str, float]:
    """`seconds` is the time that serving these replies took. A latency with no samples is left out."""
    good = [reply for reply in replies if reply.error is None]
    metrics = {
        "throughput": sum(reply.tokens for reply in good) / seconds / devices,
        "requests_per_s": len(good) / seconds,
        "error_rate": 1 - len(good) / len(replies),
    }
    streamed = (reply for reply in good if reply.gaps)
    tpot = [(r.last_at - (r.first_at or 0)) / max(1, r.tokens - r.first_tokens) for r in streamed]
    gaps = np.frombuffer(b"".join(reply.gaps.tobytes() for reply in good), dtype=np.float32)
    samples = {
        "ttft": np.array([(reply.first_at or 0) - reply.sent_at for reply in good]),
        "tpot": np.array(tpot),
        "itl": gaps,
        "e2e": np.array([reply.lifetime for reply in good]),
    }
    for latency, values in samples.items():
        for name in STATISTICS if len(values) else ():
            value = values.mean(dtype=np.float64) if name == "mean" else np.percentile(values, int(name[1:]))
            metrics[f"{latency}_{name}_ms"] = float(value) * 1000
    return {name: float(f"{value:.6g}") for name, value in metrics.items()}
