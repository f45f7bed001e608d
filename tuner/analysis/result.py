"""A study's answer: what result.json holds and the Python API returns."""

from typing import Any, Literal

from pydantic import Field

from tuner.core import errors
from tuner.core.accepted import Accepted
from tuner.core.metrics import figure
from tuner.core.quality import Gate, QualitySample, Score
from tuner.core.record import Record
from tuner.core.records import (
    Config,
    Failure,
    Load,
    Outcome,
    OutputSample,
    Point,
    Purpose,
    Soak,
    State,
    Stop,
    Stress,
)
from tuner.core.traffic import TrafficSummary

FORMAT = 2
Verdict = Literal["improved", "unconfirmed", "keep_baseline", "unfinished", "rescued", "nothing_works"]
# Without a change that is `needed`, the config fails or holds the SLO at no load.
Finding = Literal["gain", "none", "loss", "needed", "unknown"]


class OperatingPoint(Load):
    trial: int
    flags: dict[str, Any]
    env: dict[str, str]
    devices: int
    metrics: dict[str, float]
    requests: int
    # A confirmed point's metrics are means over `launches`, and each has a 95% interval.
    confirmed: bool = False
    launches: int = 1
    intervals: dict[str, tuple[float, float]] = {}
    broken_limits: list[str] = []

    def with_interval(self, metric: str) -> str:
        ends = " to ".join(map(figure, self.intervals.get(metric, ())))
        return figure(self.metrics[metric]) + (f" ({ends})" if ends else "")


class Gain(Record):
    """`ratio` is above 1 where the best point is better, whichever way the metric runs."""

    metric: str
    ratio: float
    interval: tuple[float, float] | None = None
    launches: int = 1  # of each side

    def __str__(self) -> str:
        if not self.interval:
            return f"{self.ratio:.2f}x on {self.metric}"
        low, high = self.interval
        return f"{self.ratio:.2f}x on {self.metric} ({low:.2f} to {high:.2f}, {self.launches} launches each)"


class Change(Record):
    """One setting in which best differs from the baseline. None is the engine's default."""

    name: str
    old: Any = Field(alias="from")
    new: Any = Field(alias="to")
    ratio: float | None = None  # with it against without it, on the gain's metric
    finding: Finding = "unknown"
    measured: float | None = None  # even where noise may explain it
    interval: tuple[float, float] | None = None
    trials: tuple[int, int] | None = None  # with it, and without it
    on_best: bool = True  # whether both of those have all of best's other changes


class Bottleneck(Record):
    kind: Literal["batch_limit", "kv_cache", "prefix_cache", "prefill", "api_server", "compute"]
    evidence: str
    remedy: str


class TrialSummary(Record):
    number: int
    purpose: Purpose
    confirms: int | None = None
    contest: str | None = None
    reason: str = ""
    state: State
    flags: dict[str, Any]
    env: dict[str, str]
    lossy: bool = False
    # Against the baseline's. None where it computes as that does, and empty where it was not compared.
    quality: list[Score] | None = None
    awaits_score: bool = False  # and can't be exported until then
    takes_away: list[str] = []  # from clients, beside the user's own config
    in_space: bool = True  # of today's spec
    failure: Failure | None = None
    points: list[Point] = []
    stopped_early: bool = False
    kv_cache_tokens: int | None = None
    effective: dict[str, Any] = {}
    preemptions: int | None = None
    stress: Stress | None = None
    soak: Soak | None = None
    phase: str = ""
    log: str = ""
    rank_logs: list[str] = []
    started_at: float | None = None
    startup_s: float | None = None
    load_s: float | None = None
    seconds: float | None = None


OUTCOME_FIELDS = Outcome.model_fields.keys() & TrialSummary.model_fields.keys()


class Weights(Record):
    """A checkpoint that the study served."""

    source: str
    revision: str
    argument: str  # what the engine is given for it


class DeviceTime(Record):
    """Where it went, in seconds times the devices that each launch held."""

    total_s: float
    startup_s: float  # of the trials, those that failed too
    load_s: float  # of the trials, with their checks of output and quality
    confirmation_s: float  # of all the relaunches
    idle_s: float  # held with no engine at work, as while one stops, and all of a launch that was lost


class Origin(Record):
    """The result whose best config is this one's baseline."""

    fingerprint: str | None
    engine_version: str
    check: str | None = None  # its verdict on that config
    accept: bool = False  # the user takes the new figures, whatever they are


class Result(Record):
    format: int = FORMAT
    verdict: Verdict
    shortfall: str | None = None  # says so where the best point is below a rate that was asked for
    name: str
    model: str
    revision: str | None = None
    fingerprint: str | None = None
    retuned_from: Origin | None = None
    checkpoints: dict[str, Weights] = {}
    device: dict[str, Any] = {}
    engine: dict[str, Any] = {}
    workload: dict[str, Any] = {}
    prompts_digest: str | None = None
    traffic: TrafficSummary | None = None
    slo: dict[str, float] = {}
    objectives: list[str] = []
    prefer: str = ""
    best: OperatingPoint | None = None
    baseline: OperatingPoint | None = None
    gain: Gain | None = None
    changes: list[Change] = []  # largest first
    bottlenecks: dict[str, Bottleneck] = {}  # of `baseline`, `best` and `nearest_miss`
    best_lossless: OperatingPoint | None = None
    nearest_miss: OperatingPoint | None = None
    front: list[OperatingPoint] = []
    serving: Config = Config()
    stop: Stop | None = None
    device_time: DeviceTime | None = None
    reproduce: str | None = None
    warnings: list[str] = []
    trials: list[TrialSummary] = []
    confirmations: list[TrialSummary] = []
    quality_gate: Gate | None = None
    quality_sample: QualitySample | None = None  # the best config's
    accepted: Accepted = Accepted()  # what a retune counts losses from
    output_sample: OutputSample | None = None
    spec: dict[str, Any] = {}
    concealed: dict[str, str] = {}  # a hash of each measured setting that stands behind a reference
    variables_from_files: list[str] = []  # those of the spec that its env_file gave
    tuner_version: str = ""
    # These describe this machine and this moment, so result.json leaves them out.
    folder: str | None = Field(default=None, exclude=True)
    out: str = Field(default=".", exclude=True)
    running: bool = Field(default=False, exclude=True)
    trial_limit: int | None = Field(default=None, exclude=True)
    notices: list[str] = Field(default=[], exclude=True)  # where the results that it replaced are kept

    def as_json(self) -> str:
        """The text of a result.json, in today's format whichever it was read from."""
        return self.model_copy(update={"format": FORMAT}).model_dump_json(indent=1) + "\n"

    @property
    def best_trial(self) -> TrialSummary | None:
        return next((each for each in self.trials if self.best and each.number == self.best.trial), None)

    @property
    def keeps_the_baseline(self) -> bool:
        return self.verdict in ("keep_baseline", "unfinished")

    @property
    def awaits_acceptance(self) -> bool:
        """It is of a retune in which the committed config did not pass the check, or failed in the search."""
        origin = self.retuned_from
        if origin is None or origin.check is None or origin.accept:
            return False
        return origin.check not in ("unchanged", "faster") or self.verdict == "rescued"

    @property
    def exit_status(self) -> int:
        reason = self.stop.reason if self.stop else None
        if reason == "interrupted":
            return errors.INTERRUPTED
        if reason == "faults" or self.verdict == "unfinished":
            return errors.NO_VERDICT
        if self.best:
            return errors.DONE
        judged = reason == "hopeless" or any(trial.state in ("complete", "pruned") for trial in self.trials)
        return errors.NOTHING_WORKS if judged else errors.NO_VERDICT
