"""The check of a committed config: what to launch next, and the verdict. It knows nothing of processes."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import Literal

from tuner.analysis.contest import EDGE_TOLERANCE
from tuner.analysis.phrases import quantity
from tuner.analysis.result import Gain
from tuner.analysis.retuning import CheckLaunch, SideName, Verdict
from tuner.analysis.scoring import Scorer
from tuner.analysis.significance import MOST_LAUNCHES, Estimate
from tuner.commands.retune.judgement import change, verdict_on
from tuner.core.goal import Goal, broken_limits
from tuner.core.records import PASSING_KINDS, Failure, Outcome, State
from tuner.study.study import MAX_ATTEMPTS

Finding = tuple[Verdict, str]


class Check:
    def __init__(
        self,
        scorer: Scorer,
        sides: Collection[SideName],
        threshold: float,
        new_goal: Goal | None = None,
    ) -> None:
        """`new_goal` is what the side `new_spec` must meet."""
        self._scorer, self._sides, self._threshold, self._new_goal = scorer, sides, threshold, new_goal
        self.launches: list[CheckLaunch] = []
        self._outcomes: list[tuple[SideName, Outcome]] = []

    @property
    def basis(self) -> Literal["alternating", "stored"]:
        is_lost = self._death("old") or self._fault("old")
        return "alternating" if "old" in self._sides and not is_lost else "stored"

    def next_side(self) -> SideName | None:
        if self._is_owed("verbatim"):
            return "verbatim"
        if (finding := self._on_the_carried()) is None:
            is_behind = self.basis == "alternating" and self._tries("old") < self._tries("new")
            return "old" if is_behind else "new"
        return "new_spec" if self._is_owed("new_spec") and finding[0] != "broken" else None

    def record(self, side: SideName, outcome: Outcome, log: str = "") -> CheckLaunch:
        self._outcomes.append((side, outcome))
        failure, is_scored = outcome.failure, side in ("old", "new") and not outcome.failure
        state: State = "complete" if not failure else "fail" if failure.fault else "pruned"
        capacity = self._scorer.shown(self._scorer.score(outcome.points)) if is_scored else None
        seconds = round((outcome.startup_s or 0) + (outcome.load_s or 0), 1)
        self.launches.append(
            CheckLaunch(side=side, state=state, capacity=capacity, failure=failure, log=log, seconds=seconds)
        )
        return self.launches[-1]

    def finding(self) -> Finding:
        verdict, reason = self._on_the_carried() or ("inconclusive", "It was stopped before it could tell.")
        if death := self._death("verbatim"):
            carried = f"With its flags translated, it is {verdict}. {reason}"
            return "broken", f"As committed, it does not start: {_said(death)} {carried}"
        if verdict not in ("broken", "regressed") and (trouble := self._under_the_new_spec()):
            return "broken", f"{trouble} Under the old spec it is {verdict}. {reason}"
        lost = self._fault("verbatim") or self._fault("new_spec")
        if verdict in ("unchanged", "faster") and lost:
            return "inconclusive", f"The machine kept failing: {_said(lost)}"
        return verdict, reason

    @property
    def comparison(self) -> Gain | None:
        if (found := self._change()) is None:
            return None
        low, ratio, high = (round(math.exp(min(found.mean + n * found.margin(), 50)), 4) for n in (-1, 0, 1))
        launches = len(self._measured("new"))
        return Gain(metric=self._scorer.metric, ratio=ratio, interval=(low, high), launches=launches)

    def notes(self) -> list[str]:
        notes, stored = [], self._scorer.stored
        if lost := self._death("old") or self._fault("old"):
            notes.append(f"The old engine no longer runs here: {_said(lost)}")
        if self.basis == "stored" and stored and not self._scorer.is_confirmed:
            notes.append("The stored figure is from one launch, so only a large change can show.")
        drift = change(self._scores("old"), stored, self._scorer.peers)
        if drift and verdict_on(drift, self._threshold, is_last=True) in ("regressed", "faster"):
            notes.append(
                f"The old engine itself measures {math.exp(drift.mean):.2f}x what was stored. "
                "That comes from "
                "the machine, its driver or its load, and is not part of the verdict."
            )
        if (failures := self._failures("new")) and not self._death("new"):
            notes.append(f"One launch on the new engine failed, and is not counted: {_said(failures[0])}")
        tops = [outcome.points[-1].metrics for outcome in self._measured("new") if outcome.points]
        means = {n: fmean(m[n] for m in tops) for n in tops[0] if all(n in m for m in tops)} if tops else {}
        if over := [quantity(n, means[n]) for n in broken_limits(means, self._scorer.goal.slo) if n in means]:
            notes.append(f"At {self._scorer.loads[-1]} it now averages {', '.join(over)}, outside the SLO.")
        return notes

    def _on_the_carried(self) -> Finding | None:
        if death := self._death("new"):
            if death.kind == "bad_output":
                return "regressed", f"Its output has changed: {death.cause}."
            return "broken", f"It fails: {_said(death)}"
        if lost := self._fault("new"):
            return "inconclusive", f"The machine kept failing: {_said(lost)}"
        if self.basis == "alternating" and self._tries("old") < self._tries("new"):
            return None
        if self.basis == "stored" and not self._scorer.stored and self._measured("new"):
            return "inconclusive", "It runs, but there is nothing to compare it with."
        verdict = verdict_on(self._change(), self._threshold, is_last=self._tries("new") >= MOST_LAUNCHES)
        return (verdict, self._reason(verdict)) if verdict else None

    def _reason(self, verdict: Verdict) -> str:
        found = self.comparison
        if not (found and found.interval):
            return "Too few launches could be measured."
        against = "the old engine" if self.basis == "alternating" else "the stored figures"
        meaning = {
            "unchanged": "",
            "faster": ", a gain beyond the noise",
            "regressed": (
                ", a loss beyond the noise, and its estimate is over the threshold of "
                f"{self._threshold * 100:g}%"
            ),
            "inconclusive": ", which is too noisy to tell",
        }[verdict]
        spread = "95% interval {:.2f} to {:.2f}".format(*found.interval)
        return (
            f"On {found.metric} within the SLO, it measures {found.ratio:.2f}x {against} ({spread}){meaning}."
        )

    def _under_the_new_spec(self) -> str | None:
        if death := self._death("new_spec"):
            return f"Under the new spec it fails: {_said(death)}"
        slo = self._new_goal.slo if self._new_goal else {}
        for outcome in self._measured("new_spec"):
            if all(
                max(broken_limits(p.metrics, slo).values(), default=0) > EDGE_TOLERANCE
                for p in outcome.points
            ):
                return "Under the new spec it meets the SLO at no load."
        return None

    def _change(self) -> Estimate | None:
        if self.basis == "alternating":
            return change(self._scores("new"), self._scores("old"))
        return change(self._scores("new"), self._scorer.stored, self._scorer.peers)

    def _is_owed(self, side: SideName) -> bool:
        return side in self._sides and not (self._measured(side) or self._death(side) or self._fault(side))

    def _measured(self, side: SideName) -> list[Outcome]:
        return [outcome for name, outcome in self._outcomes if name == side and not outcome.failure]

    def _scores(self, side: SideName) -> list[float]:
        return [self._scorer.score(outcome.points) for outcome in self._measured(side)]

    def _tries(self, side: SideName) -> int:
        return len(self._measured(side)) + len(self._failures(side))

    def _failures(self, side: SideName, *, faults: bool = False) -> list[Failure]:
        failures = (outcome.failure for name, outcome in self._outcomes if name == side)
        return [failure for failure in failures if failure and failure.fault == faults]

    def _death(self, side: SideName) -> Failure | None:
        """A failure that may have been bad luck counts the second time."""
        failures = self._failures(side)
        return next((f for count, f in enumerate(failures) if count or f.kind not in PASSING_KINDS), None)

    def _fault(self, side: SideName) -> Failure | None:
        faults = self._failures(side, faults=True)
        return faults[-1] if len(faults) >= MAX_ATTEMPTS else None


def _said(failure: Failure) -> str:
    return f"{failure.cause.rstrip('.')} ({failure.kind})."
