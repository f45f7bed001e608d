"""From a file, a shipped spec's name or a mapping to a checked spec."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tuner.core import secrets
from tuner.core.errors import BadInput, suggestion
from tuner.spec.concealer import Concealer
from tuner.spec.document import Document, Location, read_document
from tuner.spec.engine_rules import EngineChoice, EngineRules
from tuner.spec.env_files import read_env_files
from tuner.spec.overrides import override
from tuner.spec.paths import anchor_paths
from tuner.spec.schema import Search, Spec
from tuner.spec.settings import Misplaced
from tuner.spec.tries import Try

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
    path = find_spec(source) if isinstance(source, str | os.PathLike) else None
    document = read_document(path) if path else _as_document(source)
    if not isinstance(document.data, dict):
        raise document.error((), "is not a spec. The shortest one is a line such as 'model: Qwen/Qwen3-8B'.")
    if path and document.data.get("name") is None:
        document.data["name"] = path.stem
    for key, value in overrides.items():
        override(document, key, value, engines)
    choice = EngineChoice(engines)
    try:
        spec = Spec.model_validate(document.data, context=choice)
    except ValidationError as error:
        raise first_problem(error, document) from None
    document.data = None  # it may hold literal secrets
    spec.origin.document = document
    anchor_paths(spec, path.parent if path else Path())
    # A document was stored with its files' variables in it, or was sent by someone who may not read them.
    from_files = {} if isinstance(source, Document) else _variables_of_its_files(spec)
    _conceal(spec, from_files, choice.chosen)
    return spec


def _as_document(source: object) -> Document:
    """A copy, since overrides change it."""
    if isinstance(source, Document):
        return deepcopy(source)
    if isinstance(source, Mapping):
        return Document("the spec", deepcopy(dict(source)))
    raise BadInput(f"a spec is a path, a name or a mapping, not a {type(source).__name__}.")


def _conceal(spec: Spec, from_files: Mapping[str, str], rules: EngineRules) -> None:
    """Adds the variables of its files, and puts references in place of what may be secret."""
    search = spec.search or Search()
    from_files = {name: value for name, value in from_files.items() if name not in spec.engine.env}
    taken = secrets.references(spec.model_dump(mode="json")) - from_files.keys()
    # What is searched is the study's answer, and so was written down to be shown.
    harmless = [*spec.engine.harmless, *spec.searched_names]
    concealer = Concealer(rules.has_setting, taken, harmless, rules.key_variable)
    own = spec.engine.model_dump() | {"env": {**from_files, **spec.engine.env}}
    spec.engine = spec.engine.model_copy(update=concealer.engine(own))
    if command := spec.quality.command:
        spec.quality = spec.quality.model_copy(update={"command": concealer.command(command)})
    parts: list[Search | Try] = [search, *search.tries]
    for each in parts:
        each.env.update(concealer.env(each.env))
        each.flags.update(concealer.flags(each.flags))
    spec.origin.literals = concealer.literals
    spec.origin.variables_from_files = list(from_files)


def _variables_of_its_files(spec: Spec) -> dict[str, str]:
    for index, file in enumerate(spec.engine.env_file):
        if not os.path.exists(file):
            raise spec.error(("engine", "env_file", index), f"there is no file {file}.")
    return read_env_files(spec.engine.env_file)


def first_problem(error: ValidationError, document: Document) -> BadInput:
    problem = error.errors(include_url=False)[0]
    location: Location = problem["loc"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, Misplaced):
        return document.error((*location, *cause.location), str(cause))
    if problem["type"] == "missing":
        return document.error((), "has no 'model'. Add a line such as 'model: Qwen/Qwen3-8B'.")
    return document.error(location, str(cause or problem["msg"].replace("Input should be", "expected") + "."))
