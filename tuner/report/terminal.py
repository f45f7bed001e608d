"""Results on standard output."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.core.metrics import figure
from tuner.core.secrets import references
from tuner.deploy.exports.served import ranks_of_point, script_name
from tuner.engines.serve_command import HEAD_ADDRESS
from tuner.report import explanation, phrases, retune
from tuner.report.study_files import copy_notice, files_in, holds_another_study
from tuner.report.tables import table
from tuner.report.workload import throughput_unit
from tuner.results.result import OperatingPoint, Result, TrialSummary
from tuner.results.retuning import Retuning

_STILL_PREPARING = "The run is still preparing: it has no trials yet."
_TO_CONTINUE = {
    "trials": "A larger --trials continues it.",
    "time": "The same command continues it; a larger --time, or a later --until, gives it longer.",
    "converged": "With --set budget.stop_early=false, it also tries configs that are unlikely to be better.",
}


def print_results(
    results: Sequence[Result], *, as_json: bool, with_trials: bool = False, can_resume: bool = True
) -> None:
    if as_json:
        records = [r.model_dump(mode="json") | {"running": r.running, "folder": r.folder} for r in results]
        print(json.dumps(records, indent=1))
        return
    for result in results:
        print("\n".join(["", *_describe(result, with_trials, can_resume)]))
    if not results:
        print(_STILL_PREPARING)


def print_files(results: Sequence[Result]) -> None:
    for result in results:
        for path in files_in(Path(result.folder or "")):
            print(path)
        for copy in result.copies:
            print(copy_notice(Path(copy)), file=sys.stderr)
        if result.best is None:
            print(f"{phrases.title(result)}: no config works yet, so there is no best.yaml.", file=sys.stderr)
    if not results:
        print(_STILL_PREPARING, file=sys.stderr)


def print_retuning(found: Retuning, *, as_json: bool) -> None:
    print(found.model_dump_json(indent=1) if as_json else f"\n{retune.plain_text(found)}")
    print(f"Summaries: {Path(found.folder or '', 'retune')}.md, .xml and .json", file=sys.stderr)


def _describe(result: Result, with_trials: bool, can_resume: bool) -> Iterator[str]:
    yield f"{result.name}: {phrases.title(result)}"
    yield from filter(None, (result.shortfall, explanation.lead(result)))
    yield phrases.status_line(result, can_resume=can_resume)
    if can_resume and result.stop:
        is_overruled = not result.spec.budget.stop_early
        if result.stop.reason in _TO_CONTINUE and not (result.stop.reason == "converged" and is_overruled):
            yield _TO_CONTINUE[result.stop.reason]
    if with_trials and result.trials:
        yield from _trials(result)
    if result.best:
        yield from _front(result)
        yield from _answer(result, result.best)
    else:
        yield from _no_answer(result)
    yield from (f"Tried:    {line}" for line in explanation.tries(result))
    if result.best and (untried := explanation.untried(result)):
        yield f"Not tried: {untried}"
    if result.device_time and result.device_time.total_s:
        yield f"Device time: {phrases.device_time(result.device_time)}"
    yield from (f"Warning: {warning}" for warning in result.warnings)
    yield from (copy_notice(Path(copy)) for copy in result.copies)
    yield from _files(result)


def _files(result: Result) -> Iterator[str]:
    if holds_another_study(result):
        yield f"The files in {result.folder} are another study's. `tuner export` writes this one's."
        return
    if result.folder and Path(result.folder).exists():
        yield f"Files: {result.folder}"
    if result.folder and not result.running and (report := Path(result.folder, "report.html")).exists():
        yield f"Report: {report}"
    if result.best and result.folder and result.engine.is_in_a_pod:
        yield "Put it into your file with:"
        yield f"  tuner export {shlex.quote(str(Path(result.folder, 'result.json')))} --into FILE -o FILE"
    elif result.best and result.folder:
        if needed := references([result.best.flags, result.best.env, result.serving.model_dump()]):
            yield f"These may be secret and are not stored. Export them for serve.sh: {', '.join(needed)}"
        yield from _how_to_serve(result, result.best, result.folder)


def _how_to_serve(result: Result, best: OperatingPoint, folder: str) -> Iterator[str]:
    ranks = ranks_of_point(result, best)
    yield f"Serve it with one of these on each of {len(ranks)} nodes:" if ranks[0] else "Serve it with:"
    for rank in ranks:
        address = f"{HEAD_ADDRESS}=<the first node's> " if rank else ""
        yield f"  {address}sh {shlex.quote(str(Path(folder, script_name(rank))))}"


def _trials(result: Result) -> Iterator[str]:
    yield ""
    for trial in result.launches:
        name = phrases.launch_name(trial.number, trial.confirms)
        yield f"  {name}: {phrases.changes(result, trial.flags, trial.env)}"
        if trial.was_chosen and trial.reason:
            yield f"    chosen because {trial.reason}"
        if trial.state == "running":
            yield f"    running: {trial.phase or 'waiting for devices'}"
        else:
            early = trial.stopped_early
            yield "    " + phrases.ending(
                trial.state, trial.points, trial.failure, result.slo, stopped_early=early
            )


def _front(result: Result) -> Iterator[str]:
    metrics = list(dict.fromkeys([*result.objectives, *result.slo]))
    rows = [["", "trial", "load", *metrics, "confirmed"]]
    for point in result.front:
        measured = [figure(point.metrics[name]) for name in metrics]
        mark = "*" if point == result.best else ""
        rows.append([mark, str(point.trial), str(point.load), *measured, "yes" if point.confirmed else "no"])
    yield f"\nThe front (throughput in {throughput_unit(result.workload.api)} and per device):"
    yield from (f" {line}" for line in table(rows))
    for trial, point in sorted({point.trial: point for point in result.front}.items()):
        yield f"  trial {trial}: {phrases.changes(result, point.flags, point.env)}"


def _answer(result: Result, best: OperatingPoint) -> Iterator[str]:
    yield f"\nBest:     {phrases.figures(result, best)} (trial {best.trial})"
    if best.confirmed:
        spreads = ", ".join(f"{name} {best.with_interval(name)}" for name in result.objectives)
        yield f"          95% intervals over {best.launches} launches: {spreads}"
    if not result.keeps_the_baseline:
        yield f"Changes:  {phrases.changes(result, best.flags, best.env)}"
        yield f"Baseline: {phrases.baseline_figures(result)}"
    if result.gain:
        yield f"Gain:     {result.gain}"
    yield from _why(result)
    if soak := phrases.soak(result, best):
        yield f"Soak:     {soak}"
    if lossless := result.best_lossless:
        yield f"Lossless: {phrases.figures(result, lossless)} (trial {lossless.trial}); the best is lossy"
    if drafts := phrases.speculation(result, best):
        yield f"Drafts:   {drafts}"
    if own := result.best_trial:
        if own.quality is not None:
            yield f"Quality:  {phrases.quality(own)}"
        yield from (f"Note:     {each} To keep that out, take it out of `search`." for each in own.takes_away)
    for trial, figures in (each for each in phrases.gated(result) if each[0].failure):
        yield f"Refused:  trial {trial.number}, {phrases.changes(result, trial.flags, trial.env)}"
        yield f"          {figures}, but {trial.failure and trial.failure.cause}"
    kinds = []
    for kind, trials in _pruned_by_kind(result).items():
        noun = "trials" if len(trials) > 1 else "trial"
        kinds.append(f"{len(trials)} x {kind} ({noun} {', '.join(map(str, trials))})")
    if kinds:
        yield f"Pruned:   {', '.join(kinds)}; `tuner status` gives each cause"
    yield f"Verdict:  {result.verdict}. {phrases.meaning(result)}"


def _why(result: Result) -> Iterator[str]:
    changes = explanation.changes_of(result)
    if changes[1:] or not result.gain:  # the gain of a single change has been given
        lines = [f"{each.name}: {explanation.worth(each)}" for each in changes if each.trials]
        lines += filter(None, [explanation.together(result)])
        yield from (f"{'' if place else 'Why:':<10}{line}" for place, line in enumerate(lines))
    own, best = result.bottlenecks.get("baseline"), result.bottlenecks.get("best")
    if own and not result.keeps_the_baseline:
        yield f"Before:   {own.evidence}"
    if best:
        yield f"Limit:    {best.evidence} {best.remedy}"


def _no_answer(result: Result) -> Iterator[str]:
    if miss := result.nearest_miss:
        if found := result.bottlenecks.get("nearest_miss"):
            yield f"Limit: {found.evidence} {found.remedy}"
        if "error_rate" in miss.broken_limits:
            log = next(trial.log for trial in result.trials if trial.number == miss.trial)
            yield f"The limit on errors is slo.error_rate. Log: {Path(result.out, log)}"
        yield "There is no best.yaml. With a looser SLO, the same command chooses from these trials."
    elif pruned := _pruned_by_kind(result):
        yield "\nNo config has worked."
        for kind, trials in pruned.items():
            first = next(iter(trials.values()))
            assert first.failure is not None
            if not (result.stop and result.stop.trial == first.number):
                yield f"  {len(trials)} x {kind}: {first.failure.cause}"
            if first.failure.place:
                yield f"  In {first.failure.place}"
            if first.failure.advice:
                yield f"  {first.failure.advice}"
            yield f"  Log: {Path(result.out, first.log)}"
    if result.reproduce:
        yield "\n  ".join(["To reproduce it:", *result.reproduce.split("\n")])


def _pruned_by_kind(result: Result) -> dict[str, dict[int, TrialSummary]]:
    found: dict[str, dict[int, TrialSummary]] = {}
    for trial in result.trials:
        if trial.state == "pruned" and trial.failure:
            found.setdefault(trial.failure.kind, {})[trial.number] = trial
    return found
