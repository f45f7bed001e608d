"""Reads studies from storage, whether or not a run is writing to them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tuner.errors import BadInput, TunerError
from tuner.files import safe_name
from tuner.results.judging import judge
from tuner.results.result import Result
from tuner.results.store import Store, StoredStudy
from tuner.results.workspace import Workspace
from tuner.search.definition import Definition
from tuner.spec.loading import load_spec

_MOST_NEIGHBOURS = 20


def read_studies(name: str | None, out: Path, storage: str | None) -> list[tuple[Definition, Result]]:
    """The latest study of each model and device. `name` may also be a spec's file."""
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
    if not found:
        raise BadInput(
            f"there are no studies in {out.absolute()}. Give the run's --out, or start `tuner run`."
        )
    return found


def _is_running(workspace: Workspace) -> bool:
    with workspace.reading() as store:
        return workspace.is_running(store)


def _latest(workspace: Workspace) -> Iterator[tuple[Definition, Result]]:
    with workspace.reading() as store:
        is_running = workspace.is_running(store)
        latest = {study.definition.folder: study for study in store.studies(workspace.name)}
    for definition, stop, launches in latest.values():
        if not is_running:
            launches = [launch.abandoned() for launch in launches]
        here = {"folder": str(workspace.reports(definition)), "running": is_running and stop is None}
        yield definition, judge(definition, launches, stop).model_copy(update=here)


def earlier_studies(out: Path, store: Store) -> list[StoredStudy]:
    """Those in this database, and in the latest readable ones beside it under `out`."""
    found = [study for name in store.names() for study in store.studies(name)]
    others = [
        path for path in (out / "trials").glob("*/study.db") if str(path.absolute()) != store.url.database
    ]
    for path in sorted(others, key=os.path.getmtime)[-_MOST_NEIGHBOURS:]:
        name = path.parent.name
        with (
            contextlib.suppress(TunerError, ValueError),
            Workspace(out, name, f"sqlite:///{path}").reading() as other,
        ):
            found += other.studies(name)
    return found
