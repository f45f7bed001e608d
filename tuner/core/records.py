"""The plain records that pass between the search, the workers and storage."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from tuner.core.metrics import is_rate
from tuner.core.quality import QualitySample
from tuner.core.record import Record

FailureKind = Literal[
    "out_of_memory",
    "kv_cache_too_small",
    "device_busy",
    "host_out_of_memory",
    "invalid_flags",
    "unsupported",
    "environment",
    "model_unavailable",
    "communication",
    "engine_crash",
    "timeout",
    "bad_output",
    "low_quality",
    "truncated",
    "unknown",
]
MEMORY_KINDS: frozenset[FailureKind] = frozenset(
    {"out_of_memory", "kv_cache_too_small", "device_busy", "host_out_of_memory"}
)
# A launch that failed in one of these ways may just have been unlucky.
TRANSIENT_KINDS: frozenset[FailureKind] = frozenset(
    {"device_busy", "host_out_of_memory", "communication", "engine_crash", "timeout", "unknown"}
)
MAX_CONCURRENCY = 4096

_BY_CHANCE = 2.5  # standard deviations
State = Literal["running", "complete", "pruned", "fail"]
Purpose = Literal["baseline", "search", "retry", "try", "explanation", "confirmation", "quality"]
StretchName = Literal["whole", "typical", "peak"]


class Config(Record):
    """What one launch is given. A secret stands in it as `${NAME}`."""

    flags: dict[str, Any] = {}
    env: dict[str, str] = {}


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
        return f"{self.concurrency} user{'s' * (self.amount > 1)}"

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


class Answer(Record):
    """A greedy answer to one of the output check's prompts, with the likeliest tokens at each step."""

    probe: str
    text: str
    tokens: list[str] = []
    likely: list[list[str]] = []
    values: list[float] = []  # in place of text: the start of an embedding, or a reranker's scores


class OutputSample(Record):
    """What one config answered to the output check."""

    prompt_tokens: int  # of the long prompts
    answers: list[Answer]


class Stress(Record):
    """How a finalist bore many of its longest prompts at once."""

    users: int
    input_tokens: int
    answered: int
    failed: int
    error: str | None = None  # one of those that failed
    seconds: float


class Soak(Record):
    """How a config lasted under its preferred load."""

    seconds: float
    asked_s: float = 0  # by the spec
    is_compared: bool = True  # false where one batch or replay took all of it
    # The latency at the end over that at the start, where it rose by more than noise does.
    slowdown: float | None = None


class Failure(Record):
    kind: FailureKind
    cause: str
    advice: str = ""
    flags_can_help: bool = True
    bounds: dict[str, dict[str, int | float]] = {}  # a flag's `min` or `max`, as the error states it
    sizes: dict[str, float] = {}
    unknown_flags: list[str] = []  # that the engine refused
    observed: str = ""  # what happened, where `cause` goes on to quote a line that may have no bearing
    is_guess: bool = False  # its kind comes only from the error's wording or place
    # Not the config's doing: it is retried, and teaches the search nothing.
    fault: bool = False

    @property
    def signature(self) -> tuple[str, str]:
        """Equal for one cause, which is worded with other figures and ids from launch to launch."""
        return self.kind, re.sub(r"\w*\d\w*", "#", self.observed or self.cause)[:120]


class Outcome(Record):
    """How a launch ended. Points measured before a failure are kept, but never reach the front."""

    points: list[Point] = []
    probes: list[Point] = []  # a confirmation's load search
    failure: Failure | None = None
    stopped_early: bool = False
    answers: list[Answer] = []
    quality_sample: QualitySample | None = None
    stress: Stress | None = None
    soak: Soak | None = None
    kv_cache_tokens: int | None = None
    memory: dict[str, float] = {}  # `weights_gib` and `kv_gib` of a device, as the engine logs them
    devices: list[int] = []
    served_version: str | None = None
    effective: dict[str, Any] = {}  # what the engine says that it runs with
    revision: str | None = None  # of the checkpoint that was served
    startup_s: float | None = None
    load_s: float | None = None


def fault(kind: FailureKind, cause: str) -> Outcome:
    return Outcome(failure=Failure(kind=kind, cause=cause, fault=True))


class Launch(Record):
    """One row of a study's record."""

    number: int
    purpose: Purpose
    config: Config
    started_at: float
    confirms: int | None = None  # the trial that it measures or scores again
    contest: str | None = None
    simplifies: int | None = (
        None  # the trial that has all of its changes and more, and that it is held against
    )
    reason: str = ""  # why its config was chosen
    log: str = ""  # of the rank that failed first, or else the head's
    rank_logs: list[str] = []  # where it spans nodes
    node: str = ""
    phase: str = ""
    ended_at: float | None = None
    outcome: Outcome | None = None
    # Failed in an environment that the user has since had a chance to repair.
    set_aside: bool = False

    @property
    def failure(self) -> Failure | None:
        return self.outcome.failure if self.outcome else None

    @property
    def state(self) -> State:
        if self.outcome is None:
            return "running"
        if self.outcome.failure is None:
            return "complete"
        return "fail" if self.set_aside or self.outcome.failure.fault else "pruned"

    @property
    def counts(self) -> bool:
        """Whether it uses up its config and a trial of the budget."""
        return self.is_trial and self.state != "fail"

    @property
    def is_trial(self) -> bool:
        return self.purpose not in ("confirmation", "quality") and self.confirms is None

    @property
    def curve(self) -> list[Point]:
        points = self.outcome.points if self.outcome and self.state == "complete" else []
        has_errors = any(point.metrics.get("error_rate") for point in points)
        return [point.pooled_with(points) for point in points] if has_errors else points

    def abandoned(self) -> "Launch":
        """How it stands once its run is known to be gone."""
        lost = {"outcome": fault("unknown", "the tuner was killed during this trial"), "phase": ""}
        return self if self.outcome else self.model_copy(update=lost)


class Stop(Record):
    """Why a study's latest run ended."""

    reason: Literal["trials", "time", "exhausted", "converged", "hopeless", "faults", "interrupted"]
    message: str
    trial: int | None = None  # the one that shows why
    is_final: bool = False  # it was interrupted for good, as a cancelled job is
