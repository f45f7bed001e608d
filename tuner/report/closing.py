"""The last lines of a run: the verdict, the gain, the changes and the next command."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tuner.core.secrets import references
from tuner.deploy.exports.served import ranks_of_point, script_name
from tuner.engines.serve_command import HEAD_ADDRESS
from tuner.report import explanation, phrases
from tuner.report.failures import no_answer
from tuner.report.notices import sentence
from tuner.report.several import said_once, tally
from tuner.report.tables import table
from tuner.results.result import OperatingPoint, Result

Fact = tuple[str, str]
_LONGEST_CELL = 100
_TO_CONTINUE = {
    "trials": "A larger --trials continues it.",
    "time": "The same command continues it; a larger --time, or a later --until, gives it longer.",
    "converged": "With --set budget.stop_early=false, it also tries configs that are unlikely to be better.",
}


def closing_lines(results: Sequence[Result], *, can_resume: bool = True) -> list[str]:
    return _of_several(results) if len(results) > 1 else list(_of_one(results[0], can_resume))


def labelled(facts: Iterable[Fact]) -> Iterator[str]:
    return (f"{label and label + ':':<9} {text}" for label, text in facts)


def standing(result: Result, *, can_resume: bool) -> str:
    """Why it stopped, and how it goes on."""
    line = phrases.status_line(result, can_resume=can_resume)
    reason = result.stop.reason if result.stop and can_resume else ""
    if reason == "converged" and not result.spec.budget.stop_early:
        return line
    return f"{line} {_TO_CONTINUE.get(reason, '')}".rstrip()


def how_to_deploy(result: Result) -> Iterator[Fact]:
    best, folder = result.best, result.folder
    if not (best and folder):
        return
    into = f"tuner export {shlex.quote(str(Path(folder, 'result.json')))} --into FILE -o FILE"
    if result.engine.is_in_a_pod:
        yield "Next", into
        return
    ranks = ranks_of_point(result, best)
    for rank in ranks:
        address = f"{HEAD_ADDRESS}=<the first node's> " if rank else ""
        where = f"   # on node {rank.number + 1} of {len(ranks)}" if rank else ""
        script = shlex.quote(str(Path(folder, script_name(rank))))
        yield "Next" if rank is ranks[0] else "", f"{address}sh {script}{where}"
    if needed := references([best.flags, best.env, result.serving.model_dump()]):
        yield "", f"These may be secret and are not stored. Export them for serve.sh: {', '.join(needed)}"
    if result.engine.image and not (ranks[0] or result.keeps_the_baseline):
        yield "", f"or, for your own Compose or Kubernetes file: {into}"


def _of_one(result: Result, can_resume: bool) -> Iterator[str]:
    yield f"{result.name}: {phrases.title(result)}"
    if result.best:
        yield from labelled(_answer(result, result.best))
    else:
        yield from labelled([("Verdict", f"{phrases.verdict(result)}.")])
    yield from _leads(result)
    yield standing(result, can_resume=can_resume)
    if not result.best:
        yield from no_answer(result)
    yield from labelled(_what_is_left(result))


def _answer(result: Result, best: OperatingPoint) -> Iterator[Fact]:
    yield "Verdict", f"{phrases.verdict(result)}. {phrases.meaning(result)}"
    if result.gain:
        yield "Gain", str(result.gain)
    if not result.keeps_the_baseline:
        yield "Changes", phrases.changes(result, best.flags, best.env)
    yield "Best", f"{phrases.figures(result, best)} (trial {best.trial})"
    if not result.keeps_the_baseline:
        yield "Baseline", phrases.baseline_figures(result)
    if (own := result.best_trial) and own.lossy:
        yield "Quality", f"it is lossy; {phrases.quality(own) or 'it was not compared with the baseline'}"


def _what_is_left(result: Result) -> Iterator[Fact]:
    yield from (("Tried", line) for line in explanation.tries(result))
    if result.best and (untried := explanation.untried(result)):
        yield "Untried", untried
    yield from (("Warning", warning) for warning in _warnings(result).values())
    if result.folder and (report := Path(result.folder, "report.html")).exists():
        yield "Report", str(report)
    yield from how_to_deploy(result)


def _leads(result: Result) -> list[str]:
    """Where a failure has stopped the study, the reason for the stop tells of it."""
    is_told = not result.best and result.stop is not None and result.stop.trial is not None
    return list(filter(None, (result.shortfall, None if is_told else explanation.lead(result))))


def _warnings(result: Result) -> dict[object, str]:
    """One of each kind, and none that the run gave as it began."""
    losses = result.best_trial.takes_away if result.best_trial else []
    found: dict[object, str] = {each: f"{each} To keep that out, take it out of `search`." for each in losses}
    for each in result.notices:
        if each.is_a_warning and each.code != "text":
            found.setdefault((each.code, each.values.get("kind")), sentence(each))
    return found


def _of_several(results: Sequence[Result]) -> list[str]:
    heading = ["Spec", "Model", "Device", "Verdict", "Gain", "Best", "Changes"]
    lines = [tally(map(phrases.verdict, results)), ""]
    lines += [*table([heading, *map(_row, results)], "left"), ""]
    names = [each.name for each in results]
    labels = [r.name if names.count(r.name) == 1 else f"{r.name}, {phrases.title(r)}" for r in results]
    facts = [("Problem", line) for line in said_once(dict(zip(labels, map(_problems, results), strict=True)))]
    facts += [("Warning", line) for line in _shared_warnings(labels, results)]
    if (index := Path(results[0].out, "reports", "index.html")).exists():
        facts.append(("Reports", str(index)))
    if changed := next((each for each in results if each.best and not each.keeps_the_baseline), None):
        file = shlex.quote(str(Path(changed.folder or "", "result.json")))
        facts.append(("Next", f"tuner export {file} --into FILE -o FILE   # and so for each new config"))
    return [*lines, *labelled(facts)]


def _shared_warnings(labels: Sequence[str], results: Sequence[Result]) -> Iterator[str]:
    by_kind: dict[object, list[tuple[str, str]]] = {}
    for label, result in zip(labels, results, strict=True):
        for kind, text in _warnings(result).items():
            by_kind.setdefault(kind, []).append((label, text))
    for (label, text), *others in by_kind.values():
        alike = f" Likewise in: {'; '.join(other for other, _ in others)}." if others else ""
        yield f"{label}: {text}{alike}"


def _row(result: Result) -> list[str]:
    best = result.best
    changes = phrases.changes(result, best.flags, best.env) if best and not result.keeps_the_baseline else "-"
    if result.best_trial and result.best_trial.lossy:
        changes = f"(lossy) {changes}"
    return [
        result.name,
        result.model,
        result.device.name if result.device else "-",
        phrases.verdict(result),
        f"{result.gain.ratio:.2f}x" if result.gain else "-",
        phrases.figures(result, best) if best else "-",
        changes if len(changes) <= _LONGEST_CELL else f"{changes[:_LONGEST_CELL]}...",
    ]


def _problems(result: Result) -> list[str]:
    why = phrases.status_line(result) if result.exit_status else None
    failed = (each for each in result.trials if each.state == "pruned" and each.failure)
    if why and not result.best and (first := next(failed, None)):
        why += f" Log: {Path(result.out, first.log)}"
    return [*_leads(result), *filter(None, [why])]
