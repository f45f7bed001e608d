"""What a retune found: what retune.json holds and the Python API returns."""

from typing import Literal, NamedTuple

from pydantic import Field, computed_field

from tuner.core import errors
from tuner.core.decision import Gain
from tuner.core.failure import Failure
from tuner.core.launch import State
from tuner.core.record import Record
from tuner.engines.defaults import DefaultsSource
from tuner.quality.gate import Score
from tuner.results.notice import Notice
from tuner.results.result import Result

FORMAT = 2
RetuneVerdict = Literal["unchanged", "faster", "regressed", "broken", "inconclusive"]
# The config as it was committed, on the new engine; carried over to it; on the old one; under a new spec.
SideName = Literal["verbatim", "new", "old", "new_spec"]


class CheckFinding(NamedTuple):
    verdict: RetuneVerdict
    reasons: list[Notice]


class ChangeSince(Record):
    """Something that is not as it was in the result, in words."""

    what: str
    old: str
    new: str


class DefaultsSince(Record):
    """Those of the engine's defaults that are not as they were."""

    source: DefaultsSource = "none"
    changes: list[ChangeSince] = []


class CheckLaunch(Record):
    side: SideName
    state: State
    capacity: float | None = None
    failure: Failure | None = None
    log: str = ""
    seconds: float = 0.0


class UnderNewSpec(Record):
    """The committed config's figures under a newer workload or SLO, as means over `launches`."""

    load: str
    metrics: dict[str, float]
    broken_limits: list[str]
    holds: bool  # no limit is broken by more than the threshold
    holds_at: str | None  # the highest such load of those measured
    launches: int


class RetuneSearch(Record):
    message: str
    exit_status: int
    verdict: str = "nothing_works"
    trials: int = 0
    exported: bool = False
    awaits_acceptance: bool = False  # it has a config, which only --accept exports
    best_yaml_changed: bool = False
    folder: str | None = None
    changes: list[ChangeSince] = []  # from the committed config to the search's best
    gain: Gain | None = None  # over the carried config
    against_stored: Gain | None = None  # the best now over the committed one's figure, on the same workload


class Retuning(Record):
    format: int = FORMAT
    verdict: RetuneVerdict
    reason: str
    name: str
    model: str
    device: str
    changes: list[ChangeSince] = []
    defaults: DefaultsSince = DefaultsSince()
    translations: list[str] = []
    basis: Literal["alternating", "stored"]
    threshold: float
    loads: list[str]
    new_spec: UnderNewSpec | None = None
    comparison: Gain | None = None  # under the old spec
    capacity_ratio: float | None = None  # over the last accepted figures
    quality: list[Score] = []  # against the accepted score, or else the old engine's
    accepted: bool = False  # the new figures were made the reference
    launches: list[CheckLaunch] = []
    notes: list[str] = []
    search: RetuneSearch | None = None
    interrupted: bool = False
    out_of_time: bool = False  # before the check had ended, or the search begun
    result: Result | None = Field(default=None, exclude=True)  # the search's
    folder: str | None = Field(default=None, exclude=True)  # of the summaries
    out: str = Field(default=".", exclude=True)  # which the launches' logs are relative to

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return errors.INTERRUPTED
        if self.accepted and self.search:
            return self.search.exit_status
        if self.verdict in ("regressed", "broken"):
            return errors.REGRESSION
        if self.verdict == "inconclusive" or self.out_of_time:
            return errors.NO_VERDICT
        if self.search and self.search.awaits_acceptance:
            return errors.REGRESSION
        return self.search.exit_status if self.search else errors.DONE
