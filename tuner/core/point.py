"""A load level, and the operating point that is measured at it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from tuner.core.metrics import is_rate
from tuner.core.record import Record

MAX_CONCURRENCY = 4096
_BY_CHANCE = 2.5  # standard deviations
StretchName = Literal["whole", "typical", "peak"]


class Load(Record):
    """Users who each wait for their answer, requests at a rate, a batch of `concurrency`, or a trace."""

    concurrency: int | None = None
    request_rate: float | None = None
    is_batch: bool = False
    speed: float | None = None  # of a trace, as a multiple of how it was recorded

    @property
    def amount(self) -> float:
        return self.concurrency or self.request_rate or self.speed or 0

    @property
    def is_open_loop(self) -> bool:
        """Requests arrive whether or not the server keeps up."""
        return bool(self.request_rate or self.speed)

    @property
    def load(self) -> "Load":
        return Load(**{name: getattr(self, name) for name in Load.model_fields})

    def __str__(self) -> str:
        if self.request_rate:
            return f"{self.request_rate:g} requests/s"
        if self.speed:
            return f"{self.speed:g}x speed"
        if self.is_batch:
            return f"a batch of {self.concurrency}"
        return f"{self.concurrency} users" if self.amount > 1 else f"{self.concurrency} user"

    @model_serializer(mode="wrap")
    def _one_kind_of_load(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value or key not in Load.model_fields}


class Point(Load):
    """What one load level measured."""

    metrics: dict[str, float]
    devices: int = 1
    requests: int = 0
    prompt_tokens: int | None = None  # the mean, as the server counted them
    seconds: float = 0.0
    caveats: dict[str, str] = {}
    beyond_knee: bool = False
    client_lag_ms: float = 0.0
    client_processes: int = 1
    preemptions: int | None = None
    prefix_hit_rate: float | None = None
    acceptance_rate: float | None = None  # of the tokens that were drafted
    # The highest readings of the engine's gauges, over all its replicas.
    most_running: int | None = None
    most_waiting: int | None = None
    cache_usage: float | None = None
    stretch: StretchName | None = None  # of a trace
    goodput_limits: dict[str, float] = {}  # that each request was held against

    @property
    def as_offered(self) -> dict[str, float]:
        """Its metrics without the luck of the arrivals: a rate that it kept up with was served in full."""
        metrics = self.metrics
        if not (self.request_rate and metrics.get("requests_per_s")) or metrics.get("queue_growth"):
            return metrics
        scale = self.request_rate * (1 - metrics.get("error_rate", 0)) / metrics["requests_per_s"]
        return {name: float(f"{v * scale:.6g}") if is_rate(name) else v for name, v in metrics.items()}

    def under(self, limits: Mapping[str, float]) -> "Point":
        """Without its goodput, if that was counted against other limits."""
        if limits == self.goodput_limits or "goodput" not in self.metrics:
            return self
        return self.model_copy(update={"metrics": {n: v for n, v in self.metrics.items() if n != "goodput"}})

    def pooled_with(self, points: Sequence["Point"]) -> "Point":
        """With the error rate of `points`, which include it, where its own requests are too few to show less.

        Errors that only a heavier load brings are not held against a lighter one.
        """
        rate = self.metrics.get("error_rate", 0)
        pool = sorted((p for p in points if not p.metrics.get("queue_growth")), key=lambda p: p.amount)
        while failing := [p for p in pool if p.metrics.get("error_rate")]:
            sent = sum(p.requests for p in pool)
            pooled = sum(p.metrics["error_rate"] * p.requests for p in failing) / max(1, sent)
            if pooled <= rate:
                break
            light = [p for p in pool if p.amount <= self.amount or p.amount < failing[0].amount]
            share = sum(p.requests for p in light) / max(1, sent)
            spared = sum((pooled - p.metrics.get("error_rate", 0)) * p.requests for p in light)
            if share == 1 or spared <= _BY_CHANCE * math.sqrt(pooled * sent * share * (1 - share)):
                seen = f"At {failing[-1].load}, {failing[-1].caveats.get('errors', 'some did')}"
                caveats = self.caveats | {"errors": f"{pooled:.1%} of {sent} requests failed in all. {seen}"}
                metrics = self.metrics | {"error_rate": float(f"{pooled:.6g}")}
                return self.model_copy(update={"metrics": metrics, "caveats": caveats})
            pool.pop()
        return self
