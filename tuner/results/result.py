"""A study's answer: what result.json holds and the Python API returns."""

from typing import Any, Literal

from pydantic import Field

from tuner import errors
from tuner.records import Config, Failure, Point, Purpose, Record, State, Stop

FORMAT = 1
Verdict = Literal["improved", "unconfirmed", "keep_baseline", "rescued", "nothing_works"]


class OperatingPoint(Record):
    trial: int
    flags: dict[str, Any]
    env: dict[str, str]
    concurrency: int
    devices: int
    metrics: dict[str, float]
    requests: int
    broken_limits: list[str] = []


class Gain(Record):
    """`ratio` is above 1 where the best point is better, whichever way the metric runs."""

    metric: str
    ratio: float | None


class TrialSummary(Record):
    number: int
    purpose: Purpose
    state: State
    flags: dict[str, Any]
    env: dict[str, str]
    failure: Failure | None = None
    points: list[Point] = []
    phase: str = ""
    log: str = ""
    startup_s: float | None = None
    load_s: float | None = None
    seconds: float | None = None


class Result(Record):
    format: int = FORMAT
    verdict: Verdict
    name: str
    model: str
    revision: str | None = None
    fingerprint: str | None = None
    device: dict[str, Any] = {}
    engine: dict[str, Any] = {}
    workload: dict[str, Any] = {}
    slo: dict[str, float] = {}
    objectives: list[str] = []
    prefer: str = ""
    best: OperatingPoint | None = None
    baseline: OperatingPoint | None = None
    gain: Gain | None = None
    best_lossless: OperatingPoint | None = None
    nearest_miss: OperatingPoint | None = None
    front: list[OperatingPoint] = []
    serving: Config = Config()
    stop: Stop | None = None
    reproduce: str | None = None
    warnings: list[str] = []
    trials: list[TrialSummary] = []
    spec: dict[str, Any] = {}
    tuner_version: str = ""
    # These describe this machine and this moment, so result.json leaves them out.
    folder: str | None = Field(default=None, exclude=True)
    running: bool = Field(default=False, exclude=True)
    trial_limit: int | None = Field(default=None, exclude=True)

    @property
    def exit_status(self) -> int:
        reason = self.stop.reason if self.stop else None
        if reason == "interrupted":
            return errors.INTERRUPTED
        if reason == "faults":
            return errors.NO_VERDICT
        if self.best:
            return errors.DONE
        judged = reason == "hopeless" or any(trial.state in ("complete", "pruned") for trial in self.trials)
        return errors.NOTHING_WORKS if judged else errors.NO_VERDICT
