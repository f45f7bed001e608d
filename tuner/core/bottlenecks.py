"""What a server's gauges show to be holding it back."""

from typing import Literal

from tuner.core.point import Point

Bottleneck = Literal["evictions", "large_steps", "api_server"]
MANY_STREAMS = 128
_LARGE_STEP = 256  # requests
# Rates from which one API server's process may fall behind.
_TOKENS_PER_S, _REQUESTS_PER_S = 5000, 200
_FULL = 0.9
# A level starts with a cold cache, so it never hits all that its prompts share.
_USUAL_HITS, _LEAST_MISSED = 0.7, 0.05


def has_full_cache(point: Point) -> bool:
    return bool(point.preemptions) or (point.cache_usage or 0) > _FULL


def has_queue(point: Point) -> bool:
    """One, or a few of many, always wait for their prompt to be read."""
    users = point.concurrency or 0
    return (point.most_waiting or 0) > 0 and (point.most_running or 0) < min(0.95 * users, users - 1)


def bottlenecks(point: Point, shared_prefix: float) -> dict[Bottleneck, str]:
    """Each with its evidence. `shared_prefix` is the hit rate that a cache without bounds would have."""
    found: dict[Bottleneck, str] = {}
    hits = point.prefix_hit_rate
    if hits is not None and hits < _USUAL_HITS * shared_prefix - _LEAST_MISSED:
        found["evictions"] = f"the prefix cache hit {hits:.0%} where the prompts share {shared_prefix:.0%}"
    elif point.preemptions:
        found["evictions"] = f"{point.preemptions} requests were preempted"
    running, tokens_per_s = point.most_running or 0, point.metrics["throughput"] * point.devices
    if running >= _LARGE_STEP:
        found["large_steps"] = f"{running} requests ran at once"
    if running >= MANY_STREAMS and tokens_per_s >= _TOKENS_PER_S:
        found["api_server"] = f"{running} streams got {tokens_per_s:,.0f} tokens a second"
    elif (rate := point.metrics.get("requests_per_s", 0)) >= _REQUESTS_PER_S:
        found["api_server"] = f"{rate:,.0f} requests came each second"
    return found
