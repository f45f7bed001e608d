"""The names of what is measured, and which way is better."""

LATENCIES = ("ttft", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p95", "p99")
METRICS = (
    "throughput",
    "requests_per_s",
    "error_rate",
    *(f"{latency}_{statistic}_ms" for latency in LATENCIES for statistic in STATISTICS),
)


def higher_is_better(metric: str) -> bool:
    return metric in ("throughput", "requests_per_s")


def cost(metric: str, value: float) -> float:
    """The value turned so that lower is better."""
    return -value if higher_is_better(metric) else value


def improvement(metric: str, new: float, old: float) -> float | None:
    """How many times better `new` is; None where a zero leaves no ratio."""
    if new == old:
        return 1.0
    larger_is_good, smaller_is_good = (new, old) if higher_is_better(metric) else (old, new)
    return larger_is_good / smaller_is_good if smaller_is_good else None


def figure(value: float) -> str:
    """A measurement with no more digits than it deserves."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
