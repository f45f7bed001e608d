"""The figures behind a report's charts."""

from collections.abc import Sequence
from typing import Any

from tuner.core.front import Candidate
from tuner.core.metrics import cost, higher_is_better
from tuner.deploy.exports.served import ServedConfig
from tuner.report import phrases
from tuner.results.result import Result, TrialSummary

USUAL_AXES = ("throughput", "e2e_p95_ms", "ttft_p95_ms", "tpot_p95_ms", "itl_p95_ms", "e2e_p50_ms")
_LABELS = {"throughput": "Tokens/s per device", "requests_per_s": "Requests/s", "context": "Context (tokens)"}
_LABELS |= {"goodput": "Goodput (requests/s)", "inputs_per_s": "Inputs/s"}


def label(metric: str) -> str:
    if metric.endswith("_ms"):
        latency, statistic, _ = metric.split("_")
        return f"{'End-to-end' if latency == 'e2e' else latency.upper()} {statistic} (ms)"
    return _LABELS.get(metric, metric.replace("_", " ").capitalize())


def usual_axes(metrics: Sequence[str]) -> tuple[str, str]:
    """Across and up, on every plot of a front."""
    vertical = next(filter(higher_is_better, metrics), "throughput")
    return next((name for name in metrics if name != vertical), vertical), vertical


def chart_data(result: Result, pool: Sequence[Candidate], bests: dict[int, Candidate]) -> dict[str, Any]:
    """`bests` holds each trial's preferred point."""
    goal, present = result.goal, {name for each in pool for name in each.point.metrics}
    wanted = dict.fromkeys([*result.objectives, goal.leading_metric, *result.slo, *USUAL_AXES])
    metrics = [name for name in wanted if name in present]
    on_front = {(point.trial, point.amount): point for point in result.front}

    def point(candidate: Candidate) -> dict[str, Any]:
        key, measured = (candidate.launch.number, candidate.point.amount), candidate.point.metrics
        intervals = on_front[key].intervals if key in on_front else {}
        return {
            "trial": key[0],
            "amount": key[1],
            "load": str(candidate.point.load),
            "metrics": {name: measured[name] for name in metrics if name in measured},
            "intervals": {name: interval for name, interval in intervals.items() if name in metrics},
            "launches": len(candidate.samples) or 1,
            "meetsSlo": not candidate.violation(goal),
            "onFront": key in on_front,
            "isBest": result.best is not None and key == (result.best.trial, result.best.amount),
            "isBaseline": candidate.launch.is_baseline,
        }

    def config(candidate: Candidate) -> dict[str, str]:
        own = candidate.launch.config
        changes = phrases.changes(result, own.flags, own.env)
        return {"changes": changes, "command": ServedConfig(result, own).command}

    load = pool[0].point
    return {
        "labels": {name: label(name) for name in metrics},
        "axes": dict(zip("xy", usual_axes(metrics), strict=True)),
        "slo": result.slo,
        "loadLabel": "Requests/s" if load.request_rate else "Speed of the trace" if load.speed else "Users",
        "points": [point(each) for each in sorted(pool, key=lambda each: each.point.amount)],
        "configs": {number: config(each) for number, each in bests.items()},
        "progress": {"metric": goal.leading_metric, "trials": _progress(result, bests)},
    }


def _progress(result: Result, bests: dict[int, Candidate]) -> list[dict[str, Any]]:
    goal, ends, rows, leader = result.goal, _working_seconds(result.trials), [], None
    metric = goal.leading_metric
    for trial in sorted((t for t in result.trials if t.state != "running"), key=lambda t: ends[t.number]):
        best = bests.get(trial.number)
        value = best.point.metrics[metric] if best and not best.violation(goal) else None
        if value is not None and (leader is None or cost(metric, value) < cost(metric, leader)):
            leader = value
        ending = (
            phrases.failure_name(trial.failure)
            if trial.failure
            else "misses the SLO"
            if best
            else "not offered"
        )
        row = {"trial": trial.number, "seconds": ends[trial.number], "value": value, "best": leader}
        rows.append(row | {"ending": ending})
    return rows


def _working_seconds(trials: Sequence[TrialSummary]) -> dict[int, float]:
    """When each ended, without the time in which no trial ran."""
    ends, idle, busy_until = {}, 0.0, 0.0
    for trial in sorted(trials, key=lambda each: each.started_at or 0):
        start = busy_until if trial.started_at is None else trial.started_at
        idle += max(0.0, start - busy_until)
        busy_until = max(busy_until, start + (trial.seconds or 0))
        ends[trial.number] = round(start + (trial.seconds or 0) - idle, 1)
    return ends
