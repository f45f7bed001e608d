"""Several studies' answers, in terms that they share."""

from collections.abc import Sequence
from typing import Any

from tuner.report import phrases
from tuner.report.differences import baseline_differences, conditions, differences, labels
from tuner.results.result import Result
from tuner.sizing.costs import Prices, cost_of_best, offered_throughput
from tuner.sizing.replica_rates import rate_of_best


def side_by_side(results: Sequence[Result], price: Prices) -> dict[str, Any]:
    named = zip(results, labels(results), strict=True)
    studies = [_study(result, label, results[0], price) for result, label in named]
    return {
        "studies": studies,
        "differences": differences(results),
        "baselines": baseline_differences(results),
    }


def _study(result: Result, label: str, first: Result, price: Prices) -> dict[str, Any]:
    best = result.best
    throughput = offered_throughput(result, best) if best else None
    usual = first.best and conditions(first) == conditions(result) and offered_throughput(first, first.best)
    own = rate_of_best(result)
    return {
        "label": label,
        "name": result.name,
        "model": result.model,
        "device": str(result.device),
        "engine": f"{result.engine.kind} {result.engine.version}",
        "measured": phrases.measured_on(result),
        "api": result.workload.api,
        "verdict": result.verdict,
        "shortfall": result.shortfall,
        "warnings": result.warnings,
        "throughput": throughput,
        "ratio_to_first": round(throughput / usual, 4) if throughput and usual else None,
        "capacity_per_replica": float(f"{own.rate:.4g}") if own else None,
        "basis": own.basis if own else None,
        "cost_per_million_tokens": cost_of_best(result, price),
        "changes": phrases.changes(result, best.flags, best.env) if best else None,
        "slo": result.slo,
        "objectives": result.objectives,
        "best": best and best.model_dump(mode="json") | {"load": str(best.load)},
        "front": [point.model_dump(mode="json") | {"load": str(point.load)} for point in result.front],
    }
