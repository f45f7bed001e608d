"""Finds the results that a command is about: by a file, a spec or its name."""

import os
from collections.abc import Sequence
from pathlib import Path

from tuner.api.status import status
from tuner.core.errors import BadInput
from tuner.core.files import Folder
from tuner.devices.names import is_called
from tuner.engines.specs import load_spec
from tuner.report.result_text import with_text
from tuner.report.study_files import SET_ASIDE, is_name_of_a_copy
from tuner.results.reading import read_result, result_file
from tuner.results.result import Result


def load_result(path: str | os.PathLike[str]) -> Result:
    """`path` is a result.json, or the folder that holds it."""
    return with_text(read_result(path))


def result_files(paths: Sequence[Folder], without: Path | None = None) -> list[Path]:
    """Each once: those that are named, and all in the folders that are. `without` is an output folder."""
    if not paths:
        raise BadInput("give at least one result.json, or a folder that holds some.")
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        # A folder with none stays in the list, so that reading it says so.
        for file in _results_under(path, without) or [result_file(path)]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _results_under(top: Path, without: Path | None) -> list[Path]:
    """A gate must not pass for want of a result, so a folder that can't be read stands for one."""
    found: list[Path] = []
    seen = {top.resolve(), without and without.resolve()}

    def on_error(error: OSError) -> None:
        if isinstance(error, PermissionError):
            found.append(Path(error.filename, "result.json"))

    for folder, subfolders, names in os.walk(top, onerror=on_error, followlinks=True):
        has_one = "result.json" in names
        if has_one:
            found.append(Path(folder, "result.json"))
        paths = (Path(folder, name) for name in sorted(subfolders))
        kept = {
            p.resolve(): p.name for p in paths if not _is_left_aside(p, has_one) and p.resolve() not in seen
        }
        seen.update(kept)
        subfolders[:] = kept.values()
    return found


def _is_left_aside(folder: Path, is_beside_a_result: bool) -> bool:
    """It is hidden, or holds a replaced result, a held-back one, or that of a job that was cut short."""
    may_be_the_tuners = is_beside_a_result or folder.parent.name in SET_ASIDE
    return folder.name.startswith(".") or (may_be_the_tuners and is_name_of_a_copy(folder.name))


def is_a_fleet(paths: Sequence[Folder], without: Path | None = None) -> bool:
    """Anything but one result, named by its file or its own folder."""
    return len(paths) != 1 or result_files(paths, without) != [result_file(paths[0])]


def is_result_file(name: str | None) -> bool:
    """Whether it is meant as one. A spec may be written in JSON too."""
    if name and os.path.isdir(name):
        return os.path.isfile(os.path.join(name, "result.json"))
    if os.path.basename(name or "") in ("result.json", "best.yaml"):
        return True
    if not (name and name.lower().endswith(".json")):
        return False
    try:
        load_spec(name)
    except BadInput:
        return True
    return False


def results_named(name: str | None, out: Path, storage: str | None) -> list[Result]:
    return [load_result(name)] if name and is_result_file(name) else status(name, out=out, storage=storage)


def each_result(named: Sequence[Result | Folder], out: Path, storage: str | None) -> list[Result]:
    """Of result files and of specs' names, each once. With none named, all under `out`."""
    found: list[Result] = []
    for each in named or [""]:
        own = [each] if isinstance(each, Result) else results_named(os.fspath(each) or None, out, storage)
        found += [result for result in own if all(_content(result) != _content(seen) for seen in found)]
    if not found or not all(result.engine for result in found):
        raise BadInput("a study has no trial yet, so there is nothing to go by.")
    return found


def _content(result: Result) -> tuple[object, ...]:
    return result.fingerprint, result.slo, result.best, result.trials


def one_result(
    name: str | None, out: Path, storage: str | None, model: str | None, device: str | None
) -> Result:
    """The result.json at `name`, or the only study that fits."""
    results = results_named(name, out, storage)
    exact = [r for r in results if model in (None, r.model)]
    similar = [r for r in results if model and model.lower() in r.model.lower()]
    found = [r for r in exact or similar if device is None or is_called(r.device.kind, device)]
    if len(found) == 1:
        return found[0]
    listed = "".join(f"\n  {r.name}: {r.model} on {r.device}" for r in found or results)
    if not results:
        raise BadInput("no study has a trial yet.")
    problem = "several studies fit" if found else "no study fits"
    raise BadInput(f"{problem}. Choose by its name, --model or --device:{listed}")
