"""Decides what a launch measures, from what the study knows so far."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.analysis.contest import EDGE_TOLERANCE, Contest, Side
from tuner.analysis.precision import has_real_weights, is_judged_by, reference_launch
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.goal import slo_violation
from tuner.core.records import Launch, Load
from tuner.engines.registry import FLAGS
from tuner.load.assignment import Assignment
from tuner.load.curve import COARSE, FINE, LoadSearch
from tuner.search.definition import Definition

# A point that uses this much of a limit may break it next time.
_TIGHT = 0.75


def for_trial(definition: Definition, launch: Launch, allowed: Sequence[Launch]) -> Assignment:
    goal, trials = definition.goal, [each for each in allowed if each.is_trial]
    is_baseline = launch.purpose == "baseline"
    front = pareto_front(candidates(trials, goal), goal)
    busiest = preferred(front, goal.model_copy(update={"prefer": "throughput"}))
    search = LoadSearch(
        goal.slo, busiest.point.concurrency if busiest else None, FINE if is_baseline else COARSE
    )
    reference = reference_launch(trials)
    checks = definition.output_check and has_real_weights(definition.baseline)
    is_judged = checks and reference is not None and is_judged_by(launch.config, reference)
    expected = reference.outcome.answers if is_judged and reference and reference.outcome else []
    # A new engine may garble every config, so only a baseline that matched the old answers takes over.
    if checks and definition.predecessor and not (reference and reference.purpose == "baseline"):
        expected = definition.predecessor.answers or expected
    differs = reference is None or FLAGS.numerics(launch.config) != FLAGS.numerics(reference.config)
    return Assignment(
        levels=definition.workload.levels,
        search=None if definition.workload.levels else search,
        goal=goal,
        rivals=[] if is_baseline else [candidate.point for candidate in front],
        asks_probes=checks and (differs or bool(expected)),
        reference=expected,
    )


def for_confirmation(definition: Definition, contest: Contest, side: Side) -> Assignment:
    goal, found = definition.goal, side.found
    is_first, is_baseline = not side.measured, side is contest.baseline
    levels = [point.load for point in side.measured[0].curve] if side.measured else _levels(definition, side)
    start = max((load.concurrency or 1 for load in levels), default=None)
    search = LoadSearch(goal.slo, start, FINE, with_single_user=False)
    # A knee is narrowed down once. An SLO's edge moves from launch to launch, and that is the noise to judge.
    searches = not search.seeks_knee or (is_first and not (is_baseline and found))
    fixed = Assignment(levels=levels, goal=goal, confirms=True, stresses=is_first and not is_baseline)
    if definition.workload.levels or not searches or (goal.prefer != "throughput" and levels):
        return fixed
    return replace(fixed, search=search, levels=[] if is_first else levels)


def _levels(definition: Definition, side: Side) -> list[Load]:
    """Its preferred load, and a neighbour that noise could make the preferred one."""
    if side.found is None:
        return definition.workload.levels
    point, slo = side.found.point, definition.goal.slo
    curve = sorted(side.trial.curve, key=lambda each: each.amount)
    index = curve.index(point)
    ceilings = {name: limit * _TIGHT for name, limit in slo.items() if name.endswith("_ms")}
    lower = curve[:index][-1:] if slo_violation(point.metrics, ceilings) else []
    higher = [p for p in curve[index + 1 :][:1] if 0 < slo_violation(p.metrics, slo) <= EDGE_TOLERANCE]
    neighbours = definition.goal.prefer == "throughput"
    return [each.load for each in ([*lower, point, *higher] if neighbours else [point])]
