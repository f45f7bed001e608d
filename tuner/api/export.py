"""`tuner export`: writes a study's files again, or any measured point in a form to deploy."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.api.point import pick
from tuner.api.results import load_result, one_result
from tuner.api.status import status
from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import Folder
from tuner.core.own_files import write_chosen
from tuner.deploy.exports import format_option
from tuner.deploy.exports.format_option import FormatOption, format_named
from tuner.deploy.into.export_into import UsersFile, export_into
from tuner.deploy.into.guards import check_settled
from tuner.report.export_notes import export_notes
from tuner.report.html.index import write_index
from tuner.report.notices import sentence
from tuner.report.study_files import write_exports
from tuner.results.reading import result_file
from tuner.results.result import Result
from tuner.sizing.shortfall import too_few


def export(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """Writes the files of the same studies again, from the database."""
    results = status(name, out=out, storage=storage)
    with disk_errors(Path(out, "reports"), "To print a config instead, add --format yaml."):
        for result in results:
            if copy := write_exports(Path(result.folder or ""), result):
                result.copies.append(str(copy))
        write_index(Path(out), results)
    return results


def export_point(
    result: Result | Folder,
    format: str = "yaml",
    *,
    prefer: str | None = None,
    slo: Mapping[str, Any] | None = None,
    trial: int | None = None,
    load: float | None = None,
    image: str | None = None,
    into: Folder | UsersFile | None = None,
    service: str | None = None,
    replicas: int | None = None,
    rank: int | None = None,
    model: str | None = None,
    device: str | None = None,
    out: Folder = ".",
    storage: str | None = None,
    on_note: Callable[[str], None] = warnings.warn,
) -> str:
    """The text of a file that serves the best point, or the one that the arguments pick.

    `result` is a `Result`, a result.json, or a spec or its name.
    With `into`, it is that Compose, Kubernetes or Helm file, and `on_note` is told what is left to check.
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
    form = FormatOption(name, image, replicas, rank)
    if not into:
        form.check()
    if not isinstance(result, Result):
        result = one_result(str(result), Path(out), storage, model, device)
    picked = pick(result, prefer=prefer, slo=slo, trial=trial, load=load, replicas=replicas or 1)
    if replicas and (note := too_few(picked, replicas)):
        on_note(sentence(note))
    assert picked.best is not None
    if into:
        is_another = result.best is None or picked.best.trial != result.best.trial
        is_picked = is_another and bool(prefer or slo or load)
        if picked.verdict == "unfinished":
            on_note("The search is unfinished and has found no gain, so this is the baseline's config.")
        if trial is None:
            # Another load of the study's own best has that best's confirmation.
            check_settled(picked if is_another else result, is_picked=is_picked)
        file = into if isinstance(into, UsersFile) else UsersFile.at(into)
        return export_into(picked, file, service, image, replicas, on_note, is_named=trial is not None)
    return format_option.written(picked, form, export_notes(picked, picked.best, replicas), on_note)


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
