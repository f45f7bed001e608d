"""The limit of the SLO that holds the best config's load down, and the settings that are known to ease it."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.core.bottlenecks import has_full_cache
from tuner.core.config import Config
from tuner.core.flags import Flag
from tuner.core.front import Candidate, candidates, preferred
from tuner.core.launch import Launch
from tuner.core.metrics import latency_limits, shares_of_limits
from tuner.core.point import Point
from tuner.search.informed.capacity import Limits
from tuner.search.informed.encoding import Array, Encoded, encode
from tuner.search.informed.forecast import Forecast

_CACHE = "cache"  # a limit that binds, beside the SLO's own
_MORE_USERS, _NO_MORE_THROUGHPUT = 1.2, 1.05  # ratios between two levels


class BindingLimit:
    """A latency may not move until a setting is near its end, and so no forecast would lead there."""

    def __init__(self, forecast: Forecast, running: Sequence[Config]) -> None:
        goal, self._axes = forecast.problem.study.goal, forecast.problem.axes
        self._best = preferred(candidates(forecast.measured, goal), goal)
        self._metric = _binding_limit(self._best, forecast) if self._best else ""
        self._directions = self._easing(self._metric)
        for launch in forecast.measured:
            if self._best and (own := preferred(candidates([launch], goal), goal)):
                self._turn_back(self._best.launch.config, launch.config, _binding_limit(own, forecast))
        seen = encode(self._axes, [*(launch.config for launch in forecast.measured), *running])
        self._furthest = self._towards_easing(seen).max(axis=0)
        self._failed = [encode(self._axes, [config]).codes for config in forecast.failed]

    def untried_easing(self, encoded: Encoded) -> Array:
        """By config and setting, the share that it covers of the way that no launch has gone yet."""
        beyond = np.maximum(self._towards_easing(encoded) - self._furthest, 0)
        for codes in self._failed:  # the value may be why, so the next one in gets its turn
            beyond[encoded.codes == codes] = 0
        return beyond / np.maximum(1 - self._furthest, 1e-9)

    def room_for_more(self, limits: Limits) -> Array:
        """By config, from 0 to 1: how far its batch could take the users that easing would let in."""
        users = self._best.point.concurrency if self._best else None
        return np.minimum(1, limits.batch * limits.replicas / (2 * (users or 1)))

    def reason_for(self, config: Config) -> str | None:
        [easing] = self.untried_easing(encode(self._axes, [config]))
        if self._best is None or not easing.any():
            return None
        name = self._axes[int(np.argmax(easing))].name
        limit = "a full KV cache" if self._metric == _CACHE else self._metric
        return f"{limit} holds trial {self._best.launch.number} back, and {name} is known to ease it"

    def _easing(self, metric: str) -> Array:
        """By setting, 1 where more of it eases that limit, -1 where less does, and else 0."""
        return np.array([_eases(axis.flag, metric) * axis.is_ordered for axis in self._axes])

    def _turn_back(self, best: Config, other: Config, metric: str) -> None:
        """Where a config that went further ran into the opposite limit, going on would only tighten that."""
        here, there = self._towards_easing(encode(self._axes, [best, other]))
        self._directions[(there > here) & (self._easing(metric) == -self._directions)] = 0

    def _towards_easing(self, encoded: Encoded) -> Array:
        """By config and setting, 1 at the end of its range that eases the limit, and 0 at the other."""
        found = np.zeros(encoded.sizes.shape)
        for column, (axis, direction) in enumerate(zip(self._axes, self._directions, strict=True)):
            if direction:
                positions = np.clip(axis.positions(encoded.sizes[:, column]), 0, 1)
                found[:, column] = positions if direction > 0 else 1 - positions
        return found


def _binding_limit(best: Candidate, forecast: Forecast) -> str:
    """The latency that is furthest over its limit, at the first load from its own up that breaks one.

    A first token that waits for room in the cache comes no sooner with larger steps, so then it is the cache.
    """
    limits = latency_limits(forecast.problem.study.goal.slo)
    for point in sorted(best.launch.curve, key=lambda point: point.amount):
        usage = shares_of_limits(point.metrics, limits)
        if point.amount >= best.point.amount and max(usage.values(), default=0) > 1:
            metric = max(usage, key=usage.__getitem__)
            is_cache = metric.startswith("ttft") and _fills_its_cache(best.launch, point, metric, forecast)
            return _CACHE if is_cache else metric
    return ""


def _fills_its_cache(launch: Launch, point: Point, ttft: str, forecast: Forecast) -> bool:
    """Without gauges: more users only wait, though the batch has room and it is seldom reading prompts."""
    if point.cache_usage is not None or not point.concurrency:
        return has_full_cache(point)
    lighter = [each for each in launch.curve if each.amount * _MORE_USERS <= point.amount]
    most_before = max((each.metrics["throughput"] for each in lighter), default=0)
    reading_s = min(each.metrics.get(ttft, math.inf) for each in launch.curve) / 1000
    index, limits = forecast.measured.index(launch), forecast.known.limits
    return bool(
        point.metrics["throughput"] < _NO_MORE_THROUGHPUT * most_before
        and reading_s * point.metrics.get("requests_per_s", math.inf) < 0.5
        and point.concurrency <= limits.batch[index] * limits.replicas[index]
    )


def _eases(flag: Flag, limit: str) -> int:
    if limit != _CACHE:
        return flag.eases.get(limit.partition("_")[0], 0)
    # These buy cache at a price of their own.
    if flag.role in ("batch", "context") or flag.multiplies_devices:
        return 0
    return int(np.sign(flag.relief_from("kv_cache_too_small")))
