"""The retunes of several results, as one table: plain text, Markdown and JUnit XML."""

from tuner.report import retune
from tuner.report.junit import Case, Suite, junit_xml
from tuner.report.markup import markdown_table, markdown_text, printable
from tuner.report.several import folder_of, mark_of_status, tally
from tuner.report.tables import table
from tuner.results.fleet import Fleet, FleetRow
from tuner.results.retuning import Retuning

_NOT_CHECKED = "not checked"
_LONGEST_MARKDOWN = 50_000  # a comment on GitHub holds 65,536 characters
_LONGEST_CELL = 120


def plain_text(fleet: Fleet) -> str:
    lines = [_headline(fleet), "", *table([list(map(printable, row)) for row in _rows(fleet)], "left")]
    if failed := [row for row in fleet.results if row.exit_status]:
        lines += ["", *(f"{folder_of(row.path)}: {_why(row)}" for row in failed)]
    if folders := [row.exported_to for row in fleet.results if row.exported_to]:
        lines += ["", f"Next: review and commit the new files in {', '.join(folders)}"]
    return "\n".join(map(printable, lines))


def markdown(fleet: Fleet, after_the_table: str = "") -> str:
    """Those that did not pass come first among the details, of which it gives as many as fit a comment."""
    head, *rows = _rows(fleet)
    marked = [[_mark(each), *row] for each, row in zip(fleet.results, rows, strict=True)]
    mark = mark_of_status(fleet.exit_status)
    text = f"## {mark} {_headline(fleet)}\n\n{markdown_table([['', *head], *marked])}\n"
    text += f"\n{after_the_table}\n" if after_the_table else ""
    for row in sorted(fleet.results, key=lambda row: not row.exit_status):
        if len(text) + len(details := _details(row)) > _LONGEST_MARKDOWN:
            return f"{text}\nThe details of the rest are in each result's retune.md.\n"
        text += details
    return text


def junit(fleet: Fleet) -> str:
    return junit_xml([_suite(row) for row in fleet.results])


def _headline(fleet: Fleet) -> str:
    return tally(map(_verdict, fleet.results))


def _rows(fleet: Fleet) -> list[list[str]]:
    rows = [["Result", "Model", "Device", "Verdict", "Ratio", "What changed"]]
    for row in fleet.results:
        found = row.retuning
        ratio = f"{found.comparison.ratio:.2f}x" if found and found.comparison else "-"
        changed = _what_changed(found) if found else "-"
        rows.append([folder_of(row.path), row.model or "-", row.device or "-", _verdict(row), ratio, changed])
    return rows


def _what_changed(found: Retuning) -> str:
    changes = [f"{each.what}: {each.old} → {each.new}" for each in found.changes[:1]]
    if more := len(found.changes[1:]) + len(found.defaults.changes):
        changes.append(f"{more} more")
    parts = [" and ".join(changes)[:_LONGEST_CELL] or "nothing"]
    search = found.search
    if search and search.exported and search.changes:
        settings = " ".join(f"{each.what}={each.new}" for each in search.changes)
        gain = f" ({search.gain.ratio:.2f}x)" if search.gain else ""
        parts.append(f"new config{gain}: {settings}"[:_LONGEST_CELL])
    elif search and not search.exported:
        parts.append("nothing is replaced")
    return "; ".join(parts)


def _verdict(row: FleetRow) -> str:
    return retune.outcome(row.retuning).replace(", and", " and") if row.retuning else _NOT_CHECKED


def _mark(row: FleetRow) -> str:
    return retune.mark(row.retuning) if row.retuning else "⚠️"


def _why(row: FleetRow) -> str:
    found = row.retuning
    if found is None:
        return str(row.error)
    if found.verdict in ("unchanged", "faster") and found.search:
        return " ".join(retune.searched(found.search))
    return f"{found.reason} {retune.OUT_OF_TIME}" if found.out_of_time else found.reason


def _details(row: FleetRow) -> str:
    """The blank lines make its title Markdown. In HTML, the escapes would not hold."""
    title = markdown_text(f"{folder_of(row.path)}: {_verdict(row)}")
    body = retune.markdown_body(row.retuning, "####") if row.retuning else markdown_text(str(row.error))
    opened = " open" if row.exit_status else ""
    return f"\n<details{opened}><summary>\n\n{_mark(row)} {title}\n\n</summary>\n\n{body}\n\n</details>\n"


def _suite(row: FleetRow) -> Suite:
    """A forge tells cases apart by their group, so each result has its own."""
    group = f"tuner.{folder_of(row.path)}"
    if row.retuning:
        return retune.suite_of(row.retuning)._replace(group=group)
    return Suite(
        folder_of(row.path), group, [Case("the committed config holds", "error", _NOT_CHECKED, _why(row))]
    )
