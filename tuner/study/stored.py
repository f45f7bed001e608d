"""The studies that a database holds."""

import contextlib
import os
from pathlib import Path

from tuner.core.errors import TunerError
from tuner.search.definition import Definition, StoredStudy
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace

_MOST_NEIGHBOURS = 20


def stored_studies(store: Store, name: str) -> list[StoredStudy]:
    """Oldest first."""
    return [
        StoredStudy(Definition.model_validate_json(text), stop, launches)
        for text, stop, launches in store.studies(name)
    ]


def earlier_studies(out: Path, store: Store) -> list[StoredStudy]:
    """Those in this database, and in the latest readable ones beside it under `out`."""
    found = [study for name in store.names() for study in stored_studies(store, name)]
    others = [
        path for path in (out / "trials").glob("*/study.db") if str(path.absolute()) != store.url.database
    ]
    for path in sorted(others, key=os.path.getmtime)[-_MOST_NEIGHBOURS:]:
        name = path.parent.name
        with (
            contextlib.suppress(TunerError, ValueError),
            Workspace(out, name, f"sqlite:///{path}").reading() as other,
        ):
            found += stored_studies(other, name)
    return found
