"""Results on standard output."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.core.metrics import figure
from tuner.report import explanation, phrases
from tuner.report.closing import closing_lines, how_to_deploy, labelled, standing
from tuner.report.failures import no_answer, pruned_by_kind
from tuner.report.notices import notes_among, warnings_among
from tuner.report.study_files import copy_notice, files_in, holds_another_study
from tuner.report.tables import table
from tuner.report.workload import throughput_unit
from tuner.results.result import OperatingPoint, Result

_STILL_PREPARING = "The run is still preparing: it has no trials yet."


def print_results(
    results: Sequence[Result], *, as_json: bool, with_trials: bool = False, can_resume: bool = True
) -> None:
    """Each in full."""
    if as_json:
        records = [r.model_dump(mode="json") | {"running": r.running, "folder": r.folder} for r in results]
        print(json.dumps(records, indent=1))
        return
    for result in results:
        print("\n".join(["", *_describe(result, with_trials, can_resume)]))
    if not results:
        print(_STILL_PREPARING)


def print_closing(results: Sequence[Result], *, as_json: bool = False, can_resume: bool = True) -> None:
    """At the end of a run."""
    if as_json or not results:
        print_results(results, as_json=as_json)
    else:
        print("\n".join(["", *closing_lines(results, can_resume=can_resume)]))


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


def _describe(result: Result, with_trials: bool, can_resume: bool) -> Iterator[str]:
    yield f"{result.name}: {phrases.title(result)}"
    yield from filter(None, (result.shortfall, explanation.lead(result)))
    yield standing(result, can_resume=can_resume)
    if with_trials and result.trials:
        yield from _trials(result)
    if result.best:
        yield from _front(result)
        yield from _answer(result, result.best)
    else:
        yield from no_answer(result)
    yield from (f"Tried:    {line}" for line in explanation.tries(result))
    if result.best and (untried := explanation.untried(result)):
        yield f"Untried:  {untried}"
    if result.device_time and result.device_time.total_s:
        yield f"Device time: {phrases.device_time(result.device_time)}"
    yield from (f"Warning: {warning}" for warning in warnings_among(result.notices))
    yield from (f"Note: {note}" for note in notes_among(result.notices))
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
    yield from labelled(how_to_deploy(result))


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
    for kind, trials in pruned_by_kind(result).items():
        noun = "trials" if len(trials) > 1 else "trial"
        kinds.append(f"{len(trials)} x {kind} ({noun} {', '.join(map(str, trials))})")
    if kinds:
        yield f"Pruned:   {', '.join(kinds)}; `tuner status` gives each cause"
    yield f"Verdict:  {phrases.verdict(result)}. {phrases.meaning(result)}"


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
