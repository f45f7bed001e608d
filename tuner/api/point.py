"""Chooses another of a result's measured points, and launches nothing."""

from collections.abc import Mapping
from typing import Any

from tuner.comparison.comparison import as_ratio
from tuner.comparison.policies import is_worthwhile
from tuner.comparison.verdict import at_the_peak
from tuner.core.errors import BadInput, NoSuchPoint
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.core.goal import Goal, broken_limits
from tuner.core.metrics import ADDED_UP_OVER_REPLICAS, latency_limits
from tuner.engines.specs import checked_keys
from tuner.report import phrases
from tuner.report.notices import sentence
from tuner.results.notice import Notice, notice
from tuner.results.operating_point import operating_point
from tuner.results.result import OperatingPoint, Result
from tuner.results.servable import servable_points
from tuner.sizing.shortfall import shortfall


def pick(
    result: Result,
    *,
    prefer: str | None = None,
    slo: Mapping[str, Any] | None = None,
    trial: int | None = None,
    load: float | None = None,
    replicas: int = 1,
) -> Result:
    """The result with that point as its best. `slo` changes the limits that it names; None drops one."""
    goal = whole = goal_with(result, prefer, slo or {})
    shared = {name: limit / replicas for name, limit in goal.slo.items() if name in ADDED_UP_OVER_REPLICAS}
    goal = goal.model_copy(update={"slo": goal.slo | shared})
    if goal == result.goal and trial is None and load is None and result.best:
        return result
    pool = servable_points(result, goal)
    pool = (at_the_peak(pool) if trial is None else []) or pool
    front = pareto_front(pool, goal)
    chosen = _choose(result, _matching(result, pool, trial, load), goal, front, whole)

    def shown(candidate: Candidate) -> OperatingPoint:
        stored = (each for each in (result.best, result.baseline, *result.front) if _is_at(each, candidate))
        point = next(stored, None) or operating_point(candidate, goal, candidate.point.devices, ())
        broken = broken_limits(candidate.point.as_offered, goal.slo)
        return point.model_copy(update={"broken_limits": list(broken)})

    own = preferred([each for each in pool if each.launch.is_baseline], goal, front)
    changes: dict[str, Any] = {
        **goal.model_dump(),
        "best": shown(chosen),
        "baseline": own and shown(own),
        "front": [shown(each) for each in (front if chosen in front else [*front, chosen])],
        "nearest_miss": None,
        "spec": result.spec.with_keys(goal.model_dump()),
    }
    if not _is_at(result.best, chosen):
        rescues = own is None or own.violation(goal) > 0
        is_own = chosen.launch.is_baseline
        kept = "unfinished" if result.verdict == "unfinished" else "keep_baseline"
        verdict = kept if is_own else "rescued" if rescues else "unconfirmed"
        notices = [_picked_by_hand(result, chosen, own, goal), *result.notices]
        if chosen not in front:
            notices.append(notice("not_on_front", chosen.launch.number, load=str(chosen.point.load)))
        changes |= {"verdict": verdict, "gain": None, "best_lossless": None, "changes": [], "bottlenecks": {}}
        changes |= {"notices": notices, "warnings": [sentence(each) for each in notices]}
    return result.model_copy(update=changes | {"shortfall": None})


def _picked_by_hand(result: Result, chosen: Candidate, own: Candidate | None, goal: Goal) -> Notice:
    metric, ratio, measured = goal.gain_metric, None, None
    if own and own.launch is not chosen.launch and metric in own.point.metrics:
        ratio = as_ratio(chosen.merit(metric, goal) - own.merit(metric, goal))
        measured = {
            side: {"metrics": {metric: each.point.metrics[metric]}, "load": str(each.point.load)}
            for side, each in (("chosen", chosen), ("baseline", own))
        }
    return notice(
        "picked_by_hand",
        verdict=result.verdict,
        best_trial=result.best.trial if result.best else None,
        best_load=str(result.best.load) if result.best else None,
        ratio=ratio,
        metric=metric,
        measured=measured,
    )


def goal_with(result: Result, prefer: str | None, slo: Mapping[str, Any]) -> Goal:
    lifted = {name for name, limit in slo.items() if limit is None or str(limit).lower() == "none"}
    asked = {f"slo.{name}": 0.5 if name in lifted else limit for name, limit in slo.items()}
    checked = checked_keys(asked | {"prefer": prefer or result.prefer})
    gone = {name.lower().replace("-", "_") for name in lifted}
    limits = {name: limit for name, limit in (result.slo | checked.slo).items() if name not in gone}
    if result.goal.needs_goodput and latency_limits(limits) != latency_limits(result.slo):
        raise BadInput(
            "its goodput was counted against the study's own limits. For others, run the spec again."
        )
    return Goal(slo=limits, objectives=result.objectives, prefer=checked.prefer)


def _matching(
    result: Result, pool: list[Candidate], trial: int | None, load: float | None
) -> list[Candidate]:
    if trial is not None and not (pool := [each for each in pool if each.launch.number == trial]):
        raise BadInput(f"trial {trial} {_why_not_servable(result, trial)}")
    loads = sorted({each.point.amount for each in pool})
    if load is not None and pool and load not in loads:
        whose = "no trial was" if trial is None else f"trial {trial} was not"
        raise BadInput(f"{whose} measured at {load:g}. Choose from: {', '.join(f'{n:g}' for n in loads)}.")
    return [each for each in pool if load in (None, each.point.amount)]


def _why_not_servable(result: Result, number: int) -> str:
    trial = next((each for each in result.trials if each.number == number), None)
    if trial is None:
        measured = ", ".join(str(each.number) for each in result.trials if each.state == "complete") or "none"
        again = next((each.confirms for each in result.confirmations if each.number == number), None)
        what = "is not one of this study's" if again is None else f"is a relaunch of trial {again}"
        return f"{what}. Those that were measured are: {measured}."
    launches = (each for each in (trial, *result.confirmations) if each is trial or each.confirms == number)
    if failure := next((each.failure for each in launches if each.state == "pruned"), trial.failure):
        return f"can't be served: it failed with {failure.kind}: {failure.cause}"
    if trial.awaits_score:
        return "has not passed the quality gate yet. To score it, run its spec with `--try` and its changes."
    return "has no figures for the objectives yet." if trial.in_space else "lies outside the search space."


def _choose(
    result: Result, pool: list[Candidate], goal: Goal, front: list[Candidate], whole: Goal
) -> Candidate:
    """`goal` is one replica's, and `whole` that of them all."""
    leader = preferred(pool, goal, front)
    if leader is None:
        if any(trial.state == "complete" for trial in result.trials):
            raise NoSuchPoint(f"no trial measured {goal.leading_metric}.")
        raise NoSuchPoint("no config has worked.")
    if broken := broken_limits(leader.point.as_offered, goal.slo):
        metrics = leader.point.as_offered
        misses = (phrases.quantity(n, metrics[n]) if n in metrics else f"no {n}" for n in broken)
        nearest = f"trial {leader.launch.number} at {leader.point.load}, with {' and '.join(misses)}"
        needs_more = shortfall(result.model_copy(update={"slo": whole.slo, "best": None}))
        advice = (
            f"{sentence(needs_more)} Export them with --replicas." if needs_more else "Loosen it with --slo."
        )
        if "queue_growth" in broken and not needs_more:
            advice = "It keeps up with none of the measured rates. Tune with request_rate: auto."
        raise NoSuchPoint(f"no measured point meets the SLO. The nearest is {nearest}. {advice}")
    # A lead inside the noise does not unseat the config that the study settled on.
    settled = [each for each in pool if result.best and each.launch.number == result.best.trial]
    holder = preferred(settled, goal, front)
    if holder is None or holder.violation(goal):
        return leader
    lead = leader.merit(goal.gain_metric, goal) - holder.merit(goal.gain_metric, goal)
    return leader if is_worthwhile(lead) else holder


def _is_at(point: OperatingPoint | None, candidate: Candidate) -> bool:
    place = candidate.launch.number, candidate.point.amount
    return point is not None and (point.trial, point.amount) == place
