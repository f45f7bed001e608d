"""The loads at which a confirmation measures each side again."""

from collections.abc import Mapping
from dataclasses import replace

from tuner.comparison.confirmation import Confirmation
from tuner.comparison.relaunched import RelaunchedTrial
from tuner.comparison.turns import EDGE_TOLERANCE
from tuner.core.goal import slo_violation
from tuner.core.launch import Launch
from tuner.core.metrics import latency_limits
from tuner.core.point import Load, Point
from tuner.execution.assignment import Assignment
from tuner.load.curve import FINE
from tuner.storage.definition import StudyDefinition
from tuner.workload.plan import load_search

# A point that uses this much of a limit may break it next time.
_TIGHT = 0.75


def assignment_for(study: StudyDefinition, confirmation: Confirmation, side: RelaunchedTrial) -> Assignment:
    goal, found, is_first = study.goal, side.found, not side.measured
    levels = _first_levels(study, confirmation, side) if is_first else _loads_of(side.measured[0])
    fixed = Assignment(goal, levels, confirms=True, is_repeat=True)
    if study.workload.levels:
        return fixed
    # A trace's trials replay its typical stretch, so their loads say little of its peak.
    knows_its_load = found is not None and found.point.stretch != "typical"
    if goal.prefer != "throughput" and levels and (knows_its_load or found is None):
        return fixed
    if found and knows_its_load and not found.violation(goal) and _keeps_its_edge(confirmation):
        return _from_its_trials_edge(study, confirmation, side, found.point) if is_first else fixed
    start = max((load.amount for load in levels), default=None)
    search = load_search(study.workload, study.traffic, goal.slo, start, FINE, with_single_user=False)
    # A knee is narrowed down once. An SLO's edge moves from launch to launch, and that is the noise to judge.
    has_its_knee = not is_first or (side is confirmation.baseline and found is not None)
    if search.seeks_knee and has_its_knee:
        return fixed
    return replace(fixed, search=search, levels=[] if is_first else levels)


def _keeps_its_edge(confirmation: Confirmation) -> bool:
    """A side's first edge is one draw. Where the lead is in doubt, more rounds there only confirm luck."""
    if not confirmation.finalists:
        return True
    return confirmation.rounds.leads_clearly and not confirmation.rounds.is_in_doubt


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


def _first_levels(study: StudyDefinition, confirmation: Confirmation, side: RelaunchedTrial) -> list[Load]:
    if side.found is None:
        return study.workload.levels
    point, curve = side.found.point, sorted(side.trial.curve, key=lambda each: each.amount)
    if point.stretch == "typical":  # any of its speeds may be too much at the peak
        return [each.load for each in curve[: curve.index(point) + 1]]
    own = (
        _with_neighbours(point, curve, study.goal.slo) if study.goal.prefer == "throughput" else [point.load]
    )
    if side is not confirmation.baseline or not study.workload.levels:
        return own
    # A slow trial must not cost the baseline a whole level, so it is also measured where the finalists are.
    theirs = [each.found.point.load for each in confirmation.finalists if each.found]
    if confirmation.rounds.leads_clearly:  # then only where it may have missed the SLO by bad luck
        settled = [each.load for each in curve if not 0 < slo_violation(each.metrics, study.goal.slo) <= 1]
        theirs = [load for load in theirs if load not in settled]
    return [load for load in study.workload.levels if load in own or load in theirs]


def _with_neighbours(point: Point, curve: list[Point], slo: Mapping[str, float]) -> list[Load]:
    """Its load, and a neighbour that noise could make the preferred one."""
    index, loads = curve.index(point), [point.load]
    ceilings = {name: limit * _TIGHT for name, limit in latency_limits(slo).items()}
    if index > 0 and slo_violation(point.metrics, ceilings):
        loads.insert(0, curve[index - 1].load)
    if index + 1 < len(curve) and 0 < slo_violation(curve[index + 1].metrics, slo) <= EDGE_TOLERANCE:
        loads.append(curve[index + 1].load)
    return loads
