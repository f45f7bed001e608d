"""How a config stands to those that were launched: whether it repeats one, and why it is worth a launch."""

import numpy as np

from tuner.core.bottlenecks import has_full_cache, has_queue
from tuner.core.config import Config
from tuner.core.flags import count_in
from tuner.core.launch import Launch
from tuner.search.informed.encoding import encode
from tuner.search.informed.forecast import Forecast

_SAME_CAPACITY = 0.03
_LIKELY_GAIN = 0.005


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
    problem, index, limits = forecast.problem, forecast.measured.index(leader), forecast.known.limits
    had, is_cache_bound = limits.requests[index], limits.cache[index] < limits.batch[index]
    if capacity > 1.1 * had and is_cache_bound and any(map(has_full_cache, leader.curve)):
        return f"trial {leader.number}'s cache filled up, and this one holds more"
    limit = problem.study.engine.flags.named_for("batch")
    most = count_in(leader.config.flags, limit, 0) or limits.batch[index]
    is_capped = any(has_queue(point) and (point.most_running or 0) >= 0.95 * most for point in leader.curve)
    if capacity > 1.1 * had and is_capped:
        return f"requests queued behind {limit} in trial {leader.number}"
    theirs, ours = encode(problem.axes, [leader.config, config]).codes
    changed = [axis for axis, is_changed in zip(problem.axes, theirs != ours, strict=True) if is_changed]
    for axis in changed:
        relieved = axis.flag.relieves
        is_new = all(axis.dimension.setting_in(each.config) is None for each in forecast.measured)
        if relieved in problem.shown and is_new and not axis.flag.is_limit:
            return f"{problem.shown[relieved]}, which {axis.name} may help with"
    names = " and ".join(axis.name for axis in sorted(changed, key=lambda axis: -axis.prior.spread)[:2])
    names += f" (and {len(changed) - 2} more)" * (len(changed) > 2)
    if gain > _LIKELY_GAIN:
        return f"changing {names} of trial {leader.number} is expected to extend the front"
    return f"the effect of {names or 'this config'} is still uncertain"
