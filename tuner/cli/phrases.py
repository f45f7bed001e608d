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
    if metric == "error_rate":
        return f"{value:.1%} errors"
    return f"{figure(value)} {'tok/s' if metric == 'throughput' else 'requests/s'}"


def users(count: int) -> str:
    return f"{count} user{'s' * (count != 1)}"


def figures(result: Result, point: OperatingPoint) -> str:
    shown = dict.fromkeys([*result.objectives, *point.broken_limits])
    listed = ", ".join(quantity(name, point.metrics[name]) for name in shown if name in point.metrics)
    return f"{listed} at {users(point.concurrency)}"


def ending(state: str, points: Sequence[Point], failure: Failure | None) -> str:
    if failure is None:
        ordered = sorted(points, key=lambda point: point.concurrency)
        rates = " / ".join(figure(point.metrics["throughput"]) for point in ordered)
        return f"{rates} tok/s at concurrency {' / '.join(str(point.concurrency) for point in ordered)}"
    cause = failure.cause if len(failure.cause) <= 240 else failure.cause[:237] + "..."
    return f"pruned, {failure.kind}: {cause}" if state == "pruned" else f"not counted: {cause}"


def trials_used(result: Result) -> str:
    done = sum(trial.state in ("complete", "pruned") for trial in result.trials)
    return (
        f"{done} of {result.trial_limit} trials"
        if done <= (result.trial_limit or -1)
        else f"{done} trial{'s' * (done != 1)}"
    )
