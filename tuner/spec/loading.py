"""From a file, a shipped spec's name or a mapping to a checked spec."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tuner.core.errors import BadInput, suggestion
from tuner.core.flag_table import FlagTable
from tuner.spec.container import Volume
from tuner.spec.document import Document, Location, parse_document, read_document
from tuner.spec.engine_rules import EngineChoice, EngineRules
from tuner.spec.env_files import read_env_files
from tuner.spec.schema import EngineSection, Spec
from tuner.spec.settings import Misplaced, flag_name
from tuner.spec.workload import LOADS

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


def shipped_specs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    in_wheel, in_checkout = package / "search_spaces", package.parent / "search_spaces"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_spec(name: str | os.PathLike[str]) -> Path:
    path, shipped = Path(name), shipped_specs()
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    if (stem := str(name).removesuffix(".yaml")) in shipped:
        return shipped[stem]
    if os.path.isdir(path):
        raise BadInput(f"{name} is a folder, not a spec. To tune a model's folder, use --model {name}.")
    nearby = get_close_matches(path.name, [p.name for p in path.parent.glob("*.y*ml")], n=1, cutoff=0.8)
    if nearby:
        raise BadInput(f"there is no file {name}. Did you mean '{path.with_name(nearby[0])}'?")
    hint = "To tune a model without a spec, use --model." if "/" in stem and stem == str(name) else ""
    raise BadInput(f"{name} is neither a file nor a shipped spec. {hint or suggestion(stem, shipped)}")


def read_spec(
    source: SpecSource | Document, overrides: Mapping[str, Any], engines: Sequence[EngineRules]
) -> Spec:
    """Checks it against whichever of the `engines` it names, or else the first."""
    if isinstance(source, Document):
        document, path = deepcopy(source), None
    elif isinstance(source, Mapping):
        document, path = Document("the spec", deepcopy(dict(source))), None
    elif not isinstance(source, str | os.PathLike):
        raise BadInput(f"a spec is a path, a name or a mapping, not a {type(source).__name__}.")
    else:
        path = find_spec(source)
        document = read_document(path)
    if not isinstance(document.data, dict):
        raise document.error((), "is not a spec. The shortest one is a line such as 'model: Qwen/Qwen3-8B'.")
    if path and document.data.get("name") is None:
        document.data["name"] = path.stem
    for key, value in overrides.items():
        _override(document, key, value, engines)
    choice = EngineChoice(engines)
    try:
        spec = Spec.model_validate(document.data, context=choice)
    except ValidationError as error:
        raise first_problem(error, document) from None
    document.data = None  # it may hold literal secrets
    spec.origin.document = document
    _anchor_paths(spec, path.parent if path else Path())
    # A document was stored with its files' variables in it, or was sent by someone who may not read them.
    spec.conceal({} if isinstance(source, Document) else _variables_of_its_files(spec), choice.rules)
    return spec


def _variables_of_its_files(spec: Spec) -> dict[str, str]:
    for index, file in enumerate(spec.engine.env_file):
        if not os.path.exists(file):
            raise spec.error(("engine", "env_file", index), f"there is no file {file}.")
    return read_env_files(spec.engine.env_file)


# The keys of a workload that an override replaces, since they can't stand together.
_IN_PLACE_OF = {
    **dict.fromkeys(LOADS, LOADS),
    "trace": ("prompts", "concurrency", "request_rate", "batch"),
    "prompts": ("trace", "speed", "time_unit"),
}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`key=value` texts as overrides; each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key:
            raise BadInput(f"--set {key}: expected KEY=VALUE, such as workload.input_tokens=512.")
        overrides[key] = parse_document(value, f"--set {key}").data
    return overrides


def _override(document: Document, key: str, value: Any, engines: Sequence[EngineRules]) -> None:
    *sections, last = key.split(".", 2)
    holder = document.data
    for section in sections:
        if section == "workload" and isinstance(holder.get(section), str):
            holder[section] = {"preset": holder[section]}
        if section == "quality" and isinstance(holder.get(section), str):
            holder[section] = {"file": holder[section]}
        # A copy, since an alias may share the mapping.
        holder[section] = dict(holder[section]) if isinstance(holder.get(section), dict) else {}
        holder = holder[section]
    if sections[-1:] == ["flags"]:
        flags = _flags_of(document, engines)
        last = next((typed for typed in holder if _same_flag(flags, typed, last)), last)
    for other in _replaced_by(key, value, holder):
        holder.pop(other, None)
    for other in _IN_PLACE_OF.get(last, ()) if sections == ["workload"] else ():
        holder.pop(other, None)
    holder[last] = value
    document.overridden.add((*sections, last))


def _replaced_by(key: str, value: Any, engine: Mapping[str, Any]) -> list[str]:
    """The keys of the engine's old source. A command that was run inside one image suits the next."""
    if key == "engine.image":
        is_switch = bool(value) != bool(engine.get("image"))
        return ["install", "command", *["container"] * (not value)] if is_switch else []
    return {"engine.install": ["command", "image", "container"], "engine.command": ["install"]}.get(key, [])


def _flags_of(document: Document, engines: Sequence[EngineRules]) -> FlagTable:
    """Those of the engine that it names so far."""
    choice = EngineChoice(engines)
    with contextlib.suppress(ValidationError):  # the whole spec's validation reports it, with its line
        EngineSection.model_validate(document.data.get("engine") or {}, context=choice)
    return choice.rules.flags


def _same_flag(flags: FlagTable, one: str, other: str) -> bool:
    try:
        return flag_name(flags, one) == flag_name(flags, other)
    except ValueError:
        return False  # validation reports it, with its line


def first_problem(error: ValidationError, document: Document) -> BadInput:
    problem = error.errors(include_url=False)[0]
    location: Location = problem["loc"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, Misplaced):
        return document.error((*location, *cause.location), str(cause))
    if problem["type"] == "missing":
        return document.error((), "has no 'model'. Add a line such as 'model: Qwen/Qwen3-8B'.")
    return document.error(location, str(cause or problem["msg"].replace("Input should be", "expected") + "."))


def _anchor_paths(spec: Spec, folder: Path) -> None:
    """Makes paths absolute, so that they mean the same on a worker and in an export."""
    spec.model = [_anchored(model, folder) for model in spec.model]
    if spec.search:
        spec.search.model = [_anchored(model, folder) for model in spec.search.model]
    if file := spec.workload.file:
        spec.workload = spec.workload.with_file(_anchored(file, folder))
    if file := spec.quality.file:
        spec.quality = spec.quality.model_copy(update={"file": _anchored(file, folder)})
    spec.origin.folder = os.path.abspath(folder)
    anchor_engine(spec.engine, folder)


def anchor_engine(engine: EngineSection, folder: Path) -> None:
    engine.env_file = [_anchored(file, folder) for file in engine.env_file]
    engine.imported_from = engine.imported_from and _anchored(engine.imported_from, folder)
    if engine.image:
        engine.image = _anchored(engine.image, folder) if engine.image.endswith(".sif") else engine.image
        volumes = (Volume.read(text) for text in engine.container.volumes)
        anchored = [str(each._replace(source=_host_path(each.source, folder))) for each in volumes]
        engine.container = engine.container.model_copy(update={"volumes": anchored})
    elif engine.command:
        engine.command = [_anchored(w, folder) if "/" in w or "." in w else w for w in engine.command]
    if engine.install:
        engine.install = [_anchored(w, folder) if "/" in w or ".whl" in w else w for w in engine.install]
    for name, value in engine.flags.items():
        if isinstance(value, str) and value.startswith(("./", "../", "~/")):
            engine.flags[name] = _anchored(value, folder)


def _host_path(source: str, folder: Path) -> str:
    """As in Compose, a source that is a bare word names a volume."""
    return _anchored(source, folder) if source.startswith((".", "~")) else source


def _anchored(text: str, folder: Path) -> str:
    places = (base / os.path.expanduser(text) for base in (folder, Path()))
    return next((os.path.abspath(place) for place in places if os.path.exists(place)), text)
