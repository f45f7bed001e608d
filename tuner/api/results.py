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
from tuner.results.reading import read_result
from tuner.results.result import Result


def load_result(path: str | os.PathLike[str]) -> Result:
    """`path` is a result.json, or the folder that holds it."""
    return with_text(read_result(path))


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
