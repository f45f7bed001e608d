"""The confirmation as an experiment: it launches whichever side of the current confirmation is due."""

import math
from dataclasses import replace

from tuner.comparison.confirmation import Confirmation
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.succession import confirmations
from tuner.comparison.turns import EDGE_TOLERANCE
from tuner.comparison.verdict import Conclusion, conclude
from tuner.core.goal import slo_violation
from tuner.core.launch import Launch, Outcome, Stop
from tuner.core.metrics import latency_limits
from tuner.core.point import Load, Point
from tuner.execution.assignment import Assignment
from tuner.load.curve import FINE
from tuner.quality.reference import (
    expected_answers,
    probe_tokens,
)
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.durations import confirmation_seconds, trial_seconds
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.experiments.quality_gate import exportable
from tuner.study.journal import NODES_LOST, Journal
from tuner.workload.plan import load_search

# A point that uses this much of a limit may break it next time.
_TIGHT = 0.75
_LAUNCHES_FOR_SEVERAL_FINALISTS = 15
_SHORTEST_STRESS_S = 30.0


class ConfirmationExperiment(Experiment[Conclusion]):
    def __init__(self, study: StudyDefinition, space: Space, journal: Journal) -> None:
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
        assignment = _assignment(self._study, confirmation, side)
        if self._study.soak_s and _is_due_a_soak(confirmation, side):
            soak_s = min(self._study.soak_s, self._seconds_left / 3)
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
        held = confirmations(self._study, self._allowed, self.journal.confirmations, hurried=hurried)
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


def _assignment(study: StudyDefinition, confirmation: Confirmation, side: RelaunchedTrial) -> Assignment:
    goal, found, is_first = study.goal, side.found, not side.measured
    levels = _levels(study, confirmation, side) if is_first else _loads_of(side.measured[0])
    fixed = Assignment(goal, levels, confirms=True, is_repeat=True)
    is_peak = found is not None and found.point.stretch == "typical"
    if study.workload.levels or (goal.prefer != "throughput" and levels and not is_peak):
        return fixed
    # Each side's first edge is one draw. More rounds at those loads would only confirm its luck.
    keeps_its_edge = not confirmation.finalists or (
        confirmation.rounds.leads_clearly and not confirmation.rounds.is_in_doubt
    )
    if found and not (is_peak or found.violation(goal)) and keeps_its_edge:
        return _from_its_trials_edge(study, confirmation, side, found.point) if is_first else fixed
    start = max((load.amount for load in levels), default=None)
    search = load_search(study.workload, study.traffic, goal.slo, start, FINE, with_single_user=False)
    # A knee is narrowed down once. An SLO's edge moves from launch to launch, and that is the noise to judge.
    if search.seeks_knee and not (is_first and not (side is confirmation.baseline and found)):
        return fixed
    return replace(fixed, search=search, levels=[] if is_first else levels)


def _from_its_trials_edge(
    study: StudyDefinition, confirmation: Confirmation, side: RelaunchedTrial, edge: Point
) -> Assignment:
    """Just where the edge lies decides nothing. But a slow trial must not cost the baseline its load."""
    known = study.workload, study.traffic, study.goal.slo
    search = load_search(*known, edge.amount, FINE, with_single_user=False, to_beat=0)
    if side is confirmation.baseline and confirmation.finalists and not search.seeks_knee:
        return Assignment(study.goal, search=search, is_brief=True, is_repeat=True)
    return Assignment(study.goal, [edge.load], confirms=True, backs_off=True, is_repeat=True)


def _loads_of(launch: Launch) -> list[Load]:
    return sorted((point.load for point in launch.curve), key=lambda load: load.amount)


def _levels(study: StudyDefinition, confirmation: Confirmation, side: RelaunchedTrial) -> list[Load]:
    """Its preferred load, and a neighbour that noise could make the preferred one."""
    if side.found is None:
        return study.workload.levels
    point, slo = side.found.point, study.goal.slo
    curve = sorted(side.trial.curve, key=lambda each: each.amount)
    index = curve.index(point)
    if point.stretch == "typical":  # any of its speeds may be too much at the peak
        return [each.load for each in curve[: index + 1]]
    ceilings = {name: limit * _TIGHT for name, limit in latency_limits(slo).items()}
    lower = curve[:index][-1:] if slo_violation(point.metrics, ceilings) else []
    higher = [p for p in curve[index + 1 :][:1] if 0 < slo_violation(p.metrics, slo) <= EDGE_TOLERANCE]
    own = [each.load for each in ([*lower, point, *higher] if study.goal.prefer == "throughput" else [point])]
    if side is not confirmation.baseline or not study.workload.levels:
        return own
    # A slow trial must not cost the baseline a whole level.
    out_of_doubt = [
        each.load
        for each in curve
        if confirmation.rounds.leads_clearly and not 0 < slo_violation(each.metrics, slo) <= 1
    ]
    theirs = [each.found.point.load for each in confirmation.finalists if each.found]
    return [
        load for load in study.workload.levels if load in own or (load in theirs and load not in out_of_doubt)
    ]
