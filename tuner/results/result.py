"""A study's answer: what result.json holds and the Python API returns."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from tuner.comparison.changes import Change
from tuner.core import errors
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.decision import Gain, Verdict
from tuner.core.failure import Failure
from tuner.core.flag_table import FlagTable
from tuner.core.goal import Goal
from tuner.core.launch import Launch, LaunchRole, Outcome, OutputSample, Soak, State, Stop, Stress
from tuner.core.metrics import figure
from tuner.core.point import Load, Point
from tuner.core.quality_sample import QualitySample
from tuner.core.record import Record
from tuner.core.skipped import Skipped
from tuner.core.traffic import TrafficSummary
from tuner.engines.defaults import Defaults
from tuner.engines.registry import ENGINES
from tuner.quality.gate import Gate, Score
from tuner.results.notice import Notice
from tuner.results.sections import DeviceUsed, EngineUsed, SpecUsed, WorkloadUsed
from tuner.results.table import table_of

if TYPE_CHECKING:
    import pandas

FORMAT = 2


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

    @property
    def config(self) -> Config:
        return Config(flags=self.flags, env=self.env)

    def with_interval(self, metric: str) -> str:
        ends = " to ".join(map(figure, self.intervals.get(metric, ())))
        return figure(self.metrics[metric]) + (f" ({ends})" if ends else "")


class Bottleneck(Record):
    kind: Literal["batch_limit", "kv_cache", "prefix_cache", "prefill", "api_server", "compute"]
    notice: Notice | None = None
    # The notice in words.
    evidence: str = ""
    remedy: str = ""


class TrialSummary(LaunchRole):
    contest: str | None = None  # the id of the confirmation that it is part of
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

    @property
    def config(self) -> Config:
        return Config(flags=self.flags, env=self.env)

    def as_launch(self) -> Launch:
        return Launch(
            number=self.number,
            purpose=self.purpose,
            confirms=self.confirms,
            comparison=self.contest,
            config=self.config,
            started_at=self.started_at or 0,
            outcome=Outcome(**{name: getattr(self, name) for name in OUTCOME_FIELDS}),
        )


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
    device: DeviceUsed = DeviceUsed.model_validate({})
    engine: EngineUsed = EngineUsed.model_validate({})
    defaults: Defaults = Defaults()  # the engine's, which a retune compares with the next one's
    workload: WorkloadUsed = WorkloadUsed.model_validate({})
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
    notices: list[Notice] = []
    warnings: list[str] = []  # the notices in words
    trials: list[TrialSummary] = []
    confirmations: list[TrialSummary] = []
    skipped: list[Skipped] = []  # the first config for each reason
    untried: dict[str, list[Any]] = {}  # by searched setting, the values that no trial had
    quality_gate: Gate | None = None
    quality_sample: QualitySample | None = None  # the best config's
    accepted: Accepted = Accepted()  # what a retune counts losses from
    output_sample: OutputSample | None = None
    spec: SpecUsed = SpecUsed.model_validate({})
    concealed: dict[str, str] = {}  # a hash of each measured setting that stands behind a reference
    variables_from_files: list[str] = []  # those of the spec that its env_file gave
    tuner_version: str = ""
    # These describe this machine and this moment, so result.json leaves them out.
    folder: str | None = Field(default=None, exclude=True)
    out: str = Field(default=".", exclude=True)
    running: bool = Field(default=False, exclude=True)
    trial_limit: int | None = Field(default=None, exclude=True)
    copies: list[str] = Field(default=[], exclude=True)  # the folders that keep the results it replaced

    def as_json(self) -> str:
        """The text of a result.json, in today's format whichever it was read from."""
        return self.model_copy(update={"format": FORMAT}).model_dump_json(indent=1) + "\n"

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each operating point, and for each launch that measured none."""
        return table_of(self)

    def with_stop(self, stop: Stop | None, *, has_other_configs: bool = True) -> "Result":
        """The baseline is known to be the best only once the search has ended, and has measured others."""
        reason = stop.reason if stop else "interrupted"
        has_measured_others = any(trial.points and not trial.is_baseline for trial in self.trials)
        has_others_left = has_other_configs and reason not in ("exhausted", "converged")
        is_unfinished = reason in ("interrupted", "faults") or (has_others_left and not has_measured_others)
        verdict = "unfinished" if self.verdict == "keep_baseline" and is_unfinished else self.verdict
        return self.model_copy(update={"stop": stop, "verdict": verdict})

    @property
    def goal(self) -> Goal:
        return Goal.model_validate({"slo": self.slo, "objectives": self.objectives, "prefer": self.prefer})

    @property
    def flags(self) -> FlagTable:
        """The records of its engine's flags."""
        return ENGINES[self.engine.kind].flags

    @property
    def baseline_config(self) -> Config:
        return next((trial.config for trial in self.trials if trial.is_baseline), Config())

    @property
    def launches(self) -> list[TrialSummary]:
        """Its trials and their relaunches, in order."""
        return sorted([*self.trials, *self.confirmations], key=lambda each: each.number)

    @property
    def telling_launches(self) -> list[Launch]:
        """The trials and confirmations that ended, and whose ending says something of their config."""
        ended = (each for each in self.launches if each.state in ("complete", "pruned"))
        return [each.as_launch() for each in ended if each.is_trial or each.is_confirmation]

    def soaks_of(self, point: OperatingPoint) -> list[Soak]:
        return [each.soak for each in self.confirmations if each.confirms == point.trial and each.soak]

    def slows_down(self, point: OperatingPoint) -> bool:
        """Once may have been the machine."""
        return sum(bool(soak.slowdown) for soak in self.soaks_of(point)) > 1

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
