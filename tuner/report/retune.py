"""A retune for people and for CI: plain text, Markdown, JUnit XML and JSON."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tuner.core.files import write_atomically
from tuner.core.metrics import figure
from tuner.report.junit import Case, Suite, junit_xml
from tuner.report.markup import markdown_text, printable
from tuner.report.phrases import counted, quantity
from tuner.results.result import Result
from tuner.results.retuning import (
    CheckLaunch,
    RetuneSearch,
    Retuning,
    SideName,
)

_BASES = {
    "alternating": "The old and the new engine took turns on the same devices, at {loads}.",
    "stored": "It was measured at {loads}, and compared with the figures stored in result.json, so whatever "
    "else has changed on the machine counts too.",
}
OUT_OF_TIME = "Its time ran out before it had finished."
Section = tuple[str, list[str]]


def write_summaries(folder: Path, found: Retuning) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "retune.json", found.model_dump_json(indent=1) + "\n")
    write_atomically(folder / "retune.md", markdown(found))
    write_atomically(folder / "retune.xml", junit(found))


def remove_summaries(reports: Path, result: Result) -> None:
    """An earlier pass must not stand for a retune that then fails to start."""
    for path in reports.glob("*/retune.json"):
        with contextlib.suppress(OSError, ValueError):
            earlier = Retuning.model_validate_json(path.read_bytes())
            if (earlier.model, earlier.device) == (result.model, str(result.device)):
                for suffix in (".md", ".xml", ".json"):
                    path.with_suffix(suffix).unlink(missing_ok=True)


def plain_text(found: Retuning) -> str:
    lines = [f"{_subject(found)}: {outcome(found)}", found.reason]
    for title, items in _sections(found):
        lines += ["", f"{title}:", *(f"  {item}" for item in items)]
    return "\n".join(map(printable, lines))


def markdown(found: Retuning) -> str:
    return f"## {mark(found)} {markdown_text(_subject(found))}: {outcome(found)}\n\n{markdown_body(found)}\n"


def markdown_body(found: Retuning, heading: str = "###") -> str:
    blocks = [markdown_text(found.reason)]
    for title, items in _sections(found):
        blocks += [f"{heading} {title}", "\n".join(f"- {markdown_text(item)}" for item in items)]
    return "\n\n".join(blocks)


def mark(found: Retuning) -> str:
    if found.verdict in ("unchanged", "faster"):
        return "⚠️" if found.exit_status else "✅"
    return "⚠️" if found.accepted or found.verdict == "inconclusive" else "❌"


def junit(found: Retuning) -> str:
    return junit_xml([suite_of(found)])


def suite_of(found: Retuning) -> Suite:
    trouble = {"regressed": "failure", "broken": "failure", "inconclusive": "error"}.get(found.verdict)
    cases = [
        Case("the committed config holds", None if found.accepted else trouble, found.verdict, found.reason)
    ]
    if search := found.search:
        failed = None if not search.exit_status else "error" if search.exit_status > 3 else "failure"
        if search.awaits_acceptance and not trouble:  # the committed config failed only in the search
            failed = "failure"
        cases.append(
            Case("the search ends with a config", failed, search.verdict, " ".join(searched(search)))
        )
    seconds = sum(each.seconds for each in found.launches)
    return Suite(_subject(found), f"tuner.{found.name}", cases, seconds, plain_text(found))


def _subject(found: Retuning) -> str:
    return f"{found.model} on {found.device}"


def outcome(found: Retuning) -> str:
    return f"{found.verdict}, and accepted" if found.accepted else found.verdict


def _defaults(found: Retuning) -> Iterator[str]:
    since = found.defaults
    yield from (f"{change.what}: {change.old} to {change.new}" for change in since.changes)
    if since.source == "engine" and not since.changes:
        yield "None has changed for this model and device."
    elif since.source == "remembered" and since.changes:
        yield "These are as remembered of the two releases, since they could not both be asked."
    elif since.source == "remembered" and found.changes:
        yield "They were not compared, since the two engines could not both be asked."


def _sections(found: Retuning) -> list[Section]:
    changes = [f"{change.what}: {change.old} → {change.new}" for change in found.changes]
    sections = [
        ("What changed", changes or ["Nothing that the tuner can see."]),
        ("The engine's defaults", list(_defaults(found))),
        ("Flags carried over", found.translations),
        ("Measured", list(_measured(found))),
        ("Notes", [*found.notes, OUT_OF_TIME] if found.out_of_time else found.notes),
        ("Search", list(searched(found.search)) if found.search else []),
    ]
    return [(title, items) for title, items in sections if items]


def _measured(found: Retuning) -> Iterator[str]:
    def ending(launch: CheckLaunch) -> str:
        if launch.failure:
            return f"fails ({launch.failure.kind}; see {Path(found.out, launch.log)})"
        return "it runs" if launch.capacity is None or not found.comparison else figure(launch.capacity)

    def endings(side: SideName) -> str:
        return ", then ".join(ending(launch) for launch in found.launches if launch.side == side)

    if asked := found.new_spec:
        figures = ", ".join(quantity(name, value) for name, value in asked.metrics.items())
        yield f"Under the new spec: {figures} at {asked.load}"
    elif endings("new_spec"):
        yield f"Under the new spec: {endings('new_spec')}"
    under = " under the old spec" if endings("new_spec") else ""
    if found.comparison:
        yield _BASES[found.basis].format(loads=" and ".join(found.loads) + under)
    for side in ("verbatim", "new", "old"):
        if endings(side):
            what = SIDES[side].capitalize()
            if found.comparison and side != "verbatim":
                what = f"{found.comparison.metric} {SIDES[side]}"
            yield f"{what}{under}: {endings(side)}"


def searched(search: RetuneSearch) -> Iterator[str]:
    if search.folder is None:
        yield f"It failed: {search.message}"
        return
    yield f"It stopped after {counted(search.trials, 'trial')}: {search.message.rstrip('.')}."
    if search.awaits_acceptance:
        yield "The committed config did not pass, so its files stand. --accept replaces them."
    elif not search.exported:
        reasons = {"unconfirmed": "Its best is unconfirmed", "unfinished": "It is unfinished"}
        why = reasons.get(search.verdict, "It found no config to export")
        yield f"{why}, so the committed files stand. Its own are in {search.folder}."
        return
    elif search.best_yaml_changed:
        yield "best.yaml has changed."
    else:
        yield "best.yaml is untouched: its config is still the best."
    yield from (f"{change.what}: {change.old} → {change.new}" for change in search.changes)
    if search.gain:
        yield f"Against the committed config on the new engine, it is {search.verdict}: {search.gain}."
    if search.against_stored:
        yield f"Against the committed config's stored figure, the best is now {search.against_stored}."
    yield f"The files are in {'this folder' if search.folder == '.' else search.folder}."


SIDES: dict[SideName, str] = {
    "verbatim": "as committed, on the new engine",
    "new": "on the new engine",
    "old": "on the old engine",
    "new_spec": "under the new spec",
}
