"""Configs, points and trials in a few words."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.metrics import figure
from tuner.records import Failure, Point
from tuner.results.result import OperatingPoint, Result


def title(result: Result) -> str:
    device = result.device.get("name")
    return f"{result.model} on {device}" if device else result.model


def changes(result: Result, flags: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """How a config differs from the baseline."""
    baseline = next((trial for trial in result.trials if trial.purpose == "baseline"), None)
    old = {**baseline.flags, **baseline.env} if baseline else {}
    new = {**flags, **env}
    changed = [f"{name}={_plain(value)}" for name, value in new.items() if old.get(name) != value]
    return " ".join([*changed, *(f"{name}=(default)" for name in old if name not in new)]) or "the baseline"


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def quantity(metric: str, value: float) -> str:
    if metric.endswith("_ms"):
        return f"{metric.removesuffix('_ms').replace('_', ' ')} {figure(value)} ms"
    if metric == "queue_growth":
        return f"a queue that grows by {value:.2g} s a second"
    if metric == "context":
        return f"a context of {value:,.0f} tokens"
    if metric == "error_rate":
        return f"{value:.1%} errors"
    return f"{figure(value)} {'tok/s' if metric == 'throughput' else 'requests/s'}"


def figures(result: Result, point: OperatingPoint) -> str:
    shown = dict.fromkeys([*result.objectives, *point.broken_limits])
    listed = ", ".join(quantity(name, point.metrics[name]) for name in shown if name in point.metrics)
    return f"{listed} at {point.load}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def launch_name(number: int, confirms: int | None) -> str:
    return f"trial {number}" if confirms is None else f"launch {number} (trial {confirms} again)"


def ending(
    state: str, points: Sequence[Point], failure: Failure | None, *, stopped_early: bool = False
) -> str:
    if failure is None:
        ordered = sorted(points, key=lambda point: point.amount)
        rates = " / ".join(figure(point.metrics["throughput"]) for point in ordered)
        loads = " / ".join([*(f"{point.amount:g}" for point in ordered[:-1]), str(ordered[-1].load)])
        errors = [f"; {point.caveats['errors']}"[:200] for point in ordered if "errors" in point.caveats]
        remark = "; stopped early, out of reach of the front" * stopped_early + "".join(errors[-1:])
        return f"{rates} tok/s at {loads}{remark}"
    cause = failure.cause if len(failure.cause) <= 240 else failure.cause[:237] + "..."
    return f"pruned, {failure.kind}: {cause}" if state == "pruned" else f"not counted: {cause}"


def trials_used(result: Result) -> str:
    done = sum(trial.state in ("complete", "pruned") for trial in result.trials)
    return (
        f"{done} of {result.trial_limit} trials"
        if done <= (result.trial_limit or -1)
        else f"{done} trial{'s' * (done != 1)}"
    )
