"""How a committed config serves under a newer workload or SLO."""

from collections.abc import Sequence
from statistics import fmean

from tuner.core.goal import Goal, broken_limits
from tuner.core.launch import Launch
from tuner.core.point import Load, Point
from tuner.results.notice import notice
from tuner.results.retuning import CheckFinding, UnderNewSpec


def mean_curve(launches: Sequence[Launch]) -> list[Point]:
    """At each load that all of them measured, lightest first."""
    curves = [{point.amount: point for point in launch.curve} for launch in launches]
    means = []
    for amount in sorted(set.intersection(*map(set, curves)) if curves else ()):
        each = [curve[amount].as_offered for curve in curves]
        names = [name for name in each[0] if all(name in metrics for metrics in each)]
        metrics = {name: float(f"{fmean(m[name] for m in each):.6g}") for name in names}
        means.append(Point(**curves[0][amount].load.model_dump(), metrics=metrics))
    return means


def under_new_spec(
    launches: Sequence[Launch], goal: Goal, exported: Load | None, threshold: float
) -> UnderNewSpec | None:
    """At the load that it was exported for or, where the spec has no such load, at the highest that holds.

    The exported load lies on the SLO's edge, so it may be over a limit by the threshold.
    """
    if not (curve := mean_curve(launches)):
        return None

    def excess(point: Point) -> float:
        return max(broken_limits(point.metrics, goal.slo).values(), default=0)

    holding = [point for point in curve if excess(point) <= threshold]
    if exported:  # a rate is not tried once a lower one was too much
        point = min(curve, key=lambda each: abs(each.amount - exported.amount))
    else:
        point = holding[-1] if holding else min(curve, key=excess)
    shown = dict.fromkeys(
        ["throughput", *goal.objectives, *goal.slo, *broken_limits(point.metrics, goal.slo)]
    )
    return UnderNewSpec(
        load=str(point.load),
        metrics={name: point.metrics[name] for name in shown if name in point.metrics},
        broken_limits=list(broken_limits(point.metrics, goal.slo)),
        holds=point in holding,
        holds_at=str(holding[-1].load) if holding else None,
        launches=len(launches),
    )


def finding_on(found: UnderNewSpec) -> CheckFinding:
    reasons = [notice("under_new_spec", **found.model_dump())]
    if found.holds:
        return CheckFinding("unchanged", reasons)
    return CheckFinding("regressed" if found.holds_at else "broken", reasons)
