"""The names of what is measured, and which way is better."""

from collections.abc import Mapping
from typing import Literal

Preference = Literal["throughput", "latency", "balanced", "context"]
LATENCIES = ("ttft", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p95", "p99")
METRICS = (
    "throughput",
    "requests_per_s",
    "goodput",
    "inputs_per_s",
    "error_rate",
    "context",
    *(f"{latency}_{statistic}_ms" for latency in LATENCIES for statistic in STATISTICS),
)
# Throughput is per device, so more replicas don't raise it.
ADDED_UP_OVER_REPLICAS = ("requests_per_s", "goodput", "inputs_per_s")
PLAINLY = 1.5  # so far from a limit, more requests would not change the side that a latency is on


def is_rate(metric: str) -> bool:
    return metric in ("throughput", "requests_per_s", "goodput", "inputs_per_s")


def latency_limits(slo: Mapping[str, float]) -> dict[str, float]:
    """The limits that one request can meet or miss."""
    return {name: limit for name, limit in sorted(slo.items()) if name.endswith("_ms")}


def shares_of_limits(metrics: Mapping[str, float], limits: Mapping[str, float]) -> dict[str, float]:
    """Above 1 where a limit is broken, and 0 for what was not measured."""
    return {name: metrics.get(name, 0) / limit for name, limit in limits.items()}


def higher_is_better(metric: str) -> bool:
    return is_rate(metric) or metric == "context"


def cost(metric: str, value: float) -> float:
    """The value turned so that lower is better."""
    return -value if higher_is_better(metric) else value


def thin_percentiles(requests: int) -> list[str]:
    """Those that fewer than two of so many requests lie beyond."""
    return [name for name in STATISTICS[1:] if requests * (100 - int(name[1:])) < 200]


def lacks_requests(metric: str, requests: int) -> bool:
    """Each request has many gaps between tokens, so ITL needs few."""
    thin = tuple(f"_{name}_ms" for name in thin_percentiles(requests))
    return metric.endswith(thin) and not metric.startswith("itl")


def figure(value: float) -> str:
    """A measurement with no more digits than it deserves."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
