"""Reads a result.json, which may have been through git, an editor or a full disk."""

import json
import os
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from tuner.core.errors import BadInput
from tuner.core.files import safe_name
from tuner.core.metrics import Preference
from tuner.core.text import decoded
from tuner.engines.registry import ENGINES
from tuner.results.migrations import from_format_1
from tuner.results.result import FORMAT, Result

_LARGEST = 256 * 2**20
_RESTORE = "Restore it from version control, or write it again with `tuner export`."


def result_file(path: str | os.PathLike[str]) -> Path:
    return Path(path, "result.json") if os.path.isdir(path) else Path(path)


def read_result(path: str | os.PathLike[str]) -> Result:
    """`path` is a result.json, or the folder that holds it."""
    file = result_file(path)
    try:
        with file.open("rb") as stream:
            raw = stream.read(_LARGEST + 1)
    except OSError as error:
        raise BadInput(f"can't read {file}: {error.strerror}.") from None
    location = {"folder": str(file.parent), "out": str(_out_of(file))}
    return result_in(raw, str(file)).model_copy(update=location)


def result_in(raw: bytes, file: str) -> Result:
    """`file` names it in errors."""
    data = _parsed(raw, file)
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise BadInput(f"{file} is not a result.json of tuner: it has no 'format' number.")
    if "basis" in data:
        raise BadInput(f"{file} is the summary of a retune. Give the result.json instead.")
    if data["format"] > FORMAT:
        writer = f"tuner {data['tuner_version']}" if data.get("tuner_version") else "a newer tuner"
        found = f"{file} has format {data['format']}, from {writer}"
        raise BadInput(f"{found}, and this one reads up to {FORMAT}. Upgrade it.")
    try:
        result = Result.model_validate(data | {"folder": None, "out": "."})
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        place = ".".join(map(str, problem["loc"]))
        raise BadInput(f"{file} is damaged at {place}: {problem['msg'].rstrip('.')}. {_RESTORE}") from None
    if flaw := _inconsistency(result):
        raise BadInput(f"{file} is damaged: {flaw}. {_RESTORE}")
    return result if "notices" in data else from_format_1(result)


def content_of(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Of a result.json that has been read whole, as it was written and not as it is migrated."""
    file = result_file(path)
    return dict(_parsed(file.read_bytes(), str(file)))


def _out_of(file: Path) -> Path:
    """The run's --out, while the file is where the run put it."""
    parents = Path(os.path.abspath(file)).parents
    return Path(os.path.relpath(parents[3])) if len(parents) > 3 and parents[2].name == "reports" else Path()


def _parsed(raw: bytes, file: str) -> Any:
    if len(raw) > _LARGEST:
        raise BadInput(f"{file} is too large to be a result.json.")
    text = decoded(raw, file, json.detect_encoding(raw))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} {_why_unreadable(text, error)}") from None


def _why_unreadable(text: str, error: Exception) -> str:
    if not text.strip():
        return f"is empty. {_RESTORE}"
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer. Fetch its content with `git lfs pull`."
    if "\n<<<<<<< " in f"\n{text}":
        return "holds a merge conflict. Take one side whole: figures of two runs can't be merged."
    if not text.lstrip().startswith("{") or not isinstance(error, json.JSONDecodeError):
        return "is not JSON. Give the result.json that `tuner run` wrote beside best.yaml."
    if "\n" not in text[error.pos :].strip() and text.count("{") != text.count("}"):
        return f"is cut short at line {error.lineno}. {_RESTORE}"
    return f"is not valid JSON at line {error.lineno}: {error.msg}. {_RESTORE}"


def _inconsistency(result: Result) -> str | None:
    """What the types don't catch, and everything else relies on."""
    if not (result.objectives and result.device and result.engine and result.engine.command):
        return "it has no objectives, no device or no engine command"
    if result.engine.kind not in ENGINES:
        return f"its engine is '{result.engine.kind[:40]}', which is none that the tuner knows"
    if result.prefer not in get_args(Preference):
        return f"it prefers '{result.prefer[:40]}', which is nothing that a spec can"
    if result.name != safe_name(result.name):
        return "its name is not one that a folder can have"
    return _flaw_in_its_points(result) or _flaw_in_its_launches(result)


def _flaw_in_its_points(result: Result) -> str | None:
    measured = (each for each in result.launches if each.points)
    numbers = {each.number if each.confirms is None else each.confirms for each in measured}
    for point in filter(None, (result.best, result.baseline, result.nearest_miss, *result.front)):
        if not point.amount > 0:
            return f"a point of trial {point.trial} lacks its load"
        if point.trial not in numbers:
            return f"it names trial {point.trial}, whose measurements it lacks"
        if lacking := {"throughput", *result.objectives} - point.metrics.keys():
            return f"a point of trial {point.trial} lacks {min(lacking)}"
    return None


def _flaw_in_its_launches(result: Result) -> str | None:
    for trial in result.launches:
        if any("throughput" not in point.metrics or not point.amount > 0 for point in trial.points):
            return f"a point of trial {trial.number} lacks its load or its throughput"
        if any(point.devices < 1 for point in trial.points):
            return f"a point of trial {trial.number} has no devices"
        owes_points = trial.state == "complete" and not trial.is_only_scored
        if (owes_points and not trial.points) or (trial.state == "pruned" and not trial.failure):
            return f"trial {trial.number} lacks its outcome"
    return None
