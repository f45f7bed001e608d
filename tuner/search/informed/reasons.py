"""How a config stands to those that were launched: whether it repeats one, and why it is worth a launch."""

import numpy as np

from tuner.core.bottlenecks import has_full_cache, has_queue
from tuner.core.config import Config
from tuner.core.flags import count_in
from tuner.core.launch import Launch
from tuner.search.informed.encoding import Axis, encode
from tuner.search.informed.forecast import Forecast

_SAME_CAPACITY = 0.03
_MORE_CAPACITY = 1.1
_LIKELY_GAIN = 0.005
_MOST_NAMED = 2


def repeats(forecast: Forecast, config: Config, capacity: float) -> bool:
    """It differs from a launch only in limits, which by that server's gauges would make no difference."""
    axes = forecast.problem.axes
    others = [not axis.flag.is_limit for axis in axes]
    alike = (forecast.known.encoded.codes == encode(axes, [config]).codes)[:, others].all(axis=1)
    for index in np.flatnonzero(alike):
        curve = forecast.measured[index].curve
        if all(point.most_running for point in curve):
            busiest = max(point.concurrency or 2 * (point.most_running or 0) for point in curve)
            had = min(busiest, forecast.known.limits.requests[index])
            if abs(min(busiest, capacity) / had - 1) <= _SAME_CAPACITY:
                return True
    return False


def reason_for(forecast: Forecast, leader: Launch, config: Config, capacity: float, gain: float) -> str:
    changed = _changed_axes(forecast, leader.config, config)
    if relief := _limit_raised(forecast, leader, capacity) or _bottleneck_relieved(forecast, changed):
        return relief
    weightiest = sorted(changed, key=lambda axis: -axis.prior.spread)[:_MOST_NAMED]
    names = " and ".join(axis.name for axis in weightiest)
    if len(changed) > _MOST_NAMED:
        names += f" (and {len(changed) - _MOST_NAMED} more)"
    if gain > _LIKELY_GAIN:
        return f"changing {names} of trial {leader.number} is expected to extend the front"
    return f"the effect of {names or 'this config'} is still uncertain"


def _changed_axes(forecast: Forecast, old: Config, new: Config) -> list[Axis]:
    axes = forecast.problem.axes
    old_codes, new_codes = encode(axes, [old, new]).codes
    return [axis for axis, is_changed in zip(axes, old_codes != new_codes, strict=True) if is_changed]


def _limit_raised(forecast: Forecast, leader: Launch, capacity: float) -> str | None:
    index, limits = forecast.measured.index(leader), forecast.known.limits
    if not capacity > _MORE_CAPACITY * limits.requests[index]:
        return None
    if limits.cache[index] < limits.batch[index] and any(map(has_full_cache, leader.curve)):
        return f"trial {leader.number}'s cache filled up, and this one holds more"
    flag = forecast.problem.study.flags.named_for("batch")
    most = count_in(leader.config.flags, flag, 0) or limits.batch[index]
    if any(has_queue(point) and (point.most_running or 0) >= 0.95 * most for point in leader.curve):
        return f"requests queued behind {flag} in trial {leader.number}"
    return None


def _bottleneck_relieved(forecast: Forecast, changed: list[Axis]) -> str | None:
    shown = forecast.problem.shown
    for axis in changed:
        is_new = all(axis.dimension.setting_in(each.config) is None for each in forecast.measured)
        if axis.flag.relieves in shown and is_new and not axis.flag.is_limit:
            return f"{shown[axis.flag.relieves]}, which {axis.name} may help with"
    return None
