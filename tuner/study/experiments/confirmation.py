"""The confirmation as an experiment: it launches whichever side is due, and stores each decision."""

import math
from dataclasses import replace

from tuner.comparison.confirmation import Confirmation
from tuner.comparison.finalists import EstimatedMerits
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.succession import confirmations
from tuner.comparison.verdict import Conclusion, conclude
from tuner.core.launch import Launch, Outcome, Stop
from tuner.execution.assignment import Assignment
from tuner.quality.reference import (
    expected_answers,
    probe_tokens,
)
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.durations import confirmation_seconds, trial_seconds
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.experiments.confirmation_loads import (
    assignment_for,
)
from tuner.study.experiments.quality_gate import exportable
from tuner.study.journal import NODES_LOST, Journal
from tuner.study.time_budget import MOST_FOR_A_SOAK

_LAUNCHES_FOR_SEVERAL_FINALISTS = 15
_SHORTEST_STRESS_S = 30.0


class ConfirmationExperiment(Experiment[Conclusion]):
    def __init__(
        self, study: StudyDefinition, space: Space, journal: Journal, estimated_merits: EstimatedMerits = dict
    ) -> None:
        self._estimated_merits = estimated_merits
        self._study, self._space, self.journal = study, space, journal
        self._seconds_left = math.inf
        for record in journal.confirmations:
            if record.decision and not record.decision.is_settled:  # it goes on by today's rules
                journal.keep(record.model_copy(update={"decision": None}))

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        self._seconds_left = remaining.seconds
        needed_s = confirmation_seconds(self._study, self.journal.launches)
        held = self._stored(hurried=remaining.seconds < _LAUNCHES_FOR_SEVERAL_FINALISTS * needed_s)
        if not (held and self._study.confirm):
            return None
        current = held[-1]
        side = current.next_side()
        if side is None or not (current.finalists or _may_meet_slo(current.baseline)):
            return None
        if not self._space.has_room_for(side.trial.config):
            self.journal.end(NODES_LOST)
            return None
        if remaining.seconds < needed_s:
            self.journal.end(Stop(reason="time", message="the time budget has no room for another launch"))
            return None
        self.journal.keep(current.record)
        return self.journal.add(
            "confirmation", side.trial.config, confirms=side.trial.number, comparison=current.id
        )

    def assignment(self, launch: Launch) -> Assignment:
        launches = self.journal.launches
        confirmation = confirmations(self._study, self._allowed, self.journal.confirmations)[-1]
        side = next(each for each in confirmation.sides if each.trial.number == launch.confirms)
        assignment = assignment_for(self._study, confirmation, side)
        if self._study.soak_s and _is_due_a_soak(confirmation, side):
            soak_s = min(self._study.soak_s, MOST_FOR_A_SOAK * self._seconds_left)
            is_searched = assignment.search and not assignment.levels
            load = None if is_searched or not side.found else side.found.point.load
            assignment = replace(assignment, soak_s=soak_s, soak_load=load)
        was_stressed = any(each.outcome and each.outcome.stress for each in side.measured)
        if side is confirmation.favourite and not was_stressed:
            stress_s = min(self._seconds_left / 10, max(_SHORTEST_STRESS_S, trial_seconds(launches) / 2))
            assignment = replace(assignment, stress_s=stress_s)
        # Garbage can come and go from launch to launch.
        expected = expected_answers(self._study.flags, launch.config, self.journal.trials)
        if self._study.output_check and expected:
            tokens = probe_tokens(self._study)
            return replace(assignment, asks_probes=True, reference=expected, probe_tokens=tokens)
        return assignment

    @property
    def _allowed(self) -> list[Launch]:
        return exportable(self._study, self.journal.launches, self._space.allowed(self.journal.launches))

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        soak = outcome.soak and outcome.soak.model_copy(update={"asked_s": self._study.soak_s})
        finished = self.journal.finish(launch, outcome.model_copy(update={"soak": soak}))
        self._stored()
        return finished

    def verdict(self) -> Conclusion:
        return conclude(self._study, self._allowed, self.journal.confirmations, self.journal.stop)

    def _stored(self, *, hurried: bool = False) -> list[Confirmation]:
        """The study's confirmations. The decision of each that has begun is stored."""
        held = confirmations(
            self._study,
            self._allowed,
            self.journal.confirmations,
            hurried=hurried,
            estimated_merits=self._estimated_merits,
        )
        for confirmation in held:
            if confirmation.launches:
                self.journal.keep(confirmation.record)
        return held


def _may_meet_slo(own: RelaunchedBaseline) -> bool:
    """One launch can be twice as slow as the next, or crash by bad luck."""
    return own.found is None or own.found.violation(own.goal) <= 1


def _is_due_a_soak(confirmation: Confirmation, side: RelaunchedTrial) -> bool:
    """Whichever may be exported, once. After a slowdown all are, so that they compare as they last."""
    if any(each.slowdowns for each in confirmation.sides):
        return True
    may_stay = side is confirmation.baseline and bool(side.measured or not confirmation.rounds.leads_clearly)
    return confirmation.owes_a_soak(side) and (may_stay or side is confirmation.favourite)
