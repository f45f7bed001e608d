"""Turns the replies of one load level into its metrics."""

import math
from collections.abc import Sequence
from itertools import pairwise

from tuner.load.client import Reply
from tuner.metrics import STATISTICS


def percentile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def summarize(replies: Sequence[Reply], concurrency: int, devices: int) -> dict[str, float]:
    good = [reply for reply in replies if reply.error is None]
    # Little's law: the users were never idle, so this is the time that the replies took together.
    # Counting tokens between two instants would instead depend on where a batch was at each.
    busy_s = sum(reply.ended_at - reply.sent_at for reply in replies) / concurrency
    metrics = {
        "throughput": sum(reply.tokens for reply in good) / busy_s / devices,
        "requests_per_s": len(good) / busy_s,
        "error_rate": 1 - len(good) / len(replies),
    }
    tpot = [(r.chunk_times[-1] - r.chunk_times[0]) / (r.tokens - 1) for r in good if r.tokens > 1]
    samples = {
        "ttft": [reply.chunk_times[0] - reply.sent_at for reply in good],
        "tpot": tpot,
        "itl": [later - earlier for r in good for earlier, later in pairwise(r.chunk_times)] or tpot,
        "e2e": [reply.ended_at - reply.sent_at for reply in good],
    }
    for latency, values in samples.items():
        values.sort()
        for name in STATISTICS if values else ():
            seconds = sum(values) / len(values) if name == "mean" else percentile(values, int(name[1:]) / 100)
            metrics[f"{latency}_{name}_ms"] = seconds * 1000
    return {name: float(f"{value:.6g}") for name, value in metrics.items()}
