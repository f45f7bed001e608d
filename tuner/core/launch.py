"""A launch, and how it ended."""

from typing import Any, Literal

from pydantic import Field

from tuner.core.config import Config
from tuner.core.failure import Failure, FailureKind
from tuner.core.point import Point
from tuner.core.quality_sample import QualitySample
from tuner.core.record import Record

State = Literal["running", "complete", "pruned", "fail"]
Purpose = Literal["baseline", "search", "retry", "try", "explanation", "confirmation", "quality"]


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
    placed_on: str | None = Field(default=None, exclude=True)  # by a scheduler. It is stored as its `node`.
    served_version: str | None = None
    effective: dict[str, Any] = {}  # what the engine says that it runs with
    revision: str | None = None  # of the checkpoint that was served
    startup_s: float | None = None
    load_s: float | None = None


def fault(kind: FailureKind, cause: str) -> Outcome:
    return Outcome(failure=Failure(kind=kind, cause=cause, fault=True))


class LaunchRole(Record):
    """Why a config was launched. Outside the experiment that asked for it, ask these and not `purpose`."""

    number: int
    purpose: Purpose
    confirms: int | None = None  # the trial that it measures or scores again

    @property
    def is_trial(self) -> bool:
        return self.purpose not in ("confirmation", "quality") and self.confirms is None

    @property
    def is_baseline(self) -> bool:
        """The baseline's own trial."""
        return self.purpose == "baseline"

    @property
    def is_users_try(self) -> bool:
        return self.purpose == "try"

    @property
    def is_confirmation(self) -> bool:
        return self.purpose == "confirmation"

    @property
    def is_explanation(self) -> bool:
        """It shows what a change is worth, as a new trial or by repeating one."""
        return self.purpose == "explanation"

    @property
    def is_only_scored(self) -> bool:
        """It answers the quality gate, and takes no load."""
        return self.purpose == "quality"

    @property
    def was_chosen(self) -> bool:
        """Its config was one of several that might have come next, so it has a reason worth telling."""
        return self.purpose in ("search", "try", "explanation")


class Launch(LaunchRole):
    """One row of a study's record."""

    config: Config
    started_at: float
    comparison: str | None = None  # the id of the one that it is part of
    # The trial that has all of its changes and more, and that it is held against.
    simplifies: int | None = None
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
