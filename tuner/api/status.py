"""`tuner status`: reads studies from storage, whether or not a run is writing to them."""

import os
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import Folder, safe_name
from tuner.engines.specs import load_spec
from tuner.report.result_text import with_text
from tuner.report.study_files import with_folder
from tuner.results.result import Result
from tuner.storage.workspace import Workspace
from tuner.study.result import study_result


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


def _is_running(workspace: Workspace) -> bool:
    with workspace.reading() as store:
        return workspace.is_running(store)


def _latest(workspace: Workspace) -> Iterator[Result]:
    """The latest study of each model and device."""
    with workspace.reading() as store:
        is_running = workspace.is_running(store)
        latest = {study.definition.folder: study for study in store.studies(workspace.name)}
    for study in latest.values():
        if not is_running:
            study = study._replace(launches=[launch.abandoned() for launch in study.launches])
        folder = workspace.reports(study.definition.folder)
        result = with_folder(with_text(study_result(study)), folder, workspace.out)
        yield result.model_copy(update={"running": is_running and study.stop is None})
