"""Configs, points and trials in a few words."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.front import candidates, preferred
from tuner.core.goal import DEFAULT_LIMITS
from tuner.core.launch import Launch, Outcome
from tuner.core.metrics import figure, latency_limits, shares_of_limits
from tuner.core.point import Point
from tuner.core.units import duration_text, plain
from tuner.results.result import DeviceTime, OperatingPoint, Result, TrialSummary

_MEANINGS = {
    "improved": "The gain held when both were launched again.",
    "unconfirmed": "The gain has not yet held with both launched again.",
    "keep_baseline": "No other config was shown to be better.",
    "unfinished": "Nothing has beaten the baseline so far, but the search is not finished.",
    "rescued": "This config works where the baseline does not.",
}
_VERDICTS = {"keep_baseline": "keep the baseline", "nothing_works": "nothing works"}


def verdict(result: Result) -> str:
    return verdict_words(result.verdict)


def verdict_words(code: str) -> str:
    return _VERDICTS.get(code, code)


def meaning(result: Result) -> str:
    """Of its verdict."""
    if result.verdict == "unfinished" and result.stop and result.stop.reason in ("time", "trials"):
        return f"Only the baseline was measured. Run it again with more {result.stop.reason}."
    if result.verdict == "unconfirmed" and result.best:
        if result.slows_down(result.best):
            return "It beats the baseline, but it slows down over time."
        if not result.spec.confirm:
            return "Confirmation is off, so the gain may be luck."
    return _MEANINGS.get(result.verdict, "")


def title(result: Result) -> str:
    return f"{result.model} on {result.device.name}" if result.device else result.model


def measured_on(result: Result) -> str:
    """When its last launch began, in this machine's time zone."""
    latest = max((each.started_at or 0 for each in result.launches), default=0)
    return time.strftime("%d %b %Y, %H:%M:%S", time.localtime(latest)).lstrip("0") if latest else ""


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def goal(result: Result) -> str:
    wanted = f"{' and '.join(result.objectives)}, preferring {result.prefer}"
    limits = ", ".join(quantity(name, limit) for name, limit in result.slo.items())
    return f"{wanted}, within {limits}" if limits else wanted


def changes(result: Result, flags: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """How a config differs from the baseline."""
    found = Config(flags=dict(flags), env=dict(env)).changes_from(result.baseline_config)
    return " ".join(f"{change.name}={plain(change.new)}" for change in found) or "the baseline"


def quantity(metric: str, value: float) -> str:
    if metric.endswith("_ms"):
        return f"{metric.removesuffix('_ms').replace('_', ' ')} {figure(value)} ms"
    if metric == "queue_growth":
        return f"a queue that grows by {value:.2g} s a second"
    if metric == "load":
        return f"a load of {figure(value)}"
    if metric == "context":
        return f"a context of {value:,.0f} tokens"
    if metric == "error_rate":
        return f"{value:.1%} errors"
    units = {"throughput": "tok/s", "goodput": "requests/s of goodput", "inputs_per_s": "inputs/s"}
    return f"{figure(value)} {units.get(metric, 'requests/s')}"


def figures(result: Result, point: OperatingPoint) -> str:
    shown = dict.fromkeys([*result.objectives, *point.broken_limits])
    listed = ", ".join(quantity(name, point.metrics[name]) for name in shown if name in point.metrics)
    return f"{listed} at {point.load}"


def device_time(spent: DeviceTime) -> str:
    parts = {
        "start-up": spent.startup_s,
        "load": spent.load_s,
        "confirmation": spent.confirmation_s,
        "idle": spent.idle_s,
    }
    shares = ", ".join(f"{seconds / (spent.total_s or 1):.0%} {name}" for name, seconds in parts.items())
    return f"{duration_text(spent.total_s)} ({shares})"


def soak(result: Result, point: OperatingPoint) -> str | None:
    """None where it has yet to be soaked, or a warning says how that went."""
    if not (held := result.soaks_of(point)) and result.spec.soak == 0:
        return "off, so a slowdown over time would not show"
    if not any(each.is_compared for each in held) or any(each.slowdown for each in held):
        return None
    return f"it kept its pace for {duration_text(max(each.seconds for each in held))} under load"


def launch_name(number: int, confirms: int | None) -> str:
    return f"trial {number}" if confirms is None else f"launch {number} (trial {confirms} again)"


def _first_miss(curve: Sequence[Point], slo: Mapping[str, float]) -> str:
    for point in curve:
        for name, share in shares_of_limits(point.metrics, latency_limits(slo)).items():
            if share > 1:
                return f"; {quantity(name, point.metrics[name])} at {point.load} is over the limit"
    return ""


def ending(
    state: str,
    points: Sequence[Point],
    failure: Failure | None,
    slo: Mapping[str, float],
    *,
    stopped_early: bool = False,
) -> str:
    if failure is None and not points:
        return "launched only for the quality gate"
    if failure is None:
        ordered = sorted(points, key=lambda point: point.amount)
        rates = " / ".join(figure(point.metrics["throughput"]) for point in ordered)
        loads = " / ".join([*(f"{point.amount:g}" for point in ordered[:-1]), str(ordered[-1].load)])
        errors = [f"; {point.caveats['errors']}"[:200] for point in ordered if "errors" in point.caveats]
        early = "; stopped early, out of reach of the front" if stopped_early else ""
        return f"{rates} tok/s at {loads}{_first_miss(ordered, slo)}{early}{errors[-1] if errors else ''}"
    cause = failure.cause if len(failure.cause) <= 240 else failure.cause[:237] + "..."
    if state == "pruned":
        return f"pruned, {failure.kind}: {cause}"
    return f"not counted, since the config was not the cause: {cause}"


def quality(trial: TrialSummary) -> str:
    """Empty for one that computes as the baseline does."""
    if trial.quality is None:
        return ""
    return (
        "; ".join(map(str, trial.quality))
        or "it changes numerics, and has not been compared with the baseline"
    )


def speculation(result: Result, best: OperatingPoint) -> str:
    """How many of its drafts were accepted, at the nearest load that was measured."""
    launches = (
        each for each in (*result.confirmations, *result.trials) if best.trial in (each.number, each.confirms)
    )
    rated = [point for each in launches for point in each.points if point.acceptance_rate is not None]
    point = min(rated, key=lambda each: abs(each.amount - best.amount), default=None)
    return f"{point.acceptance_rate:.0%} of the drafted tokens are accepted at {point.load}" if point else ""


def gated(result: Result) -> list[tuple[TrialSummary, str]]:
    """The trials that the quality gate passed or refused, each with its figures at its preferred load."""
    goal, found = result.goal, []
    for trial in (t for t in result.trials if (t.failure.kind == "low_quality" if t.failure else t.quality)):
        measured = Launch(
            number=0, purpose="search", config=Config(), started_at=0, outcome=Outcome(points=trial.points)
        )
        best = preferred(candidates([measured], goal), goal)
        shown = (
            ", ".join(quantity(name, best.point.metrics[name]) for name in goal.objectives) if best else ""
        )
        found.append((trial, f"{shown} at {best.point.load}" if best else "not measured"))
    return found


def trials_used(result: Result) -> str:
    done = sum(trial.state in ("complete", "pruned") for trial in result.trials)
    asked = result.spec.budget.trials
    if asked and done <= asked == result.trial_limit:
        return f"{done} of {counted(asked, 'trial')}"
    return counted(done, "trial")


def baseline_figures(result: Result) -> str:
    if point := result.baseline:
        missed = f", which misses {missed_limits(result, point)}" if point.broken_limits else ""
        return figures(result, point) + missed
    numbers = {trial.number for trial in result.trials if trial.is_baseline}
    launches = [*result.trials, *result.confirmations]
    failures = [t.failure for t in launches if numbers & {t.number, t.confirms} and t.state == "pruned"]
    return ending("pruned", [], failures[-1], result.slo) if failures else "not measured"


def missed_limits(result: Result, point: OperatingPoint) -> str:
    limits = DEFAULT_LIMITS | result.slo
    named = {name: f"the limit of {quantity(name, limit)}" for name, limit in limits.items()}
    for name in point.metrics.keys() & limits:
        if quantity(name, point.metrics[name]) == quantity(name, limits[name]):
            named[name] += " by less than the rounding"
    return " and ".join(named.get(name, "the request rate") for name in point.broken_limits)


def is_cut_short(failure: Failure) -> bool:
    """A launch that a stop or a restart ended has no kind of its own."""
    return failure.fault and failure.kind == "unknown"


def failure_name(failure: Failure) -> str:
    return "cut short" if is_cut_short(failure) else failure.kind


def status_line(result: Result, *, can_resume: bool = True) -> str:
    if result.running:
        return f"Running: {trials_used(result)} done."
    if result.stop and (result.stop.reason != "interrupted" or result.stop.is_final):
        why = result.stop.message
    else:
        why = "it was interrupted" if result.stop else "its run was killed"
        if can_resume:
            why += "; the same command resumes it"
    spent = sum(each.is_explanation and each.state != "fail" for each in result.trials)
    explaining = f", {spent} of them to explain the answer" if spent else ""
    return f"Stopped after {trials_used(result)}{explaining}: {why.rstrip('.')}."


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"
