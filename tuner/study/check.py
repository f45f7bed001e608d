"""The check of a committed config: what to launch next, and the verdict. It knows nothing of processes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from tuner.analysis.comparison import MAX_ATTEMPTS, Side, as_gain, is_mid_round, rounds_of, whose_turn
from tuner.analysis.new_spec import finding_on, mean_curve, under_new_spec
from tuner.analysis.phrases import quantity
from tuner.analysis.quality_check import QualityCheck
from tuner.analysis.result import Gain
from tuner.analysis.retuning import CheckLaunch, Finding, SideName, UnderNewSpec, Verdict
from tuner.analysis.scoring import Scorer
from tuner.analysis.significance import FEWEST_LAUNCHES, MOST_LAUNCHES, Estimate, difference
from tuner.core.accepted import Accepted
from tuner.core.goal import broken_limits
from tuner.core.quality import Gate, Score
from tuner.core.records import Config, Failure, Launch, Outcome, Stop
from tuner.load.assignment import Assignment
from tuner.study.experiment import UNLIMITED, Allowance, Experiment
from tuner.study.journal import Journal

# `unchanged` must rule out a loss this far beyond the threshold: the first early on, the second at last.
_EARLY_SLACK, _LAST_SLACK = 0.05, 0.10
_SLACK_RISK = 0.1
_RISK = 0.007  # of calling a loss, at each look
_WORST_FIRST: tuple[Verdict, ...] = ("broken", "regressed", "inconclusive", "unchanged", "faster")
_STOPPED: Finding = ("inconclusive", "It was stopped before it could tell.")


@dataclass(frozen=True)
class Setup:
    """What one side launches, and what it measures."""

    config: Config
    assignment: Assignment
    is_lossy: bool = False  # beside the committed config


class Check(Experiment[Finding]):
    def __init__(
        self,
        scorer: Scorer,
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
        self.journal = Journal()
        self.side_of: dict[int, SideName] = {}  # by launch

    def ask(self, allowance: Allowance = UNLIMITED) -> Launch | None:
        if self.journal.is_waiting:
            return None
        if (name := self.next_side()) is None:
            self.journal.end(Stop(reason="converged", message="it has its verdict"))
            return None
        self.side_of[len(self.journal.launches)] = name
        return self.journal.add("confirmation", self._setups[name].config, contest="check")

    def assignment(self, launch: Launch) -> Assignment:
        side = self.side_of[launch.number]
        assignment = self._setups[side].assignment
        if self._quality(side).sample:
            assignment = replace(assignment, quality=None)
        # One soak will do, unless it slowed down: that may have been the machine.
        slowdowns = self._slowdowns(side)
        is_soaked = len(slowdowns) >= FEWEST_LAUNCHES or None in slowdowns
        return replace(assignment, soak_s=0) if is_soaked else assignment

    def verdict(self) -> Finding:
        verdict, reason = self._on_new_engine() or _STOPPED
        if failure := self._side("verbatim").fatal:
            carried = f"With its flags translated, it is {verdict}. {reason}"
            verdict, reason = "broken", f"As committed, it does not start: {_described(failure)} {carried}"
        elif (lost := self._side("verbatim").machine_fault) and verdict in ("unchanged", "faster"):
            verdict, reason = _machine_failed(lost)
        if "new_spec" not in self._setups or (verdict == "broken" and not self._side("new_spec").launches):
            return verdict, reason
        # What was asked about comes first. A gain under the old spec is none under the new.
        asked, lead = self._on_new_spec() or _STOPPED
        worst = min(asked, verdict, key=_WORST_FIRST.index)
        return worst, f"{lead} Under the old spec it is {verdict}. {reason}"

    def next_side(self) -> SideName | None:
        verbatim = self._side("verbatim")
        if "verbatim" in self._setups and not (verbatim.measured or verbatim.fatal or verbatim.machine_fault):
            return "verbatim"
        if (finding := self._on_new_engine()) is None:
            return "new" if whose_turn(racing := self._racing) is racing[0] else "old"
        is_owed = "new_spec" in self._setups and finding[0] != "broken" and self._on_new_spec() is None
        return "new_spec" if is_owed else None

    @property
    def basis(self) -> Literal["alternating", "stored"]:
        old = self._side("old")
        return "alternating" if "old" in self._setups and not (old.fatal or old.machine_fault) else "stored"

    @property
    def gain(self) -> Gain | None:
        found = self._change()
        return as_gain(found, self._scorer.metric, len(self._side("new").measured)) if found else None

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

    def notes(self) -> list[str]:
        notes, stored = [], self._scorer.stored
        if lost := self._side("old").fatal or self._side("old").machine_fault:
            notes.append(f"The old engine no longer runs here: {_described(lost)}")
        if self.basis == "stored" and stored and not self._scorer.is_confirmed:
            notes.append("The stored figure is from one launch, so only a large change can show.")
        drift = difference(self._scores("old"), stored, [self._scorer.peers])
        if drift and _verdict_on(drift, self._threshold, is_last=True) in ("regressed", "faster"):
            notes.append(
                f"The old engine itself measures {math.exp(drift.mean):.2f}x what was stored. "
                "That comes from the machine, its driver or its load, and is not part of the verdict."
            )
        if self._gate and self._side("new").measured:
            compared = "; ".join(map(str, self.quality))
            notes.append(f"Quality: {compared}." if compared else self._why_not_compared())
        if (new := self._side("new")).failures and not new.fatal:
            failed = _described(new.failures[0])
            notes.append(f"One launch on the new engine failed, and is not counted: {failed}")
        for top in mean_curve(new.measured)[-1:] if "new_spec" not in self._setups else ():
            broken = broken_limits(top.metrics, self._scorer.goal.slo)
            if over := [quantity(name, top.metrics[name]) for name in broken if name in top.metrics]:
                notes.append(f"At {top.load} it now averages {', '.join(over)}, outside the SLO.")
        return notes

    def _why_not_compared(self) -> str:
        errors = (error for side in ("new", "old") for error in self._quality(side).errors)
        why = next(errors, "the result holds no score from today's quality gate")
        return f"Its quality was not compared: {why}."

    def _on_new_engine(self) -> Finding | None:
        """None asks for another launch."""
        if failure := self._side("new").fatal:
            if failure.kind == "bad_output":
                return "regressed", f"Its output has changed: {failure.cause}."
            return "broken", f"It fails: {_described(failure)}"
        if lost := self._side("new").machine_fault:
            return _machine_failed(lost)
        quality = self._quality("new")
        if trouble := quality.trouble():
            return trouble
        if len(slowdowns := list(filter(None, self._slowdowns("new")))) >= FEWEST_LAUNCHES:
            seen = f"requests took {max(slowdowns):.1f}x as long at the end of a soak"
            return "regressed", f"It now slows down over time: {seen}."
        if is_mid_round(self._racing) or quality.errors:
            return None
        if self.basis == "stored" and not self._scorer.stored and self._side("new").measured:
            return "inconclusive", "It runs, but there is nothing to compare it with."
        found, is_last = self._change(), rounds_of(self._racing) >= MOST_LAUNCHES
        in_all = found and replace(found, mean=found.mean + self._lost_before)
        verdict = _verdict_on(in_all, self._threshold, is_last=is_last)
        if verdict in ("unchanged", "faster") and quality.lacks_a_score_to_hold:
            return "inconclusive", f"{self._why_not_compared()} {self._reason(verdict)}"
        return (verdict, self._reason(verdict)) if verdict else None

    def _on_new_spec(self) -> Finding | None:
        """None asks for another launch, so that one slow launch does not decide."""
        side, found, quality = self._side("new_spec"), self.new_spec, self._quality("new_spec")
        if failure := side.fatal:
            return "broken", f"Under the new spec it fails: {_described(failure)}"
        if lost := side.machine_fault:
            return _machine_failed(lost)
        if found is None:
            return None
        verdict, reason = finding_on(found)
        if trouble := quality.trouble():
            return trouble[0], f"{reason} {trouble[1]}"
        is_in_doubt = found.broken_limits and found.launches < MAX_ATTEMPTS
        return None if is_in_doubt or quality.errors else (verdict, reason)

    def _slowdowns(self, name: SideName) -> list[float | None]:
        """One for each soak."""
        outcomes = (launch.outcome for launch in self._side(name).measured)
        return [each.soak.slowdown for each in outcomes if each and each.soak]

    def _reason(self, verdict: Verdict) -> str:
        found = self.gain
        if not (found and found.interval):
            return "Too few launches could be measured."
        against = "the old engine" if self.basis == "alternating" else "the stored figures"
        threshold = f"{self._threshold * 100:g}%"
        meaning = {
            "unchanged": "",
            "faster": ", a gain beyond the noise",
            "regressed": f", a loss beyond the noise, and its estimate is over the threshold of {threshold}",
            "inconclusive": ", which is too noisy to tell",
        }[verdict]
        measured = "{:.2f}x {} (95% interval {:.2f} to {:.2f})".format(found.ratio, against, *found.interval)
        if self._lost_before:
            measured += f". With earlier retunes, that is {self.capacity_ratio:.2f}x the accepted figures"
        return f"On {found.metric} within the SLO, it measures {measured}{meaning}."

    def _change(self) -> Estimate | None:
        if self.basis == "alternating":
            return difference(self._scores("new"), self._scores("old"), earlier=self._scorer.noise)
        return difference(self._scores("new"), self._scorer.stored, [self._scorer.peers])

    def _side(self, name: SideName) -> Side:
        return Side([launch for launch in self.journal.launches if self.side_of[launch.number] == name])

    @property
    def _racing(self) -> list[Side]:
        if self.basis == "alternating":
            return [self._side("new"), self._side("old")]
        return [self._side("new")]

    def _scores(self, name: SideName) -> list[float]:
        return [self._scorer.score(launch.curve) for launch in self._side(name).measured]


def _described(failure: Failure) -> str:
    return f"{failure.cause.rstrip('.')} ({failure.kind})."


def _machine_failed(failure: Failure) -> Finding:
    return "inconclusive", f"The machine kept failing: {_described(failure)}"


def _verdict_on(found: Estimate | None, threshold: float, *, is_last: bool) -> Verdict | None:
    """None asks for another launch."""
    undecided: Verdict | None = "inconclusive" if is_last else None
    if found is None:
        return undecided
    limit = math.log1p(-threshold)
    if found.mean < limit:
        return "regressed" if Estimate(-found.mean, found.error, found.freedom).is_gain(_RISK) else undecided
    if found.mean > math.log1p(threshold):
        if found.is_gain():
            return "faster"
        if not is_last:
            return None
    slack = _LAST_SLACK if is_last else _EARLY_SLACK
    return "unchanged" if found.mean - found.margin(_SLACK_RISK) > limit - slack else undecided
