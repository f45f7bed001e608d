"""One study: its search behind the quality gate, the explanation of its leader, and its confirmation."""

from collections.abc import Sequence
from dataclasses import replace

from optuna.samplers import BaseSampler

from tuner.core.failure import MAX_ATTEMPTS
from tuner.core.launch import Launch, Outcome, Stop, fault
from tuner.engines.resolver import Answers
from tuner.execution.assignment import Assignment
from tuner.results.result import Result
from tuner.search.sampler import sampler_for
from tuner.search.screen import Screen
from tuner.search.space import Space
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.storage.store import Store
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.experiments.confirmation import ConfirmationExperiment
from tuner.study.experiments.explanation import Explanation
from tuner.study.experiments.quality_gate import QualityGate
from tuner.study.experiments.search import SearchExperiment
from tuner.study.journal import StoredJournal
from tuner.study.result import study_result
from tuner.study.stored import first_served_version


class Study(Experiment[Result]):
    def __init__(
        self,
        definition: StudyDefinition,
        store: Store,
        earlier: Sequence[StoredStudy] = (),
        sampler: BaseSampler | None = None,
        answers: Answers | None = None,
    ) -> None:
        """`earlier` studies steer its search. A `sampler` takes the place of the one that the spec names."""
        self.definition, self._space = definition, Space(definition)
        self.journal = StoredJournal(definition, store)
        self._space.screen = Screen(self._space, answers, lambda: self.journal.trials, self.journal.skip)
        self._gate = QualityGate(definition, self._space, self.journal)
        if sampler is None:
            sampler = sampler_for(definition, self._space, self._gate.rules_out, earlier)
        self._search = SearchExperiment(
            definition, self._space, self.journal, store, sampler, self._gate.rules_out
        )
        self._explanation = Explanation(
            definition, self._space, self.journal, self._search, self._gate.rules_out
        )
        self._confirmation = ConfirmationExperiment(
            definition, self._space, self.journal, self._search.estimated_merits
        )
        self._explains_next = False

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        journal = self.journal
        self._space.capacities = remaining.capacities
        if journal.stop:
            return None
        if launch := self._gate.ask(remaining):
            return launch
        if not (self._explains_next and journal.is_waiting):
            self._explains_next = self._explanation.takes_the_next_trial(remaining)
        if self._explains_next:
            if journal.is_waiting:  # what is running may yet take the lead
                return None
            launch = self._explanation.ask(remaining)
        if launch := launch or self._search.ask(remaining):
            return launch
        end = self._search.verdict()
        # Confirmations take turns, with nothing of the study beside them.
        if end is None or journal.stop or journal.is_waiting:
            return None
        launch = self._explanation.ask(remaining) or self._confirmation.ask(remaining)
        if launch is None:
            journal.end(end)
        return launch

    def assignment(self, launch: Launch) -> Assignment:
        return replace(self._part_for(launch).assignment(launch), quality=self._gate.task_for(launch))

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        first, now = first_served_version(self.journal.launches), outcome.served_version
        if first and now and now != first:  # someone has upgraded the engine
            change = f"the engine changed from {first} to {now} during the study"
            outcome = fault("environment", change).model_copy(update={"served_version": now})
            message = f"{change}. Run again to start a study of the new one"
            self.journal.end(Stop(reason="faults", message=message))
        finished = self._part_for(launch).tell(launch, self._gate.judged(launch, outcome))
        self._gate.after(finished)
        self._search.update_optuna()  # the gate may have refused an earlier trial, or let one back in
        if finished.failure and finished.state == "fail" and self.journal.has_lost(launch.config):
            message = f"the machine failed {MAX_ATTEMPTS} launches of one config: {finished.failure.cause}"
            self.journal.end(Stop(reason="faults", message=message))
        return finished

    def verdict(self) -> Result:
        journal = self.journal
        return study_result(
            StoredStudy(
                self.definition, journal.stop, journal.launches, journal.confirmations, journal.skipped
            )
        )

    @property
    def has_more_to_explain(self) -> bool:
        return self._explanation.has_more_to_measure

    def _part_for(self, launch: Launch) -> Experiment[object]:
        if launch.is_only_scored:
            return self._gate
        if launch.is_explanation:
            return self._explanation
        return self._search if launch.is_trial else self._confirmation
