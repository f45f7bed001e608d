"""The quality gate: what each launch is asked, and which trials are refused.

A score is taken inside a trial. A launch of its own is needed only where that failed, or where the trial is
older than today's questions.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.scoreboard import Scoreboard, numerics_key
from tuner.analysis.verdict import conclude
from tuner.core.quality import QualitySample
from tuner.core.records import Config, Launch, Outcome, Stop
from tuner.engines.registry import FLAGS
from tuner.load.assignment import Assignment
from tuner.load.quality.task import QualityTask
from tuner.search.definition import Definition
from tuner.search.space import Space
from tuner.study.experiment import UNLIMITED, Allowance, Experiment
from tuner.study.journal import Journal


def scoreboard(study: Definition, launches: Sequence[Launch]) -> Scoreboard | None:
    """None where the gate is off."""
    earlier = study.predecessor.quality if study.predecessor else None
    return Scoreboard(study.gate, study.baseline, launches, earlier) if study.gate else None


class QualityGate(Experiment[None]):
    def __init__(self, study: Definition, space: Space, journal: Journal) -> None:
        self._study, self._space, self.journal = study, space, journal
        self.review()

    def ask(self, allowance: Allowance = UNLIMITED) -> Launch | None:
        owed = (trial for trial in self._owed() if self._space.has_room_for(trial.config))
        if (trial := next(owed, None)) is None:
            return None
        return self.journal.add(
            "quality", trial.config, confirms=trial.number, reason="it has no quality score"
        )

    def assignment(self, launch: Launch) -> Assignment:
        return Assignment(self._study.goal)

    def task_for(self, launch: Launch) -> QualityTask | None:
        board, task = self._board, self._study.quality_task
        if not (board and task and launch.purpose != "confirmation" and board.needs_scoring(launch.config)):
            return None
        if board.reference and not board.would_be_reference(launch.config):
            return replace(task, reference=tuple(board.reference.text))
        measured = self.journal.launches[launch.confirms].curve if launch.confirms is not None else []
        return replace(
            task, tokens_per_s=max((p.metrics["throughput"] * p.devices for p in measured), default=0)
        )

    def judged(self, launch: Launch, outcome: Outcome) -> Outcome:
        """A trial's outcome, as a failure if its numerics are refused. Its points stay, for the report."""
        board = scoreboard(
            self._study, [*self.journal.launches, launch.model_copy(update={"outcome": outcome})]
        )
        if board is None or not launch.is_trial or outcome.failure:
            return outcome
        return outcome.model_copy(update={"failure": board.failure_of(launch.config)})

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        if self._study.gate and not outcome.quality_sample:
            why = outcome.failure.cause if outcome.failure else "it was not asked"
            sample = QualitySample(basis=self._study.gate.basis, error=why)
            outcome = outcome.model_copy(update={"quality_sample": sample})
        return self.journal.finish(launch, outcome)

    def verdict(self) -> None:
        """It stands in the trials' own failures."""

    def after(self, launch: Launch) -> None:
        """Without the baseline's score no other means anything, so the night is not spent."""
        sample, is_own = launch.outcome and launch.outcome.quality_sample, self._is_own(launch.config)
        if sample and sample.error and is_own and launch.state == "complete":
            message = f"the baseline's quality could not be scored: {sample.error}"
            self.journal.end(Stop(reason="faults", message=message))
        self.review()

    def review(self) -> None:
        """A later score, or another limit in the spec, may refuse a trial or let it back in."""
        self._board = board = scoreboard(self._study, self.journal.launches)
        self._refused: list[dict[str, object]] = []
        for trial in self.journal.trials:
            if trial.outcome and (trial.failure is None or trial.failure.kind == "low_quality"):
                failure = board and board.failure_of(trial.config)
                if failure != trial.failure:
                    self.journal.note(trial, outcome=trial.outcome.model_copy(update={"failure": failure}))
                if failure and (changes := self._changes(trial.config)):
                    self._refused.append(changes)

    def rules_out(self, config: Config) -> bool:
        """It has all the changes of a config that was refused. More of them would pass only by luck."""
        changes = self._changes(config) if self._refused else {}
        return any(
            all(name in changes and changes[name] == v for name, v in each.items()) for each in self._refused
        )

    def _changes(self, config: Config) -> dict[str, object]:
        new, old = FLAGS.numerics(config), FLAGS.numerics(self._study.baseline)
        return {name: new.get(name) for name in new | old if new.get(name) != old.get(name)}

    def _is_own(self, config: Config) -> bool:
        return not self._changes(config)

    def _owed(self) -> list[Launch]:
        """The baseline first, and then the trials that may be exported."""
        board, gate, launches = self._board, self._study.gate, self.journal.launches
        if not (board and gate):
            return []
        asked = {numerics_key(each.config) for each in launches if each.state == "running"}
        unscored = [
            trial for trial in self.journal.trials if trial.curve and board.needs_scoring(trial.config)
        ]
        if not unscored or (gate.is_by_agreement and all(self._is_own(trial.config) for trial in unscored)):
            return []
        now = conclude(self._study, self._space.allowed(launches), None)
        finalists = {side.trial.number for contest in now.contests[-1:] for side in contest.finalists}
        matter = finalists | {each.launch.number for each in now.front}
        others = [trial for trial in unscored if trial.number in matter and not self._is_own(trial.config)]
        crashes = sum(
            e.purpose == "quality" and e.state == "pruned" and self._is_own(e.config) for e in launches
        )
        own = [trial for trial in unscored if self._is_own(trial.config) and crashes < 2]
        first = own[:1] if others or not gate.is_by_agreement else []
        left = first or [trial for trial in others if not board.has_run_out_of_attempts(trial.config)]
        return [trial for trial in left if numerics_key(trial.config) not in asked]
