"""What a server's gauges show to be holding it back."""

from typing import Literal

from tuner.core.records import Point

Bottleneck = Literal["evictions", "many_streams"]
MANY_STREAMS = 128
_FULL = 0.9
# A level starts with a cold cache, so it never hits all that its prompts share.
_USUAL_HITS, _LEAST_MISSED = 0.7, 0.05


def has_full_cache(point: Point) -> bool:
    return bool(point.preemptions) or (point.cache_usage or 0) > _FULL


def has_queue(point: Point) -> bool:
    """A few always wait for their prompt to be read."""
    return (point.most_waiting or 0) > 0 and (point.most_running or 0) < 0.95 * (point.concurrency or 0)


def bottlenecks(point: Point, shared_prefix: float) -> dict[Bottleneck, str]:
    """Each with its evidence. `shared_prefix` is the hit rate that a cache without bounds would have."""
    found: dict[Bottleneck, str] = {}
    hits = point.prefix_hit_rate
    if hits is not None and hits < _USUAL_HITS * shared_prefix - _LEAST_MISSED:
        found["evictions"] = f"the prefix cache hit {hits:.0%} where the prompts share {shared_prefix:.0%}"
    elif point.preemptions:
        found["evictions"] = f"{point.preemptions} requests were preempted"
    if (point.most_running or 0) >= MANY_STREAMS:
        found["many_streams"] = f"{point.most_running} requests ran at once"
    return found
