"""What the user wants of an operating point."""

from collections.abc import Mapping

from tuner.core.metrics import ADDED_UP_OVER_REPLICAS, Preference, cost, is_rate
from tuner.core.record import Record

# A level that drops requests is no way to run a server, whether or not the SLO says so.
DEFAULT_LIMITS = {"error_rate": 0.01}
BALANCE = "balance"  # the geometric mean of the objectives


class Goal(Record):
    slo: dict[str, float]
    objectives: list[str]
    prefer: Preference

    @property
    def needs_context(self) -> bool:
        return "context" in (*self.objectives, *self.slo, self.prefer)

    @property
    def needs_goodput(self) -> bool:
        return "goodput" in (*self.objectives, *self.slo)

    @property
    def of_a_fleet(self) -> "Goal":
        """What each replica must meet, where more of them make up the rate."""
        slo = {name: limit for name, limit in self.slo.items() if name not in ADDED_UP_OVER_REPLICAS}
        return self.model_copy(update={"slo": slo})

    @property
    def leading_metric(self) -> str:
        """The metric that `prefer` ranks by."""
        if self.prefer == "latency":
            return next((name for name in self.objectives if name.endswith("_ms")), "e2e_p95_ms")
        if self.prefer == "throughput":
            other = "context" if "context" in self.objectives else "throughput"
            return next(filter(is_rate, self.objectives), other)
        return "context" if self.prefer == "context" else self.objectives[0]

    @property
    def gain_metric(self) -> str:
        return BALANCE if self.prefer == "balanced" and len(self.objectives) > 1 else self.leading_metric


def broken_limits(metrics: Mapping[str, float], slo: Mapping[str, float]) -> dict[str, float]:
    """Each limit that is broken, and by what share of itself."""
    broken = {"queue_growth": metrics["queue_growth"]} if metrics.get("queue_growth") else {}
    for name, limit in {**DEFAULT_LIMITS, **slo}.items():
        excess = cost(name, metrics[name]) - cost(name, limit) if name in metrics else limit
        if excess > 0:
            broken[name] = excess / (limit or 1)
    return broken


def slo_violation(metrics: Mapping[str, float], slo: Mapping[str, float]) -> float:
    return sum(broken_limits(metrics, slo).values())
