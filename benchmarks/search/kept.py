"""Results as files of one JSON line each, so that a run that is stopped loses nothing."""

import contextlib
import json
from pathlib import Path
from typing import Any

import tuner
from tuner.core.files import digest, locked

RESULTS = Path(__file__).with_name("results")


def read(path: Path) -> list[dict[str, Any]]:
    """A line that a killed run left unfinished is run again."""
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return rows


def append(path: Path, row: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    with locked(path), path.open("a") as file:
        is_cut = file.tell() and not path.read_bytes().endswith(b"\n")
        if is_cut:
            file.write("\n")
        file.write(json.dumps(row, separators=(",", ":")) + "\n")


def source_digest(*packages: str) -> str:
    """The tuner's own results last only until this changes."""
    folders = (Path(tuner.__file__).with_name(name) for name in packages)
    return digest([path.read_text() for folder in folders for path in sorted(folder.rglob("*.py"))], 8)
