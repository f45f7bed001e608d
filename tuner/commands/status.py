"""Reads studies from storage, whether or not a run is writing to them, and writes their files again."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.analysis.result import Result
from tuner.analysis.unpack import kind_of
from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import safe_name
from tuner.devices.naming import is_called
from tuner.exports.files import copy_notice, placed, write_exports
from tuner.exports.loading import load_result
from tuner.exports.report.index import write_index
from tuner.spec.loading import load_spec
from tuner.storage.workspace import Workspace
from tuner.study.judging import judge
from tuner.study.stored import stored_studies

Folder = str | os.PathLike[str]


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
    found = [r for r in exact or similar if device is None or is_called(kind_of(r), device)]
    if len(found) == 1:
        return found[0]
    listed = "".join(f"\n  {r.name}: {r.model} on {kind_of(r)}" for r in found or results)
    problem = "several studies fit" if found else "no study fits" if results else "no study has a trial yet"
    raise BadInput(f"{problem}." + f" Choose by its name, --model or --device:{listed}" * bool(listed))


@disk_errors(advice="")
def status(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """The results so far of the spec called `name` or in that file, or of all under `out`."""
    out = Path(out)
    known = sorted(path.name for path in (out / "trials").glob("*/") if path.is_dir())
    if storage and (anywhere := Workspace(out, "", storage)).exists:
        with anywhere.reading() as store:
            known = store.names()
    if name and name not in known:
        name = load_spec(name).name if os.path.isfile(name) else safe_name(name)
    if name and known and name not in known:
        raise BadInput(f"there is no study named '{name}'. There are: {', '.join(known)}.")
    workspaces = [Workspace(out, each, storage) for each in known if name in (None, each)]
    found = [study for workspace in workspaces if workspace.exists for study in _latest(workspace)]
    if not found and any(workspace.exists and _is_running(workspace) for workspace in workspaces):
        return []
    if not found and (left := sorted(out.glob("reports/*/*/result.json"))):
        advice = f"`tuner export` and `tuner report` also read a result, such as {left[0]}."
        raise BadInput(f"the studies' databases under {out.absolute() / 'trials'} are gone or empty.", advice)
    if not found:
        raise BadInput(f"there are no studies in {out.absolute()}. Give a run's --out, or start `tuner run`.")
    return found


def export(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """Writes the files of the same studies again, from the database."""
    results = status(name, out=out, storage=storage)
    with disk_errors(Path(out, "reports"), "To print a config instead, add --format yaml."):
        for result in results:
            if copy := write_exports(Path(result.folder or ""), result):
                result.notices.append(copy_notice(copy))
        write_index(Path(out), results)
    return results


def _is_running(workspace: Workspace) -> bool:
    with workspace.reading() as store:
        return workspace.is_running(store)


def _latest(workspace: Workspace) -> Iterator[Result]:
    """The latest study of each model and device."""
    with workspace.reading() as store:
        is_running = workspace.is_running(store)
        latest = {study.definition.folder: study for study in stored_studies(store, workspace.name)}
    for definition, stop, launches in latest.values():
        if not is_running:
            launches = [launch.abandoned() for launch in launches]
        folder = workspace.reports(definition.folder)
        result = placed(judge(definition, launches, stop), folder, workspace.out)
        yield result.model_copy(update={"running": is_running and stop is None})
