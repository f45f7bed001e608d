"""The Poisson rate that a server surely holds, from what it did for users who waited their turn."""

import math
from collections.abc import Mapping

from scipy.optimize import brentq
from scipy.special import pdtr

from tuner.core.metrics import latency_limits
from tuner.core.point import Point

_MOST_UTILIZATION = 0.85
# Where a limit is on the mean or the median, so many requests may find the server fuller than it allows.
_MOST_TAIL = 0.25


def requests_in_flight(point: Point) -> float:
    """By Little's law, since users who think between turns hold no request."""
    held = point.metrics["requests_per_s"] * point.metrics.get("e2e_mean_ms", math.inf) / 1000
    return min(held, point.concurrency or held)


def safe_utilization(point: Point, slo: Mapping[str, float]) -> float:
    """The share of its requests per second that may arrive at random.

    The server is taken for an M/M/c queue with a place for each request that was in flight. Real servers
    are faster when they are emptier, and their requests vary less, so this errs low.
    """
    places, most = max(1, round(requests_in_flight(point))), _MOST_UTILIZATION
    for name, limit in latency_limits(slo).items():
        latency, statistic, _ = name.split("_")
        spare_ms = max(0.0, limit - point.metrics[name])
        if latency in ("ttft", "e2e"):  # a request may wait that long
            room = spare_ms / 1000 * point.metrics["requests_per_s"]
        else:  # a token's time grows no faster than the batch
            room = places * spare_ms / max(point.metrics[name], 1e-9)
        tail = _MOST_TAIL if statistic == "mean" else min(_MOST_TAIL, 1 - int(statistic[1:]) / 100)
        most = min(most, _highest_utilization(places, room, tail))
    return most


def _highest_utilization(places: int, room: float, tail: float) -> float:
    """At which only `tail` of the arrivals wait longer than it takes to serve `room` requests."""

    def excess(utilization: float) -> float:
        return erlang_c(places, utilization) * math.exp(-room * (1 - utilization)) - tail

    # It runs from -tail for an idle server to 1 - tail for a full one.
    return float(brentq(excess, 0, 1))


def erlang_c(places: int, utilization: float) -> float:
    """The chance that an arrival has to wait."""
    offered = places * utilization
    blocked = 1 - float(pdtr(places - 1, offered) / pdtr(places, offered))
    return blocked / (1 - utilization * (1 - blocked))
