"""Reading what was measured, and writing it out."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.analysis.costs import Prices
from tuner.analysis.result import Result
from tuner.analysis.retuning import Retuning
from tuner.analysis.shortfall import too_few
from tuner.commands.rewriting.guards import check_settled
from tuner.commands.rewriting.into import export_into
from tuner.commands.status import Folder, export, is_result_file, one_result, results_named, status
from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import write_atomically
from tuner.core.own_files import with_checksum, write_chosen
from tuner.exports import formats, retune_summaries
from tuner.exports import report as report_package
from tuner.exports.formats import Format, format_named
from tuner.exports.loading import load_result, result_file
from tuner.exports.picking import pick
from tuner.exports.report.index import write_index
from tuner.exports.report.page import report_html
from tuner.exports.summary import print_files, print_results, print_retuning
from tuner.spec.loading import checked_keys

__all__ = ["Result", "Retuning", "export_point", "is_result_file", "load_result", "one_result"]
__all__ += [
    "export",
    "print_files",
    "print_results",
    "print_retuning",
    "report_html",
    "results_named",
    "status",
]

REPORT_ASSETS = Path(report_package.__file__).with_name("templates")
_COPY_IT = "Copy the folder to a place that can be written, and report on the copy."


def report(
    name: str | None = None, *, out: Folder = ".", storage: str | None = None, price: Prices = None
) -> list[Path]:
    """Writes report.html for the same studies and then the index, or for the result.json at `name`."""
    prices = checked_keys({"price": price}).price
    results, out = results_named(name, Path(out), storage), Path(out)
    paths = [Path(result.folder or "", "report.html") for result in results]
    for path, result in zip(paths, results, strict=True):
        with disk_errors(path.parent, _COPY_IT):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, report_html(result))
    with disk_errors(out / "reports", _COPY_IT):
        return paths if is_result_file(name) else [*paths, write_index(out, results, prices)]


def export_point(
    result: Result,
    format: str = "yaml",
    *,
    prefer: str | None = None,
    slo: Mapping[str, Any] | None = None,
    trial: int | None = None,
    load: float | None = None,
    image: str | None = None,
    into: Folder | None = None,
    service: str | None = None,
    replicas: int | None = None,
    rank: int | None = None,
    on_note: Callable[[str], None] = warnings.warn,
) -> str:
    """The text of a file that serves the best point, or the one that the arguments pick.

    With `into`, it is that Compose or Kubernetes file, and `on_note` is told what is left to check in it.
    The SLO's rates are shared among `replicas`. `rank` is one node of a config that spans several.
    """
    name = format_named(format)
    if into and name != "yaml":
        raise BadInput(f"--into gives your own file back, so it can't be combined with the format {name}.")
    if service and not into:
        raise BadInput("--service chooses a container of the file that --into names.")
    if into and rank is not None:
        raise BadInput("--into writes a config for one node, so it can't be combined with --rank.")
    if replicas is not None and replicas < 1:
        raise BadInput("--replicas: expected 1 or more.")
    form = Format(name, image, replicas, rank)
    if not into:
        form.check()
    picked = pick(result, prefer=prefer, slo=slo, trial=trial, load=load, replicas=replicas or 1)
    if replicas and (note := too_few(picked, replicas)):
        on_note(note)
    if into:
        assert picked.best is not None
        is_another = result.best is None or picked.best.trial != result.best.trial
        is_picked = is_another and bool(prefer or slo or load)
        if picked.verdict == "unfinished":
            on_note("The search is unfinished and has found no gain, so this is the baseline's config.")
        if trial is None:
            # Another load of the study's own best has that best's confirmation.
            check_settled(picked if is_another else result, is_picked=is_picked)
        return export_into(picked, into, service, image, replicas, on_note, is_named=trial is not None)
    return formats.written(picked, form, on_note)


def export_to(
    file: Path, render: Callable[[str], str], form: str | None, *, source: str | None, into: Path | None
) -> None:
    """Writes what `render` gives for the format, by default the one that the file's name suggests."""
    by_suffix = {".sh": "shell", ".json": "result"}.get(file.suffix, "yaml")
    form = format_named(form or ("compose" if file.stem.endswith("compose") else by_suffix))
    if form != "result" and source and file.exists() and file.resolve() == result_file(source).resolve():
        raise BadInput(f"{file} is what this is read from. Name another file to write.")
    is_edited = into is not None and file.resolve() == into.resolve()
    may_replace = is_edited or (form == "result" and _is_a_result(file))
    write_chosen(file, render(form), executable=form == "shell", may_replace=may_replace, copy_of=into)


def _is_a_result(file: Path) -> bool:
    with suppress(BadInput):
        return file.is_file() and bool(load_result(file))
    return False


def copy_summaries(found: Retuning | None, markdown: Path | None = None, junit: Path | None = None) -> None:
    """To these files and to GitHub's step summary. Before a retune, None empties what an earlier one left."""
    for path, render in ((markdown, retune_summaries.markdown), (junit, retune_summaries.junit)):
        if path and path.is_dir():
            raise BadInput(f"{path} is a folder. Name a file to write.")
        if path and (found or path.is_file()):
            write_chosen(path, with_checksum(render(found), "<!-- {} -->") if found else "")
    if found:
        with disk_errors(advice="Check GITHUB_STEP_SUMMARY.", kind=BadInput):
            retune_summaries.add_to_step_summary(found)
