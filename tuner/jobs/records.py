"""The records of the service: what the queue stores, and the API answers."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from tuner.core.errors import TunerError
from tuner.core.launch import State
from tuner.core.record import Record

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
# A fault, an interruption and the window's end leave a job to be resumed.
EndedBy = Literal["finished", "fault", "interrupted", "window"]
RefusalKind = Literal["not_found", "removed", "conflict", "is_needed", "queue_full", "too_large", "disk_full"]
FileRole = Literal["prompts", "trace", "questions"]
ID_LENGTH = 12
UNFINISHED = "unfinished"  # the verdict of a search that was cut short before it found a gain
ENDED: tuple[JobState, ...] = ("done", "failed", "cancelled")


class Refused(TunerError):
    """A sound request that the service can't meet as things are."""

    def __init__(self, kind: RefusalKind, cause: str, advice: str = "") -> None:
        super().__init__(cause, advice)
        self.kind = kind


class RetuneOptions(Record):
    check: bool = False
    stored: bool = False
    accept: bool = False
    keep_device: bool = False
    threshold: float = 0.05
    trials: int | None = None
    time: float | None = None
    assignments: list[str] = []  # as `--set` takes them


class SentFile(Record):
    name: str  # a relative path
    size: int
    digest: str


class Upload(SentFile):
    id: str = Field(description="Give it to one job, within a day.")


class Submission(Record):
    kind: Literal["tune", "retune"]
    name: str
    models: list[str]
    engine: str
    content: dict[str, Any]  # the spec, or the result.json
    retune: RetuneOptions | None = None
    files: dict[FileRole, SentFile] = {}


class Checked(Record):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})  # as it was released

    problems: list[dict[str, Any]] = Field(default=[], description="Each has a `line` and a `message`.")
    launches: list[str] = Field(default=[], description="The servers that it starts, if it is no spec.")
    spec: str | None = Field(default=None, description="Made of the one that was picked, or of the first.")
    container: str | None = Field(default=None, description="That one's name in the file.")


class ChangedFile(Record):
    text: str
    is_changed: bool
    notes: list[str] = Field(description="What is left to check.")


class Merit(Record):
    """How good a result is in one metric."""

    metric: str
    value: float = Field(description="A logarithm that is higher for the better result.")
    margin: float = Field(description="How far noise may have moved it.")


class StudySummary(Record):
    model: str
    device: dict[str, Any]
    folder: str | None = Field(description="Where its files are, among the job's.")
    verdict: str
    running: bool
    exit_status: int
    trials: int = Field(description="Those that have finished.")
    trial_limit: int | None
    standing: str = Field(description="Whether it is running or why it stopped, in a sentence.")
    best: str | None = Field(description="The best point's figures, in words.")
    gain: str | None
    changes: str | None = Field(default=None, description="How the best config differs from the baseline.")
    workload: str = ""
    goal: str = Field(default="", description="What is preferred, and the SLO.")
    workload_digest: str = Field(default="", description="Equal for studies that answer the same needs.")
    engine_version: str = ""
    best_digest: str = Field(default="", description="Of its best config, for those needs.")
    baseline_digest: str = ""
    merits: list[Merit] = Field(default=[], description="Of its best point, the preferred metric first.")

    @property
    def has_config(self) -> bool:
        """It ended with a config that may be deployed."""
        return bool(self.best) and not self.exit_status


class Answer(Record):
    """A study's result, in words."""

    headline: str
    meaning: str
    command: str | None = Field(description="It serves the best config.")
    why: list[str] = Field(description="Each change, with what it is worth.")
    limit: str | None
    warnings: list[str]
    ticket: str = Field(default="", description="Opens /view/report?of=TICKET for up to 2 h, with no token.")


class RetuneVerdict(Record):
    job: str
    engine: str
    ended_at: float
    verdict: str
    message: str


class Entry(Record):
    job: str
    study: int = Field(description="Its place among the job's.")
    name: str
    engine: str
    ended_at: float
    summary: StudySummary
    retunes: list[RetuneVerdict] = Field(default=[], description="Of its config, the latest on each engine.")
    ticket: str = ""


class Best(Record):
    current: Entry
    history: list[Entry] = Field(description="The others for the same needs, the latest first.")


class Removed(Record):
    removed: list[str]
    kept: list[str] = Field(description="Old enough, but each holds a current best.")


class LaunchLine(Record):
    number: int
    name: str
    state: State
    is_cut_short: bool = False  # by a stop, which says nothing of its config
    changes: str
    reason: str
    outcome: str
    log: str


class Dot(Record):
    """An operating point, on the study's two axes."""

    trial: int
    load: str
    x: float
    y: float
    role: Literal["best", "front", "baseline", "other"]


class StudyProgress(StudySummary):
    changes: str | None
    axes: tuple[str, str]
    slo: dict[str, float]
    points: list[Dot]
    launches: list[LaunchLine]


class JobProgress(Record):
    format: int = 1
    activity: str = ""
    studies: list[StudyProgress] = []

    @property
    def summaries(self) -> list[StudySummary]:
        return [StudySummary(**dict(study)) for study in self.studies]

    @property
    def finished_launches(self) -> int:
        return sum(each.state in ("complete", "pruned") for study in self.studies for each in study.launches)


class Job(Record):
    id: str
    kind: Literal["tune", "retune"]
    name: str
    models: list[str]
    engine: str
    state: JobState = "queued"
    message: str = Field(default="", description="What it is doing or waiting for, or why it ended.")
    exit_status: int | None = Field(default=None, description="As `tuner run` or `tuner retune` would exit.")
    verdict: str | None = Field(default=None, description="Of a retune's check, or of the worst study.")
    cancelling: bool = False
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    worked_s: float = 0.0
    attempts: int = 0
    setbacks: int = Field(default=0, description="Retries after a fault, since a launch last finished.")
    not_before: float = 0.0
    studies: list[StudySummary] = []
    retuned_digest: str = Field(default="", description="Of a retune, the `best_digest` that it checks.")

    @property
    def headline(self) -> str:
        state = "has failed" if self.state == "failed" else f"is {self.state}"
        if self.message and self.state != "cancelled":
            return f"job {self.id} ({self.name}) {state}: {self.message}"
        return f"job {self.id} ({self.name}) {state}"


class Ending(Record):
    """How one attempt at a job ended."""

    why: EndedBy
    exit_status: int
    message: str
    verdict: str | None = None
