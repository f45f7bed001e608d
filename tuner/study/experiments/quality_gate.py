"""The quality gate: what each launch is asked, and which trials are refused.

A score is taken inside a trial. A launch of its own is needed only where that failed, or where the trial is
older than today's questions.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.comparison.verdict import conclude
from tuner.core.config import Config, Difference
from tuner.core.failure import Failure
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch, Outcome, Stop
from tuner.core.quality_sample import QualitySample
from tuner.execution.assignment import Assignment
from tuner.quality.decision import GateDecision
from tuner.quality.reference import shortest_context
from tuner.quality.task import QualityTask
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.journal import Journal
from tuner.study.retune.quality import MOST_ATTEMPTS


def gate_decision(study: StudyDefinition, launches: Sequence[Launch]) -> GateDecision | None:
    """None where the gate is off."""
    if study.gate is None:
        return None
    if predecessor := study.predecessor:
        return GateDecision(
            study.flags,
            study.gate,
            study.baseline,
            launches,
            predecessor.quality,
            predecessor.accepted.quality,
        )
    return GateDecision(study.flags, study.gate, study.baseline, launches)


def exportable(study: StudyDefinition, launches: Sequence[Launch], allowed: Sequence[Launch]) -> list[Launch]:
    """Those of `allowed` that may be exported: one that changes numerics must have been compared.

    Where the baseline has only ever failed, the most precise config has nothing to be compared with.
    """
    if (scores := gate_decision(study, launches)) is None:
        return list(allowed)
    states = {launch.state for launch in launches if scores.is_baselines(launch.config)}
    needs_a_stand_in = "pruned" in states and "complete" not in states

    def is_held_back(config: Config) -> bool:
        stands_in = needs_a_stand_in and (scores.is_reference(config) or scores.would_be_reference(config))
        return scores.scores_of(config) == [] and not stands_in

    return [launch for launch in allowed if not (launch.curve and is_held_back(launch.config))]


class QualityGate(Experiment[None]):
    def __init__(self, study: StudyDefinition, space: Space, journal: Journal) -> None:
        self._study, self._space, self.journal = study, space, journal
        self._first_of_the_run = len(journal.launches)  # a new run tries again what could not be scored
        self._review()

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        asked = {
            self._study.flags.numerics_key(each.config)
            for each in self.journal.launches
            if each.state == "running"
        }
        for launch in self._unscored(self._scores) if self._scores else ():
            if self._study.flags.numerics_key(launch.config) not in asked and self._space.has_room_for(
                launch.config
            ):
                trial = launch.number if launch.confirms is None else launch.confirms
                return self.journal.add(
                    "quality", launch.config, confirms=trial, reason="it has no quality score"
                )
        return None

    def assignment(self, launch: Launch) -> Assignment:
        return Assignment(self._study.goal)

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        if self._study.gate and outcome.failure:
            sample = QualitySample(basis=self._study.gate.basis, error=outcome.failure.cause)
            outcome = outcome.model_copy(update={"quality_sample": sample})
        return self.journal.finish(launch, outcome)

    def verdict(self) -> None:
        """It stands in the trials' own failures."""

    def task_for(self, launch: Launch) -> QualityTask | None:
        scores, task = self._scores, self._study.quality_task
        is_scored = launch.is_trial or launch.is_only_scored
        if not (scores and task and is_scored and scores.needs_scoring(launch.config)):
            return None
        task = replace(task, context=shortest_context(self._study))
        if scores.reference and not scores.would_be_reference(launch.config):
            return replace(task, reference=tuple(scores.text), can_wait=self._can_wait(launch.config))
        points = (p for each in self.journal.launches if each.config == launch.config for p in each.curve)
        return replace(
            task, tokens_per_s=max((p.metrics["throughput"] * p.devices for p in points), default=0)
        )

    def judged(self, launch: Launch, outcome: Outcome) -> Outcome:
        """A trial's outcome, as a failure if its numerics are refused. Its points stay, for the report."""
        scores = gate_decision(
            self._study, [*self.journal.launches, launch.model_copy(update={"outcome": outcome})]
        )
        if scores is None or not launch.is_trial or outcome.failure:
            return outcome
        return outcome.model_copy(update={"failure": self._failure_of(launch.config, scores)})

    def after(self, launch: Launch) -> None:
        """The user's questions or scorer mean nothing without the baseline's score, so the run ends."""
        self._review()
        gate, sample = self._study.gate, launch.outcome and launch.outcome.quality_sample
        is_needed = gate and not gate.is_by_agreement and not self._changes(launch.config)
        if is_needed and sample and sample.error and launch.state == "complete":
            message = f"the baseline's quality could not be scored: {sample.error}"
            self.journal.end(Stop(reason="faults", message=message))

    def rules_out(self, config: Config) -> bool:
        """It has all the changes of a config that was refused. With more, it would pass only by luck."""
        changes = self._changes(config) if self._refused else []
        return any(all(change in changes for change in refused) for refused in self._refused)

    def _can_wait(self, config: Config) -> bool:
        """Each checkpoint's score is wanted, and so is the best lossless config behind a lossy one."""
        study = self._study
        has_lossy_rivals = any(study.is_lossy(trial.config) for trial in self.journal.trials if trial.curve)
        is_same_checkpoint = config.flags.get(CHECKPOINT) == study.baseline.flags.get(CHECKPOINT)
        return is_same_checkpoint and (study.is_lossy(config) or not has_lossy_rivals)

    def _review(self) -> None:
        """A later score, or another limit in the spec, may refuse a trial or let it back in."""
        self._scores = scores = gate_decision(self._study, self.journal.launches)
        self._refused: list[list[Difference]] = []
        for trial in self.journal.trials:
            if trial.outcome and (trial.failure is None or trial.failure.kind == "low_quality"):
                failure = self._failure_of(trial.config, scores) if scores else None
                if failure != trial.failure:
                    self.journal.note(trial, outcome=trial.outcome.model_copy(update={"failure": failure}))
                if scores and scores.refusal_of(trial.config) and (changes := self._changes(trial.config)):
                    self._refused.append(changes)

    def _failure_of(self, config: Config, scores: GateDecision) -> Failure | None:
        is_comparable = scores.needs_scoring(config) and not scores.would_be_reference(config)
        if is_comparable and not self._has_attempts_left(config, scores):
            cause = f"it could not be scored: {scores.errors_of(config)[-1]}"
            return Failure(kind="low_quality", cause=cause, advice="The same command tries it again.")
        return scores.refusal_of(config)

    def _has_attempts_left(self, config: Config, scores: GateDecision) -> bool:
        return len(scores.errors_of(config, self._first_of_the_run)) < MOST_ATTEMPTS

    def _changes(self, config: Config) -> list[Difference]:
        return self._study.flags.changed_numerics(config, self._study.baseline)

    def _unscored(self, scores: GateDecision) -> list[Launch]:
        """The launches that are owed a score: the baseline's first, and then those that may be exported."""
        measured = [launch for launch in self.journal.launches if launch.curve]
        owed = [each for each in measured if self._is_owed_a_score(each.config, scores)]
        # The baseline's can wait for something to compare. A retune's can't: it may become the accepted one.
        is_optional = self._study.gate and self._study.gate.is_by_agreement and not self._study.predecessor
        if not owed or (is_optional and all(scores.is_baselines(each.config) for each in measured)):
            return []
        wanted = [trial for trial in self._might_be_exported() if not scores.is_baselines(trial.config)]
        if own := [launch for launch in owed if scores.is_baselines(launch.config)]:
            return own if wanted or not is_optional else []
        return [trial for trial in wanted if trial in owed]

    def _is_owed_a_score(self, config: Config, scores: GateDecision) -> bool:
        return scores.needs_scoring(config) and self._has_attempts_left(config, scores)

    def _might_be_exported(self) -> list[Launch]:
        now = conclude(
            self._study, self._space.allowed(self.journal.launches), self.journal.confirmations, None
        )
        finalists = now.confirmations[-1].finalists if now.confirmations else []
        identity = self._study.flags.identity
        asked_for = {identity(config) for config in self._study.search.tries}
        own = (trial for trial in self.journal.trials if identity(trial.config) in asked_for)
        return [*(side.trial for side in finalists), *(each.launch for each in now.front), *own]
