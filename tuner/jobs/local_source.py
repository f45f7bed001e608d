"""What is sent to a service for a spec or a result.json on this machine."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tuner.api.results import is_result_file, load_result
from tuner.api.retune.guards import require_no_edits
from tuner.api.stored_spec import wanted_spec
from tuner.core.errors import BadInput
from tuner.deploy.exports.served import CommittedYaml
from tuner.engines.specs import load_spec
from tuner.jobs.records import FileRole
from tuner.jobs.sent_files import SENT, files_named_by, place_in_a_spec
from tuner.results.reading import result_file
from tuner.spec.document import read_document
from tuner.spec.loading import find_spec
from tuner.spec.overrides import parse_assignments
from tuner.spec.schema import Spec


class LocalSource(NamedTuple):
    route: str
    body: bytes
    query: dict[str, Any]
    files: dict[FileRole, Path]


def read_source(source: str, assignments: list[str], options: dict[str, Any]) -> LocalSource:
    if Path(source).name == "best.yaml":
        raise BadInput(f"{source} is an export. Submit a spec, or to retune it, the result.json beside it.")
    if is_result_file(source):
        result = load_result(source)  # a damaged one is refused here, by its own name
        spec = _if_valid(lambda: wanted_spec(result, None, parse_assignments(assignments)))
        if spec and result.best:  # the service sees no best.yaml
            committed = CommittedYaml(result, result.best)
            require_no_edits(committed, result, spec, check_only=bool(options.get("check")))
        body = result_file(source).read_bytes()
        return LocalSource("/api/retunes", body, options | {"set": assignments}, _files_here(spec))
    if any(options.get(name) for name in ("check", "stored", "accept", "threshold")):
        raise BadInput(
            "--check, --stored, --accept and --threshold are for a result.json, and this is a spec."
        )
    path, engine = find_spec(source), options.get("engine")
    data = read_document(path).data
    name = str(data.get("name") or path.stem) if isinstance(data, dict) else path.stem
    changes = [f"name={json.dumps(name, ensure_ascii=False)}"]
    if engine:
        changes += ["engine.image=", "engine.command="]
    changes += [f"budget.{key}={options[key]}" for key in ("trials", "time") if options.get(key) is not None]
    changes += assignments
    files = _files_here(_if_valid(lambda: load_spec(path, parse_assignments(changes))))
    return LocalSource("/api/jobs", path.read_bytes(), {"engine": engine, "set": changes}, files)


def with_own_paths(result_json: bytes, sent: Mapping[FileRole, Path]) -> bytes:
    """A retune must find those files here, since the service keeps them for one job alone."""
    text = result_json.decode()
    for role, path in sent.items():
        for theirs in set(re.findall(rf'"/[^"\n]*/{re.escape(SENT)}/{role}/[^"\n]*"', text)):
            text = text.replace(theirs, json.dumps(str(path)))
    return text.encode()


def _if_valid(read_spec: Callable[[], Spec]) -> Spec | None:
    """What is wrong with a spec is the service's to say."""
    with suppress(BadInput):
        return read_spec()
    return None


def _files_here(spec: Spec | None) -> dict[FileRole, Path]:
    """One with a full path that is not here may be on the service's machine."""
    if spec is None:
        return {}
    paths = {role: Path(name) for role, name in files_named_by(spec).items()}
    for role, path in paths.items():
        if not (path.is_absolute() or path.exists()):
            raise spec.error(place_in_a_spec(role), f"there is no file {path}.")
    return {role: path.absolute() for role, path in paths.items() if path.is_file()}
