"""The check of a committed config: what to launch next, and the verdict. It knows nothing of processes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tuner.comparison.comparison import Comparison, Finding
from tuner.comparison.noise import FEWEST_LAUNCHES
from tuner.comparison.policies import MOST_ROUNDS, retune
from tuner.comparison.turns import Side, is_mid_round, rounds_of, whose_turn
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.decision import Gain
from tuner.core.failure import MAX_ATTEMPTS, Failure
from tuner.core.goal import broken_limits
from tuner.core.launch import Launch, Outcome, Stop
from tuner.execution.assignment import Assignment
from tuner.quality.gate import Gate, Score
from tuner.results.notice import Notice, NoticeCode, notice
from tuner.results.retuning import CheckFinding, CheckLaunch, RetuneVerdict, SideName, UnderNewSpec
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.journal import Journal
from tuner.study.retune.capacity import CapacityScorer
from tuner.study.retune.new_spec import finding_on, mean_curve, under_new_spec
from tuner.study.retune.quality import QualityCheck

_VERDICTS: dict[Finding, RetuneVerdict] = {"better": "faster", "worse": "regressed", "same": "unchanged"}
_WORST_FIRST: tuple[RetuneVerdict, ...] = ("broken", "regressed", "inconclusive", "unchanged", "faster")
_STOPPED = CheckFinding("inconclusive", [notice("stopped")])


@dataclass(frozen=True)
class Setup:
    """What one side launches, and what it measures."""

    config: Config
    assignment: Assignment
    is_lossy: bool = False  # beside the committed config


class Check(Experiment[CheckFinding]):
    def __init__(
        self,
        scorer: CapacityScorer,
        setups: Mapping[SideName, Setup],
        threshold: float,
        gate: Gate | None = None,
        accepted: Accepted | None = None,
    ) -> None:
        """`accepted` is the result's, with a score only where today's gate asks the same."""
        self._gate, self._accepted = gate, accepted or Accepted()
        # What earlier retunes lost counts too. What they seemed to gain may be noise, and excuses no loss.
        self._lost_before = min(0.0, math.log(self._accepted.capacity_ratio))
        self._scorer, self._setups, self._threshold = scorer, setups, threshold
        self.journal = Journal(scorer.flags)
        self.side_of: dict[int, SideName] = {}  # by launch

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        if self.journal.is_waiting:
            return None
        if (name := self.next_side()) is None:
            self.journal.end(Stop(reason="converged", message="it has its verdict"))
            return None
        self.side_of[len(self.journal.launches)] = name
        return self.journal.add("confirmation", self._setups[name].config, comparison="check")

    def assignment(self, launch: Launch) -> Assignment:
        side = self.side_of[launch.number]
        assignment = self._setups[side].assignment
        if self._quality(side).sample:
            assignment = replace(assignment, quality=None)
        # One soak will do, unless it slowed down: that may have been the machine.
        slowdowns = self._slowdowns(side)
        is_soaked = len(slowdowns) >= FEWEST_LAUNCHES or None in slowdowns
        return replace(assignment, soak_s=0) if is_soaked else assignment

    def verdict(self) -> CheckFinding:
        finding, verbatim = self._on_new_engine() or _STOPPED, self._side("verbatim")
        if verbatim.fatal:
            fails = _failure("fails_as_committed", verbatim.fatal, translated=finding.verdict)
            finding = CheckFinding("broken", [fails, *finding.reasons])
        elif verbatim.machine_fault and finding.verdict in ("unchanged", "faster"):
            finding = _machine_failed(verbatim.machine_fault)
        if "new_spec" not in self._setups or (
            finding.verdict == "broken" and not self._side("new_spec").launches
        ):
            return finding
        # What was asked about comes first. A gain under the old spec is none under the new.
        asked = self._on_new_spec() or _STOPPED
        reasons = [*asked.reasons, notice("under_old_spec", verdict=finding.verdict), *finding.reasons]
        return CheckFinding(min(asked.verdict, finding.verdict, key=_WORST_FIRST.index), reasons)

    def next_side(self) -> SideName | None:
        verbatim = self._side("verbatim")
        if "verbatim" in self._setups and not (verbatim.measured or verbatim.fatal or verbatim.machine_fault):
            return "verbatim"
        finding = self._on_new_engine()
        if finding is None:
            compared = self._compared
            return "new" if whose_turn(compared) is compared[0] else "old"
        is_owed = "new_spec" in self._setups and finding.verdict != "broken" and self._on_new_spec() is None
        return "new_spec" if is_owed else None

    @property
    def basis(self) -> Literal["alternating", "stored"]:
        old = self._side("old")
        return "alternating" if "old" in self._setups and not (old.fatal or old.machine_fault) else "stored"

    @property
    def gain(self) -> Gain | None:
        found = self._change()
        return found.as_gain(self._scorer.metric, len(self._side("new").measured)) if found else None

    @property
    def capacity_ratio(self) -> float | None:
        """The new capacity over the last accepted one."""
        return round(self._accepted.capacity_ratio * self.gain.ratio, 4) if self.gain else None

    @property
    def accepted(self) -> Accepted:
        """What the next retune counts from, unless the user accepts the new figures."""
        ratio = self.capacity_ratio or self._accepted.capacity_ratio
        is_a_gain = ratio > 1 + self._threshold
        return Accepted(capacity_ratio=1.0 if is_a_gain else ratio, quality=self._quality("new").to_hold)

    @property
    def new_spec(self) -> UnderNewSpec | None:
        if "new_spec" not in self._setups:
            return None
        asked, exported = self._setups["new_spec"].assignment, self._scorer.loads[-1]
        measured = self._side("new_spec").measured
        return under_new_spec(
            measured, asked.goal, exported if exported in asked.levels else None, self._threshold
        )

    @property
    def quality(self) -> list[Score]:
        return [*self._quality("new").scores, *self._quality("new_spec").scores]

    def _quality(self, name: SideName) -> QualityCheck:
        """Against the accepted score or, where the questions have changed, the old engine's."""
        to_hold = self._accepted.quality or QualityCheck(self._gate, self._side("old").measured).sample
        is_lossy = name in self._setups and self._setups[name].is_lossy
        return QualityCheck(self._gate, self._side(name).measured, to_hold, is_lossy)

    @property
    def launches(self) -> list[CheckLaunch]:
        return [self._summary(launch, launch.outcome) for launch in self.journal.launches if launch.outcome]

    def _summary(self, launch: Launch, outcome: Outcome) -> CheckLaunch:
        name = self.side_of[launch.number]
        is_scored = name in ("old", "new") and not outcome.failure
        return CheckLaunch(
            side=name,
            state=launch.state,
            capacity=self._scorer.shown(self._scorer.score(launch.curve)) if is_scored else None,
            failure=outcome.failure,
            log=launch.log,
            seconds=round((outcome.startup_s or 0) + (outcome.load_s or 0), 1),
        )

    def notices(self) -> Iterator[Notice]:
        """What a reader should know beside the verdict."""
        new, old, stored = self._side("new"), self._side("old"), self._scorer.stored
        if lost := old.fatal or old.machine_fault:
            yield _failure("old_engine_fails", lost)
        if self.basis == "stored" and stored and not self._scorer.is_confirmed:
            yield notice("stored_from_one_launch")
        drift = Comparison.of(self._scores("old"), stored, [self._scorer.peers])
        if drift and drift.finding(retune(self._threshold, is_last_round=True)) in ("better", "worse"):
            yield notice("old_engine_drifted", ratio=drift.ratio)
        if self._gate and new.measured:
            scores = [score.model_dump() for score in self.quality]
            yield notice("quality_compared", scores=scores) if scores else self._why_not_compared()
        if new.failures and not new.fatal:
            yield _failure("one_launch_failed", new.failures[0])
        curve = mean_curve(new.measured)
        if curve and "new_spec" not in self._setups:
            top = curve[-1]
            broken = broken_limits(top.metrics, self._scorer.goal.slo)
            if over := {name: top.metrics[name] for name in broken if name in top.metrics}:
                yield notice("now_outside_slo", load=str(top.load), metrics=over)

    def _why_not_compared(self) -> Notice:
        errors = [*self._quality("new").errors, *self._quality("old").errors]
        return notice("quality_not_compared", error=errors[0] if errors else None)

    def _on_new_engine(self) -> CheckFinding | None:
        """None asks for another launch."""
        new, quality = self._side("new"), self._quality("new")
        if new.fatal and new.fatal.kind == "bad_output":
            return CheckFinding("regressed", [_failure("output_changed", new.fatal)])
        if new.fatal:
            return CheckFinding("broken", [_failure("fails", new.fatal)])
        if new.machine_fault:
            return _machine_failed(new.machine_fault)
        if trouble := quality.trouble():
            return trouble
        slowdowns = [each for each in self._slowdowns("new") if each]
        if len(slowdowns) >= FEWEST_LAUNCHES:
            return CheckFinding("regressed", [notice("now_slows_down", slowdown=max(slowdowns))])
        if is_mid_round(self._compared) or quality.errors:
            return None
        if self.basis == "stored" and not self._scorer.stored and new.measured:
            return CheckFinding("inconclusive", [notice("nothing_to_compare")])
        verdict = self._on_capacity()
        if verdict in ("unchanged", "faster") and quality.lacks_a_score_to_hold:
            return CheckFinding("inconclusive", [self._why_not_compared(), self._capacity_notice(verdict)])
        return CheckFinding(verdict, [self._capacity_notice(verdict)]) if verdict else None

    def _on_capacity(self) -> RetuneVerdict | None:
        """None asks for another launch."""
        found, is_last_round = self._change(), rounds_of(self._compared) >= MOST_ROUNDS
        if found:
            in_all = replace(found, mean=found.mean + self._lost_before)
            finding = in_all.finding(retune(self._threshold, is_last_round=is_last_round))
            if finding != "unknown":
                return _VERDICTS[finding]
        return "inconclusive" if is_last_round else None

    def _on_new_spec(self) -> CheckFinding | None:
        """None asks for another launch, so that one slow launch does not decide."""
        side, found, quality = self._side("new_spec"), self.new_spec, self._quality("new_spec")
        if side.fatal:
            return CheckFinding("broken", [_failure("fails_under_new_spec", side.fatal)])
        if side.machine_fault:
            return _machine_failed(side.machine_fault)
        if found is None:
            return None
        finding = finding_on(found)
        if trouble := quality.trouble():
            return CheckFinding(trouble.verdict, [*finding.reasons, *trouble.reasons])
        is_in_doubt = found.broken_limits and found.launches < MAX_ATTEMPTS
        return None if is_in_doubt or quality.errors else finding

    def _slowdowns(self, name: SideName) -> list[float | None]:
        """One for each soak."""
        outcomes = (launch.outcome for launch in self._side(name).measured)
        return [each.soak.slowdown for each in outcomes if each and each.soak]

    def _capacity_notice(self, verdict: RetuneVerdict) -> Notice:
        if self.gain is None:
            return notice("too_few_launches")
        return notice(
            "capacity_measured",
            gain=self.gain.model_dump(),
            verdict=verdict,
            basis=self.basis,
            threshold=self._threshold,
            with_earlier_retunes=self.capacity_ratio if self._lost_before else None,
        )

    def _change(self) -> Comparison | None:
        if self.basis == "alternating":
            return Comparison.of(self._scores("new"), self._scores("old"), earlier=self._scorer.noise)
        return Comparison.of(self._scores("new"), self._scorer.stored, [self._scorer.peers])

    def _side(self, name: SideName) -> Side:
        return Side([launch for launch in self.journal.launches if self.side_of[launch.number] == name])

    @property
    def _compared(self) -> list[Side]:
        if self.basis == "alternating":
            return [self._side("new"), self._side("old")]
        return [self._side("new")]

    def _scores(self, name: SideName) -> list[float]:
        return [self._scorer.score(launch.curve) for launch in self._side(name).measured]


def _failure(code: NoticeCode, failure: Failure, **more: Any) -> Notice:
    return notice(code, kind=failure.kind, cause=failure.cause, **more)


def _machine_failed(failure: Failure) -> CheckFinding:
    return CheckFinding("inconclusive", [_failure("machine_failed", failure)])
