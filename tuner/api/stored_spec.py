"""The spec that a result was measured with: as it is wanted now, or with its old engine brought back."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput, TunerError
from tuner.core.flags import CHECKPOINT
from tuner.engines.registry import ENGINES
from tuner.engines.specs import load_spec
from tuner.execution.checkpoints import local_checkpoint
from tuner.results.result import Result
from tuner.spec.document import Document
from tuner.spec.env_files import read_env_files
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.study.preparation.requests import requests_for


def engine_overrides(install: Any, command: Any, image: str | None = None) -> dict[str, Any]:
    """A command is run inside the image that is given with it, and otherwise on the node."""
    if install and (command or image):
        other = "--command" if command else "--image"
        raise BadInput(f"--install and {other} both name the new engine. Keep one of the two.")
    if "" in (install, command, image, *(install if isinstance(install, list) else ())):
        raise BadInput("the new engine's requirement, image or command is empty. Is a variable not set?")
    named = {key: value for key, value in (("engine.install", install), ("engine.command", command)) if value}
    return {"engine.image": image} | named if image or command else named


def old_engines(result: Result, command: Any, offered: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    """The overrides that may bring a result's engine back, likeliest first."""
    build, install = result.engine, stored_spec(result).engine.install or ()
    if command or offered:
        return [engine_overrides(None, command) or offered or {}]
    if image := build.image:  # its tag may have moved on
        return [{"engine.image": name} for name in image.exact_names]
    pinned = [f"{n}=={build.packages[n]}" if n in build.packages else n for n in install]
    return [{"engine.install": pinned} if pinned else {"engine.command": build.command}]


def stored_spec(result: Result, overrides: Mapping[str, Any] | None = None) -> Spec:
    if "model" not in result.spec.written:
        raise BadInput("this result.json holds no spec, so it can't be retuned.")
    data = result.spec.written | {"model": result.model, "name": result.name}
    spec = load_spec(Document("the spec in result.json", data), overrides)

    def has_the_weights(place: Path) -> bool:
        is_gguf = ENGINES[spec.engine.kind].command_line.loads_gguf
        return local_checkpoint(place, is_gguf=is_gguf).revision == result.revision

    def has_the_prompts(place: Path) -> bool:
        own = requests_for(
            spec.model_copy(update={"workload": spec.workload.with_file(str(place))}), result.model
        )
        return own is not None and own.digest == result.prompts_digest

    is_inside = result.engine.image is not None and spec.model[0] in result.engine.image.models_inside
    if not (is_inside or spec.engine.container.path_outside(spec.model[0])):
        spec.model = [_moved(model, result.folder, has_the_weights) for model in spec.model]
    if file := spec.workload.file:
        spec.workload = spec.workload.with_file(_moved(file, result.folder, has_the_prompts))
    if file := spec.quality.file:
        spec.quality = spec.quality.model_copy(update={"file": _moved(file, result.folder, Path.is_file)})
    return spec


def _moved(path: str, home: str | None, is_same: Callable[[Path], bool]) -> str:
    """A checkout may have moved, so a lost path is looked for by its endings. Only its content proves it."""
    if not os.path.isabs(path) or os.path.exists(path):
        return path
    parts, folders = Path(path).parts, [Path(), *Path(home or "", "result.json").absolute().parents]
    for place in (folder.joinpath(*parts[start:]) for start in range(1, len(parts)) for folder in folders):
        with contextlib.suppress(OSError, TunerError):
            # A result without a home is one that the service is vetting, before it may open any file.
            if place.exists() and (home is None or is_same(place)):
                return os.path.abspath(place)
    return path


def require_paths(spec: Spec, *, local: bool) -> None:
    """A cluster's nodes may hold a model that this machine lacks, and so may an image."""
    model = spec.engine.path_on_host(spec.model[0])
    may_be_inside = spec.engine.image and model == spec.model[0]
    for key, path in (
        (f"workload.{spec.workload.file_key}", spec.workload.file),
        ("quality.file", spec.quality.file),
        ("model", local and not may_be_inside and model),
    ):
        if path and os.path.isabs(path) and not os.path.exists(path):
            problem = f"{path} is gone, and no copy with the same content was found near result.json."
            raise BadInput(problem, f"Name the one to use with --set {key}=PATH.")


def _with_todays_files(result: Result, stored: Spec, overrides: Mapping[str, Any]) -> Spec:
    """Its files of variables are read again. Where they are not on this machine, what they held stands."""
    files, names = stored.engine.env_file, result.variables_from_files
    changes: dict[str, str | None] = {}
    if files and all(map(os.path.exists, files)):
        own = stored.engine.env.keys() - names
        now = {name: value for name, value in read_env_files(files).items() if name not in own}
        changes, names = dict.fromkeys(names) | now, list(now)
    spec = stored_spec(result, {**{f"engine.env.{name}": v for name, v in changes.items()}, **overrides})
    spec.origin.variables_from_files = [name for name in names if f"engine.env.{name}" not in overrides]
    return spec


def wanted_spec(result: Result, newer: Spec | SpecSource | None, overrides: Mapping[str, Any]) -> Spec:
    stored = stored_spec(result)
    if isinstance(newer, Spec):
        spec = load_spec(newer.model_dump(mode="json", exclude_defaults=True), overrides)
        spec.origin.literals |= newer.origin.literals
        spec.origin.variables_from_files = newer.origin.variables_from_files
    elif newer is not None:
        spec = load_spec(newer, overrides)
    else:
        spec = _with_todays_files(result, stored, overrides)
    if len(spec.model) > 1 and stored.model[0] not in spec.model:
        raise spec.error(("model",), f"lists several models, and {result.model} is not among them.")
    if (old := stored.engine.kind) != (new := spec.engine.kind):
        raise BadInput(f"this result is of {old}. To move to {new}, use `tuner run`.")
    spec.name, spec.model = result.name, spec.model if len(spec.model) == 1 else stored.model
    tried = (name for trial in result.trials for name in trial.flags if name != CHECKPOINT)
    spec.origin.committed_flags = result.best.flags if result.best else {}
    spec.origin.outdated_flags = {
        *stored.engine.flags,
        *(stored.search.flags if stored.search else ()),
        *tried,
    }
    return spec


def old_spec(result: Result, wanted: Spec, revision: str | None, engine: Mapping[str, Any]) -> Spec:
    """It may give another build by now. `revision` pins the model, and `engine` says where that is."""
    spec = stored_spec(result, {**engine, "engine.check_flags": False})
    spec.device, spec.max_devices, spec.quality = wanted.device, wanted.max_devices, wanted.quality
    spec.max_nodes = wanted.max_nodes
    if revision:
        flag = ENGINES[spec.engine.kind].flags.named_for("revision")
        if not flag:
            raise BadInput(
                f"the model has changed, and {spec.engine.kind} has no flag for an earlier revision."
            )
        spec.engine.flags |= {flag: revision}
    spec.origin.literals |= wanted.origin.literals
    spec.origin.committed_flags, spec.origin.folder, spec.allow_publishers = (
        wanted.origin.committed_flags,
        wanted.origin.folder,
        False,
    )
    return spec
