"""What each change from the baseline is worth, by launches that differ in just that setting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import Field

from tuner.comparison.comparison import Comparison, Finding
from tuner.comparison.needless_changes import with_repeats, without_changes
from tuner.comparison.noise import Noise, combined, pooled_noise
from tuner.comparison.policies import EXPLANATION
from tuner.comparison.succession import launch_noise
from tuner.comparison.turns import EDGE_TOLERANCE
from tuner.core.config import Config, Difference
from tuner.core.decision import ConfirmationRecord, Gain
from tuner.core.failure import TRANSIENT_KINDS
from tuner.core.front import Candidate, candidates, preferred
from tuner.core.goal import BALANCE, Goal
from tuner.core.launch import Launch
from tuner.core.metrics import higher_is_better, is_rate
from tuner.core.point import Load
from tuner.core.record import Record
from tuner.storage.definition import StoredStudy, StudyDefinition

# Until some config has been launched twice.
_ASSUMED_NOISE = Noise(0.05, 2)
_EFFECTS: dict[Finding, "Effect"] = {"better": "gain", "worse": "loss", "same": "none", "unknown": "unknown"}
_NEARBY = math.log(1.2)
_MISS_BY_BAD_LUCK = 1.0  # one launch can be twice as slow as the next


# Without a change that is `needed`, the config fails or holds the SLO at no load.
Effect = Literal["gain", "none", "loss", "needed", "unknown"]


class Evidence(Record):
    """What a ratio is of: the geometric means of each side's launches, with the setting and without it."""

    metric: str  # or `load`, where a rate that was offered counts once it is held
    load: str
    figures: tuple[float, float]
    launches: tuple[int, int]


class Change(Record):
    """One setting in which best differs from the baseline. None is the engine's default."""

    name: str
    old: Any = Field(alias="from")
    new: Any = Field(alias="to")
    ratio: float | None = None  # with it against without it, on the gain's metric
    finding: Effect = "unknown"
    measured: float | None = None  # even where noise may explain it
    interval: tuple[float, float] | None = None
    trials: tuple[int, int] | None = None  # with it, and without it
    on_best: bool = True  # whether both of those have all of best's other changes
    evidence: Evidence | None = None  # None where the ratio is the confirmed gain, or of no one metric


class Pair(NamedTuple):
    """Two trials that differ in one setting, each with the scores of its launches at one load."""

    having: Launch
    lacking: Launch
    with_it: list[float]
    without_it: list[float]  # minus infinity for a launch that failed, or held the SLO at no load
    load: Load


def preferred_load(trial: Launch, goal: Goal) -> Load | None:
    """None unless it held the SLO there."""
    best = preferred(candidates([trial], goal), goal)
    return best.point.load if best and not best.violation(goal) else None


@dataclass
class Attribution:
    study: StudyDefinition
    launches: Sequence[Launch]
    confirmations: Sequence[ConfirmationRecord]
    config: Config
    metric: str

    @cached_property
    def settings(self) -> dict[str, Difference]:
        """The config's changes, by name."""
        return {change.name: change for change in self.study.changes_in(self.config)}

    def changes(self, gain: Gain | None) -> list[Change]:
        """Largest first. `gain` is of all together."""
        found = [self._change(name, gain) for name in self.settings]
        order = {"needed": 0, "gain": 1, "unknown": 2, "none": 3, "loss": 4}
        return sorted(found, key=lambda each: (order[each.finding], -(each.ratio or 0)))

    def pair(self, name: str) -> Pair | None:
        """The one whose other settings are nearest to the config's."""
        pairs = (pair for trial in self._trials.values() for pair in self._pairs_of(trial, name))
        return min(
            pairs,
            key=lambda each: self.study.flags.count_changes(each.having.config, self.config),
            default=None,
        )

    def is_on_best(self, pair: Pair | None) -> bool:
        """Beside fewer changes, a setting may give a gain that another of the config's gives anyway."""
        own = self.study.changes_in(pair.having.config) if pair else []
        return all(change in own for change in self.settings.values())

    def trial_of(self, config: Config) -> Launch | None:
        return self._trials.get(self.study.flags.identity(config))

    def judged(self, pair: Pair | None, noise: Noise | None = None) -> tuple[Effect, Comparison | None]:
        if pair is None:
            return "unknown", None
        if -math.inf in pair.without_it:
            return "needed" if self._is_needed(pair) else "unknown", None
        found = Comparison.with_noise(pair.with_it, pair.without_it, noise or self._noise)
        return _EFFECTS[found.finding(EXPLANATION)], found

    def _is_needed(self, pair: Pair) -> bool:
        goal, lacking = self.study.goal, pair.lacking
        nearest = min((each.violation(goal) for each in candidates([lacking], goal)), default=math.inf)
        # The confirmation launches the baseline again.
        is_sure = len(pair.without_it) > 1 or nearest > _MISS_BY_BAD_LUCK or lacking.is_baseline
        return is_sure and max(pair.without_it) == -math.inf

    def _change(self, name: str, gain: Gain | None) -> Change:
        known: dict[str, Any] = self.settings[name]._asdict()
        pair = self.pair(name)
        if pair:
            known |= {"trials": (pair.having.number, pair.lacking.number), "on_best": self.is_on_best(pair)}
        if len(self.settings) == 1 and gain and gain.interval:  # the confirmation has measured just this
            return Change(**known, finding="gain", ratio=gain.ratio, interval=gain.interval)
        # A few calm launches of other configs don't show that a side's only launch was no outlier.
        is_single = pair and min(len(pair.with_it), len(pair.without_it)) == 1
        noise = max(self._noise, _ASSUMED_NOISE) if is_single else self._noise
        finding, found = self.judged(pair, noise)
        if found is None or pair is None:
            return Change(**known, finding=finding)
        known["evidence"] = self._evidence(pair)
        # A gain inside the noise is no gain.
        ratio = {"unknown": None, "none": 1.0}.get(finding, found.ratio)
        interval = None if noise == _ASSUMED_NOISE else found.interval
        return Change(**known, finding=finding, ratio=ratio, measured=found.ratio, interval=interval)

    def _evidence(self, pair: Pair) -> Evidence | None:
        if self.metric in (BALANCE, "error_rate"):
            return None
        sign = 1 if higher_is_better(self.metric) else -1
        with_it, without_it = (
            float(f"{math.exp(sign * fmean(s)):.4g}") for s in (pair.with_it, pair.without_it)
        )
        launches = len(pair.with_it), len(pair.without_it)
        metric = "load" if pair.load.is_open_loop and is_rate(self.metric) else self.metric
        return Evidence(metric=metric, load=str(pair.load), figures=(with_it, without_it), launches=launches)

    @cached_property
    def _trials(self) -> dict[str, Launch]:
        ended = (each for each in self.launches if each.counts and each.outcome)
        return {self.study.flags.identity(each.config): each for each in ended}

    def _pairs_of(self, trial: Launch, name: str) -> Iterator[Pair]:
        load = preferred_load(trial, self.study.goal)
        if load is None or self.settings[name] not in self.study.changes_in(trial.config):
            return
        other = self.trial_of(without_changes(self.study, trial.config, [name]))
        if other is None:
            return
        # Where loads are searched for, the other may have been measured only at one nearby.
        near = (point.load for point in trial.curve if abs(math.log(point.amount / load.amount)) < _NEARBY)
        for each in (load, *near):
            with_it = [score for score in self._scores(trial, each) if score > -math.inf]
            without_it = self._scores(other, each)
            if with_it and without_it:
                yield Pair(trial, other, with_it, without_it, each)
                return

    def _scores(self, trial: Launch, load: Load) -> list[float]:
        scores = (self._score(each, load) for each in with_repeats(trial, self.launches))
        return [each for each in scores if each is not None]

    def _score(self, launch: Launch, load: Load) -> float | None:
        """At that load, or the highest below it that holds the SLO. None if it was not measured there."""
        goal, failure = self.study.goal, launch.failure
        if failure:
            return None if failure.kind in TRANSIENT_KINDS else -math.inf
        points = [Candidate(launch, point) for point in launch.curve if point.amount <= load.amount]
        points = [
            each for each in points if {*goal.objectives, goal.leading_metric} <= each.point.metrics.keys()
        ]
        if not (there := next((each for each in points if each.point.amount == load.amount), None)):
            return None
        # A launch that is just over a limit must not lose a whole step of load to noise.
        if there.violation(goal) <= EDGE_TOLERANCE:
            return there.merit(self.metric, goal)
        # A trial's search for its load is too coarse to go by.
        if not (self.study.workload.levels or launch.is_explanation):
            return None
        lower = preferred([each for each in points if not each.violation(goal)], goal)
        return lower.merit(self.metric, goal) if lower else -math.inf

    @cached_property
    def _noise(self) -> Noise:
        loads = ((trial, preferred_load(trial, self.study.goal)) for trial in self._trials.values())
        groups = [[s for s in self._scores(trial, load) if s > -math.inf] for trial, load in loads if load]
        study = StoredStudy(self.study, None, list(self.launches), list(self.confirmations))
        known = [noise for noise in (pooled_noise(groups), launch_noise([study])) if noise]
        return combined(known) if known else _ASSUMED_NOISE
