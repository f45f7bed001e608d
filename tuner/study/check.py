"""The check of a committed config: what to launch next, and the verdict. It knows nothing of processes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from tuner.analysis.comparison import EDGE_TOLERANCE, Side, as_gain, is_mid_round, rounds_of, whose_turn
from tuner.analysis.phrases import quantity
from tuner.analysis.quality_scores import scores
from tuner.analysis.result import Gain
from tuner.analysis.retuning import CheckLaunch, SideName, Verdict
from tuner.analysis.scoring import Scorer
from tuner.analysis.significance import MOST_LAUNCHES, Estimate, difference
from tuner.core.goal import broken_limits
from tuner.core.quality import Gate, QualitySample, Score
from tuner.core.records import Config, Failure, Launch, Outcome, Stop
from tuner.load.assignment import Assignment
from tuner.study.experiment import UNLIMITED, Allowance, Experiment
from tuner.study.journal import Journal

# `unchanged` must rule out a loss this far beyond the threshold: the first early on, the second at last.
_EARLY_SLACK, _LAST_SLACK = 0.05, 0.10
_SLACK_RISK = 0.1
_RISK = 0.007  # of calling a loss, at each look
Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Setup:
    """What one side launches, and what it measures."""

    config: Config
    assignment: Assignment


class Check(Experiment[Finding]):
    def __init__(
        self,
        scorer: Scorer,
        setups: Mapping[SideName, Setup],
        threshold: float,
        gate: Gate | None = None,
        stored_quality: QualitySample | None = None,
    ) -> None:
        self._gate, self._stored_quality = gate, stored_quality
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
        return replace(assignment, quality=None) if self._quality_of(side) else assignment

    def verdict(self) -> Finding:
        verdict, reason = self._on_new_engine() or ("inconclusive", "It was stopped before it could tell.")
        if failure := self._side("verbatim").fatal:
            carried = f"With its flags translated, it is {verdict}. {reason}"
            return "broken", f"As committed, it does not start: {_described(failure)} {carried}"
        if verdict not in ("broken", "regressed") and (trouble := self._under_the_new_spec()):
            return "broken", f"{trouble} Under the old spec it is {verdict}. {reason}"
        lost = self._side("verbatim").machine_fault or self._side("new_spec").machine_fault
        if verdict in ("unchanged", "faster") and lost:
            return "inconclusive", f"The machine kept failing: {_described(lost)}"
        return verdict, reason

    def next_side(self) -> SideName | None:
        if self._is_owed("verbatim"):
            return "verbatim"
        if (finding := self._on_new_engine()) is None:
            return "new" if whose_turn(racing := self._racing) is racing[0] else "old"
        return "new_spec" if self._is_owed("new_spec") and finding[0] != "broken" else None

    @property
    def basis(self) -> Literal["alternating", "stored"]:
        old = self._side("old")
        return "alternating" if "old" in self._setups and not (old.fatal or old.machine_fault) else "stored"

    @property
    def gain(self) -> Gain | None:
        found = self._change()
        return as_gain(found, self._scorer.metric, len(self._side("new").measured)) if found else None

    @property
    def quality(self) -> list[Score]:
        """On the new engine, against what was stored or else against the old engine."""
        new, old = self._quality_of("new"), self._stored_quality or self._quality_of("old")
        return scores(self._gate, new, old, is_lossy=False) if self._gate and new and old else []

    def _quality_samples(self, name: SideName) -> list[QualitySample]:
        outcomes = (launch.outcome for launch in self._side(name).measured)
        return [each.quality_sample for each in outcomes if each and each.quality_sample]

    def _quality_of(self, name: SideName) -> QualitySample | None:
        return next((sample for sample in self._quality_samples(name) if not sample.error), None)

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
            errors = (
                each.error for side in ("new", "old") for each in self._quality_samples(side) if each.error
            )
            why = next(errors, "the result holds no score from today's quality gate")
            unknown = f"Its quality was not compared: {why}."
            notes.append(
                f"Quality, with the old engine as the baseline: {compared}." if compared else unknown
            )
        if (new := self._side("new")).failures and not new.fatal:
            failed = _described(new.failures[0])
            notes.append(f"One launch on the new engine failed, and is not counted: {failed}")
        tops = [launch.curve[-1].as_offered for launch in new.measured if launch.curve]
        means = {n: fmean(m[n] for m in tops) for n in tops[0] if all(n in m for m in tops)} if tops else {}
        if over := [quantity(n, means[n]) for n in broken_limits(means, self._scorer.goal.slo) if n in means]:
            notes.append(f"At {self._scorer.loads[-1]} it now averages {', '.join(over)}, outside the SLO.")
        return notes

    def _on_new_engine(self) -> Finding | None:
        if failure := self._side("new").fatal:
            if failure.kind == "bad_output":
                return "regressed", f"Its output has changed: {failure.cause}."
            return "broken", f"It fails: {_described(failure)}"
        if lost := self._side("new").machine_fault:
            return "inconclusive", f"The machine kept failing: {_described(lost)}"
        if worse := [score for score in self.quality if not score.passed]:
            return "regressed", f"Its quality has fallen: {worse[0]}."
        if len(errors := self._quality_samples("new")) > 1 and not self._quality_of("new"):
            return "inconclusive", f"Its quality could not be scored: {errors[-1].error}."
        if is_mid_round(self._racing) or (errors and not self._quality_of("new")):
            return None
        if self.basis == "stored" and not self._scorer.stored and self._side("new").measured:
            return "inconclusive", "It runs, but there is nothing to compare it with."
        is_last = rounds_of(self._racing) >= MOST_LAUNCHES
        verdict = _verdict_on(self._change(), self._threshold, is_last=is_last)
        return (verdict, self._reason(verdict)) if verdict else None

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
        return f"On {found.metric} within the SLO, it measures {measured}{meaning}."

    def _under_the_new_spec(self) -> str | None:
        if failure := self._side("new_spec").fatal:
            return f"Under the new spec it fails: {_described(failure)}"
        slo = self._setups["new_spec"].assignment.goal.slo if "new_spec" in self._setups else {}
        for launch in self._side("new_spec").measured:
            excesses = (max(broken_limits(p.as_offered, slo).values(), default=0) for p in launch.curve)
            if all(excess > EDGE_TOLERANCE for excess in excesses):
                return "Under the new spec it meets the SLO at no load."
        return None

    def _change(self) -> Estimate | None:
        if self.basis == "alternating":
            return difference(self._scores("new"), self._scores("old"), earlier=self._scorer.noise)
        return difference(self._scores("new"), self._scorer.stored, [self._scorer.peers])

    def _is_owed(self, name: SideName) -> bool:
        side = self._side(name)
        return name in self._setups and not (side.measured or side.fatal or side.machine_fault)

    def _side(self, name: SideName) -> Side:
        return Side([launch for launch in self.journal.launches if self.side_of[launch.number] == name])

    @property
    def _racing(self) -> list[Side]:
        return [self._side("new"), *[self._side("old")] * (self.basis == "alternating")]

    def _scores(self, name: SideName) -> list[float]:
        return [self._scorer.score(launch.curve) for launch in self._side(name).measured]


def _described(failure: Failure) -> str:
    return f"{failure.cause.rstrip('.')} ({failure.kind})."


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
