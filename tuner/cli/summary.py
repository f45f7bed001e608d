"""Results on standard output."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.cli import phrases
from tuner.metrics import figure
from tuner.results.exports import FILES
from tuner.results.judging import LAUNCH_NOISE
from tuner.results.result import OperatingPoint, Result
from tuner.secrets import references

_STILL_PREPARING = "The run is still preparing: it has no trials yet."


def print_results(results: Sequence[Result], *, as_json: bool, with_trials: bool = False) -> None:
    if as_json:
        extra = [{"running": result.running, "folder": result.folder} for result in results]
        print(
            json.dumps([r.model_dump(mode="json") | e for r, e in zip(results, extra, strict=True)], indent=1)
        )
        return
    for result in results:
        print("\n".join(["", *_describe(result, with_trials)]))
    if not results:
        print(_STILL_PREPARING)


def print_files(results: Sequence[Result]) -> None:
    for result in results:
        for path in (Path(result.folder or "", name) for name in FILES):
            if path.exists():
                print(path)
        if result.best is None:
            print(f"{phrases.title(result)}: no config works yet, so there is no best.yaml.", file=sys.stderr)
    if not results:
        print(_STILL_PREPARING, file=sys.stderr)


def _describe(result: Result, with_trials: bool) -> Iterator[str]:
    yield f"{result.name}: {phrases.title(result)}"
    if result.running:
        yield f"Running: {phrases.trials_used(result)} done."
    else:
        why = result.stop.message if result.stop else "its run was killed; the same command resumes it"
        yield f"Stopped after {phrases.trials_used(result)}: {why.rstrip('.')}."
        if result.stop and result.stop.reason == "trials":
            yield "A larger --trials continues it."
        if result.stop and result.stop.reason == "time":
            yield "The same command continues it; --time gives it longer."
    if with_trials and result.trials:
        yield from _trials(result)
    if result.best:
        yield from _front(result)
        yield from _answer(result, result.best)
    else:
        yield from _no_answer(result)
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if result.folder and Path(result.folder).exists():
        yield f"Files: {result.folder}"
    if result.best and result.folder:
        if needed := references([result.best.flags, result.best.env, result.serving.model_dump()]):
            yield f"Secrets are not stored, so export these first: {', '.join(needed)}"
        yield f"Serve it with:\n  sh {shlex.quote(str(Path(result.folder, 'serve.sh')))}"


def _trials(result: Result) -> Iterator[str]:
    yield ""
    for trial in result.trials:
        doing = f"running: {trial.phase or 'waiting for devices'}"
        yield f"  trial {trial.number}: {phrases.changes(result, trial.flags, trial.env)}"
        ended = trial.state != "running" and phrases.ending(trial.state, trial.points, trial.failure)
        yield f"    {ended or doing}"


def _front(result: Result) -> Iterator[str]:
    metrics = list(dict.fromkeys([*result.objectives, *result.slo]))
    rows = [["", "trial", "users", *metrics]]
    for point in result.front:
        measured = [figure(point.metrics[name]) for name in metrics]
        rows.append(
            ["*" if point == result.best else "", str(point.trial), str(point.concurrency), *measured]
        )
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    changes = ["changes from the baseline", *(phrases.changes(result, p.flags, p.env) for p in result.front)]
    yield "\nThe front (throughput in output tokens per second and per device):"
    for row, change in zip(rows, changes, strict=True):
        yield " " + "  ".join([*(cell.rjust(width) for cell, width in zip(row, widths, strict=True)), change])


def _answer(result: Result, best: OperatingPoint) -> Iterator[str]:
    yield f"\nBest:     {phrases.figures(result, best)} (trial {best.trial})"
    if result.verdict == "keep_baseline":
        yield f"Verdict:  keep_baseline. Nothing measured gains over {LAUNCH_NOISE:.0%} on what is preferred."
        return
    yield f"Changes:  {phrases.changes(result, best.flags, best.env)}"
    if result.baseline:
        missed = f", which misses the SLO on {', '.join(result.baseline.broken_limits)}"
        remark = missed if result.baseline.broken_limits else ""
        yield f"Baseline: {phrases.figures(result, result.baseline)}{remark}"
    else:
        failures = [t.failure for t in result.trials if t.purpose == "baseline" and t.state == "pruned"]
        yield f"Baseline: {phrases.ending('pruned', [], failures[-1]) if failures else 'not measured'}"
    if result.gain and result.gain.ratio and result.verdict != "rescued":
        yield f"Gain:     {result.gain.ratio:.2f}x on {result.gain.metric}"
    if lossless := result.best_lossless:
        yield f"Lossless: {phrases.figures(result, lossless)} (trial {lossless.trial}); the best is lossy"
    if result.verdict == "rescued":
        yield "Verdict:  rescued. This config works where the baseline does not."
    else:
        yield "Verdict:  unconfirmed. Each config was launched once."


def _no_answer(result: Result) -> Iterator[str]:
    if miss := result.nearest_miss:
        limits = ", ".join(
            f"{name} (limit {figure(result.slo.get(name, 0.01))})" for name in miss.broken_limits
        )
        yield f"\nNo config meets the SLO. Nearest: trial {miss.trial}, {phrases.figures(result, miss)}."
        yield f"It misses {limits}. So there is no best.yaml; with a looser SLO, a run exports one at once."
    pruned = [trial for trial in result.trials if trial.state == "pruned" and trial.failure]
    if pruned and not miss:
        yield "\nNo config has worked."
        counts = Counter(trial.failure.kind for trial in pruned if trial.failure)
        for kind, count in counts.items():
            trial = next(t for t in pruned if t.failure and t.failure.kind == kind)
            assert trial.failure is not None
            if not (result.stop and result.stop.trial == trial.number):
                yield f"  {count} x {kind}: {trial.failure.cause}"
            yield from filter(None, [trial.failure.advice and f"  {trial.failure.advice}"])
            yield f"  Log: {Path(result.folder or '').parents[2] / trial.log}"
    if result.reproduce:
        yield f"To reproduce it:\n  {result.reproduce}"
