"""The confirmation as an experiment: it launches whichever side of the current contest is due."""

import math
from dataclasses import replace

from tuner.analysis import precision
from tuner.analysis.comparison import EDGE_TOLERANCE
from tuner.analysis.contenders import Baseline, Contender
from tuner.analysis.contest import Contest
from tuner.analysis.contests import contests
from tuner.analysis.pacing import confirmation_seconds, trial_seconds
from tuner.analysis.verdict import Conclusion, conclude
from tuner.core.goal import slo_violation
from tuner.core.metrics import latency_limits
from tuner.core.records import Launch, Load, Outcome, Point, Stop
from tuner.execution.workloads import load_search
from tuner.load.assignment import Assignment
from tuner.load.curve import FINE
from tuner.search.definition import Definition
from tuner.search.space import Space
from tuner.study.experiment import UNLIMITED, Allowance, Experiment
from tuner.study.journal import NODES_LOST, Journal
from tuner.study.quality_gate import cleared

# A point that uses this much of a limit may break it next time.
_TIGHT = 0.75
_LAUNCHES_FOR_A_RACE = 15
_SHORTEST_STRESS_S = 30.0


class Confirmation(Experiment[Conclusion]):
    def __init__(self, study: Definition, space: Space, journal: Journal) -> None:
        self._study, self._space, self.journal = study, space, journal
        self._seconds_left = math.inf

    def ask(self, allowance: Allowance = UNLIMITED) -> Launch | None:
        launches, self._seconds_left = self.journal.launches, allowance.seconds
        needed_s = confirmation_seconds(self._study, launches)
        hurried = allowance.seconds < _LAUNCHES_FOR_A_RACE * needed_s
        held = contests(self._study, self._allowed, hurried=hurried)
        side = held[-1].next_side() if held and self._study.confirm else None
        if side is None or not (held[-1].finalists or _may_meet_slo(held[-1].baseline)):
            return None
        if not self._space.has_room_for(side.trial.config):
            self.journal.end(NODES_LOST)
        elif allowance.seconds < needed_s:
            self.journal.end(Stop(reason="time", message="the time budget has no room for another launch"))
        else:
            trial = side.trial
            return self.journal.add("confirmation", trial.config, confirms=trial.number, contest=held[-1].id)
        return None

    def assignment(self, launch: Launch) -> Assignment:
        launches = self.journal.launches
        contest = contests(self._study, self._allowed)[-1]
        side = next(s for s in contest.sides if s.trial.number == launch.confirms)
        assignment = _assignment(self._study, contest, side)
        if self._study.soak_s and _is_due_a_soak(contest, side):
            soak_s = min(self._study.soak_s, self._seconds_left / 3)
            is_searched = assignment.search and not assignment.levels
            load = None if is_searched or not side.found else side.found.point.load
            assignment = replace(assignment, soak_s=soak_s, soak_load=load)
        if side is contest.favourite and not any(
            each.outcome and each.outcome.stress for each in side.measured
        ):
            stress_s = min(self._seconds_left / 10, max(_SHORTEST_STRESS_S, trial_seconds(launches) / 2))
            assignment = replace(assignment, stress_s=stress_s)
        # Garbage can come and go from launch to launch.
        if self._study.output_check and (
            expected := precision.expected_answers(launch.config, self.journal.trials)
        ):
            tokens = precision.probe_tokens(self._study)
            return replace(assignment, asks_probes=True, reference=expected, probe_tokens=tokens)
        return assignment

    @property
    def _allowed(self) -> list[Launch]:
        return cleared(self._study, self.journal.launches, self._space.allowed(self.journal.launches))

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        soak = outcome.soak and outcome.soak.model_copy(update={"asked_s": self._study.soak_s})
        return self.journal.finish(launch, outcome.model_copy(update={"soak": soak}))

    def verdict(self) -> Conclusion:
        return conclude(self._study, self._allowed, self.journal.stop)


def _may_meet_slo(own: Baseline) -> bool:
    """One launch can be twice as slow as the next, or crash by bad luck."""
    return own.found is None or own.found.violation(own.goal) <= 1


def _is_due_a_soak(contest: Contest, side: Contender) -> bool:
    """Whichever may be exported, once. After a slowdown all are, so that they compare as they last."""
    if any(each.slowdowns for each in contest.sides):
        return True
    may_stay = side is contest.baseline and bool(side.measured or not contest.leads_clearly)
    return contest.owes_a_soak(side) and (may_stay or side is contest.favourite)


def _assignment(study: Definition, contest: Contest, side: Contender) -> Assignment:
    goal, found, is_first = study.goal, side.found, not side.measured
    levels = _levels(study, contest, side) if is_first else _loads_of(side.measured[0])
    fixed = Assignment(goal, levels, confirms=True, is_repeat=True)
    is_peak = found is not None and found.point.stretch == "typical"
    if study.workload.levels or (goal.prefer != "throughput" and levels and not is_peak):
        return fixed
    # Each side's first edge is one draw. More rounds at those loads would only confirm its luck.
    keeps_its_edge = not contest.finalists or (contest.leads_clearly and not contest.is_in_doubt)
    if found and not (is_peak or found.violation(goal)) and keeps_its_edge:
        return _from_its_trials_edge(study, contest, side, found.point) if is_first else fixed
    start = max((load.amount for load in levels), default=None)
    search = load_search(study.workload, study.traffic, goal.slo, start, FINE, with_single_user=False)
    # A knee is narrowed down once. An SLO's edge moves from launch to launch, and that is the noise to judge.
    if search.seeks_knee and not (is_first and not (side is contest.baseline and found)):
        return fixed
    return replace(fixed, search=search, levels=[] if is_first else levels)


def _from_its_trials_edge(study: Definition, contest: Contest, side: Contender, edge: Point) -> Assignment:
    """Just where the edge lies decides nothing. But a slow trial must not cost the baseline its load."""
    known = study.workload, study.traffic, study.goal.slo
    search = load_search(*known, edge.amount, FINE, with_single_user=False, to_beat=0)
    if side is contest.baseline and contest.finalists and not search.seeks_knee:
        return Assignment(study.goal, search=search, is_brief=True, is_repeat=True)
    return Assignment(study.goal, [edge.load], confirms=True, backs_off=True, is_repeat=True)


def _loads_of(launch: Launch) -> list[Load]:
    return sorted((point.load for point in launch.curve), key=lambda load: load.amount)


def _levels(study: Definition, contest: Contest, side: Contender) -> list[Load]:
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
    if side is not contest.baseline or not study.workload.levels:
        return own
    # A slow trial must not cost the baseline a whole level.
    out_of_doubt = [
        each.load for each in curve if contest.leads_clearly and not 0 < slo_violation(each.metrics, slo) <= 1
    ]
    theirs = [each.found.point.load for each in contest.finalists if each.found]
    return [
        load for load in study.workload.levels if load in own or (load in theirs and load not in out_of_doubt)
    ]
