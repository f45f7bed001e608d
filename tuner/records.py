"""The plain records that pass between the search, the workers and storage."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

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
    "unknown",
]
MEMORY_KINDS: frozenset[FailureKind] = frozenset(
    {"out_of_memory", "kv_cache_too_small", "device_busy", "host_out_of_memory"}
)
State = Literal["running", "complete", "pruned", "fail"]
Purpose = Literal["baseline", "search", "retry"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Config(Record):
    """What one launch is given. A secret stands in it as `${NAME}`."""

    flags: dict[str, Any] = {}
    env: dict[str, str] = {}


class Point(Record):
    """What one load level measured."""

    concurrency: int
    metrics: dict[str, float]
    requests: int = 0
    seconds: float = 0.0


class Failure(Record):
    kind: FailureKind
    cause: str
    advice: str = ""
    flags_can_help: bool = True
    # Not the config's doing: it is retried, and teaches the search nothing.
    fault: bool = False


class Outcome(Record):
    """How a launch ended. Points measured before a failure are kept, but never reach the front."""

    points: list[Point] = []
    failure: Failure | None = None
    devices: list[int] = []
    served_version: str | None = None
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
    log: str = ""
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
        return self.state != "fail"

    @property
    def curve(self) -> list[Point]:
        return self.outcome.points if self.outcome and self.state == "complete" else []

    def abandoned(self) -> "Launch":
        """How it stands once its run is known to be gone."""
        lost = {"outcome": fault("unknown", "the tuner was killed during this trial"), "phase": ""}
        return self if self.outcome else self.model_copy(update=lost)


class Stop(Record):
    """Why a study's latest run ended."""

    reason: Literal["trials", "time", "exhausted", "hopeless", "faults", "interrupted"]
    message: str
    trial: int | None = None  # the one that shows why
