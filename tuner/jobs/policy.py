"""Finds whatever in a submission lies outside the operator's allow-lists. No message repeats a value."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.secrets import REFERENCE, is_secret_name, references
from tuner.engines.registry import is_tuning_variable
from tuner.jobs import allowed
from tuner.jobs.sent_files import SENT, files_named_by, place_in_a_spec
from tuner.jobs.settings import Settings
from tuner.models.wanted import is_path
from tuner.results.result import Result
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.document import Location
from tuner.spec.domains import extremes
from tuner.spec.schema import EngineSection, Spec

Problem = tuple[Location, str]
# No dot, since an engine may take a dotted name for a class to import.
_WORD = re.compile(r"[\w+,-]*|\d+(\.\d+)?([,/]\d+(\.\d+)?)*", re.ASCII)
_VARIABLE_VALUE = re.compile(r"([\w+,:|-]|(?<=\d)\.(?=\d))*", re.ASCII)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(:\w[\w.-]*)?", re.ASCII)
_LITERAL = "holds a secret itself. Write a reference such as ${HF_TOKEN}, which the operator must allow."


class Policy:
    def __init__(self, settings: Settings, sent: Iterable[Path] = ()) -> None:
        """`sent` are the job's own files."""
        self._sent = set(map(str, sent))
        self._allow, self._devices, self._engines = settings.allow, settings.devices, settings.engines
        templates = (each.container.template for each in settings.engines.values() if settings.runs_only_pods)
        self._volumes = [folder for template in templates for folder in template.lasting_folders]
        engines = _listed(list(self._engines))
        self._of_the_operator = f"is the operator's to set. Remove it, or choose one of the engines{engines}."

    def against_spec(self, spec: Spec) -> Iterator[Problem]:
        of_its_image = [each.command for each in self._engines.values() if each.image == spec.engine.image]
        repeats_its_command = spec.engine.image and spec.engine.command in of_its_image
        for key in ("install",) if repeats_its_command else ("command", "install"):
            if getattr(spec.engine, key):
                yield ("engine", key), self._of_the_operator
        for key in ("env_file", "imported_from"):
            if getattr(spec.engine, key):
                yield ("engine", key), "names a file, and a job may not read variables from one. Remove it."
        yield from self._image(spec.engine) if spec.engine.image else ()
        for index, model in enumerate(spec.model):
            yield from _at(("model", index), self._model(model))
        for index, device in enumerate(spec.device):
            if isinstance(device, DescribedDevice) and device not in self._devices:
                yield ("device", index), "only the operator may describe a device. Give its name."
        for role, file in files_named_by(spec).items():
            if file not in self._sent and (problem := self._path(file)):
                why = (
                    f", and {problem}"
                    if os.path.isabs(file) and SENT not in file
                    else ". Send that file too."
                )
                yield place_in_a_spec(role), f"was not sent with the job{why}"
        allowed_commands = self._allow.quality_commands or []
        if spec.quality.command and not {"*", spec.quality.command.strip()} & set(allowed_commands):
            yield (
                ("quality", "command"),
                "runs a program, and is not among this service's allow.quality_commands.",
            )
        if spec.allow_publishers and "*" not in self._allow.models:
            yield (
                ("allow_publishers",),
                "is not allowed where the service lists its models. Use search.model.",
            )
        yield from self._settings(("engine",), spec.engine.flags, spec.engine.env, spec.origin.literals)
        if search := spec.search:
            for index, model in enumerate(search.model):
                yield from _at(("search", "model", index), self._model(model))
            flags = {name: extremes(domain) for name, domain in search.flags.items()}
            env = {name: extremes(domain) for name, domain in search.env.items()}
            yield from self._settings(("search",), flags, env, spec.origin.literals)
            for index, each in enumerate(search.tries):
                yield from self._settings(
                    ("search", "try", index), each.flags, each.env, spec.origin.literals
                )

    def against_result(self, result: Result) -> Iterator[Problem]:
        """Any config in it may be launched again. Its spec and its engine are checked apart."""
        points = (result.best, result.baseline, result.best_lossless, result.nearest_miss, *result.front)
        for each in filter(None, (*points, *result.trials, *result.confirmations, result.serving)):
            flags = dict(each.flags)
            if CHECKPOINT in flags:
                yield from _at(("flags", CHECKPOINT), self._model(str(flags.pop(CHECKPOINT))))
            yield from self._take_out_the_draft(result.flags, flags)
            # The service's own variables join every baseline.
            own = {name for name, value in each.env.items() if os.environ.get(name) == value}
            exempt = {name for name in own if is_tuning_variable(name) and not is_secret_name(name)}
            env = {name: value for name, value in each.env.items() if name not in exempt}
            yield from self._settings((), flags, env, {})
        for weights in result.checkpoints.values():
            if weights.source == "huggingface":
                yield from _at(("checkpoints", "revision"), self._flag("revision", weights.revision, {}))

    def _take_out_the_draft(self, table: FlagTable, flags: dict[str, Any]) -> list[Problem]:
        """A default space may have found it, so it is checked as a model, and then left out of `flags`."""
        record = table[table.named_for("draft")]
        name, _, key = record.name.partition(".")
        if not isinstance(flags.get(name), dict) or key not in flags[name]:
            return []
        rest = flags[name] = dict(flags[name])
        model, revision = rest.pop(key), rest.pop(record.revision_flag.partition(".")[2], None)
        problems = (self._model(str(model)), self._flag("revision", revision, {}))
        return [(("flags", name), problem) for problem in problems if problem]

    def _image(self, asked: EngineSection) -> Iterator[Problem]:
        """It may repeat what one of the operator's engines has, and add nothing."""
        offered = [engine for engine in self._engines.values() if engine.image == asked.image]
        if not offered:
            images = [engine.image for engine in self._engines.values() if engine.image]
            yield ("engine", "image"), f"is not among the images that this service allows{_listed(images)}."
        if references(asked.container.ports):
            yield ("engine", "container", "ports"), "holds a reference. Write the value in."
        additions = (list(engine.additions_in(asked.container)) for engine in offered)
        for place in min(additions, key=len, default=[]):
            yield ("engine", "container", *place), self._of_the_operator

    def _settings(
        self, section: Location, flags: Mapping[str, Any], env: Mapping[str, Any], literals: Mapping[str, str]
    ) -> Iterator[Problem]:
        def beyond(asked: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
            for name, value in asked.items():
                if name not in given or value != given[name] or literals.keys() & references(value):
                    yield name, value

        for name, value in beyond(flags, self._allow.values.flags):
            problems = (self._flag(path, leaf, literals) for path, leaf in _leaves(name, value))
            yield from _at((*section, "flags", name), next(filter(None, problems), None))
        for name, value in beyond(env, self._allow.values.env):
            problems = (self._variable(name, leaf, literals) for _, leaf in _leaves(name, value))
            yield from _at((*section, "env", name), next(filter(None, problems), None))

    def _flag(self, path: str, value: Any, literals: Mapping[str, str]) -> str | None:
        name, dot, keys = path.partition(".")
        path = name + dot + keys.replace("-", "_")
        added = [each.lstrip("-") for each in self._allow.flags or ()]
        is_added = _is_among(name, added) or _is_among(path, added)
        is_usual = _is_among(path, [*allowed.NAMING_FLAGS, *allowed.SECRET_SETTINGS, *allowed.FLAGS])
        if not (is_added or is_usual) or not re.fullmatch(r"[\w.+-]+", path, re.ASCII):
            if keys:
                return f"its key {keys} is not among the flags that this service allows."
            meant = get_close_matches(name, [*allowed.FLAGS, *added], n=1, cutoff=0.85)
            hint = f" Did you mean '{meant[0]}'?" if meant else ""
            return f"is not among the flags that this service allows.{hint}"
        if is_secret_name(path) or references(value):
            return self._secret(path, value, literals)
        if not isinstance(value, str):
            return None
        if value.startswith("-") and not keys:  # in a list, it would be passed as a flag of its own
            return "has a value that starts with a dash."
        if is_added:
            return self._paths_in(value)
        if re.fullmatch(allowed.NAMING_FLAGS.get(path, _WORD), value):
            return None
        return "has a value that is not a plain word or number."

    def _variable(self, name: str, value: Any, literals: Mapping[str, str]) -> str | None:
        is_added = _is_among(name, self._allow.env or ())
        is_usual = name in allowed.SECRET_SETTINGS or _is_among(name, allowed.VARIABLES)
        if not (is_added or is_usual) or not re.fullmatch(r"\w+", name, re.ASCII):
            return "is not among the variables that this service allows."
        if is_secret_name(name) or references(value):
            return self._secret(name, value, literals)
        if is_added:
            return self._paths_in(str(value))
        is_plain = _VARIABLE_VALUE.fullmatch(str(value))
        return None if is_plain else "has a value that is not plain words or numbers."

    def _secret(self, setting: str, value: Any, literals: Mapping[str, str]) -> str | None:
        if value is None:
            return None
        if literals.keys() & references(value):
            return _LITERAL
        if not is_secret_name(setting):  # an engine might print it in a form that is not redacted
            advice = "Write the value in, and list its name under engine.harmless."
            return f"holds a reference, which only a key, token or password may. {advice}"
        if not (reference := REFERENCE.fullmatch(str(value))):
            return _LITERAL
        if not _is_among(reference[1], self._allow.secrets or ()):
            problem = "which is not among the secrets that this service allows"
            return f"refers to {reference[0]}, {problem}. Remove it."
        return None if reference[1] in os.environ else f"refers to {reference[0]}, which the service lacks."

    def _model(self, model: str) -> str | None:
        is_plain = model.isprintable() and ".." not in model and "${" not in model
        if is_plain and any(map(Path(model).is_relative_to, self._volumes)):
            return None
        if is_path(model) or ".." in model or not _HUB_ID.fullmatch(model):
            return self._path(model)
        if _is_among(model.partition(":")[0], self._allow.models):
            return None
        return f"is not among the models that this service allows{_listed(self._allow.models)}."

    def _paths_in(self, text: str) -> str | None:
        """A job runs in its own folder, so only these forms lead out of it."""
        pieces = re.split(r"""[\s=,:;"']+""", text)
        paths = (piece for piece in pieces if piece.startswith(("/", "~")) or ".." in piece)
        return next(filter(None, map(self._path, paths)), None)

    def _path(self, path: str) -> str | None:
        roots = self._allow.paths or []
        is_plain = os.path.isabs(path) and path.isprintable() and "${" not in path
        real = Path(os.path.realpath(path)) if is_plain else None
        if real and SENT not in real.parts and any(map(real.is_relative_to, roots)):
            return None
        return f"is a path outside the folders that this service allows{_listed(roots)}."


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(path, item)
    else:
        yield path, value


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _at(location: Location, problem: str | None) -> list[Problem]:
    return [(location, problem)] if problem else []


def _listed(names: list[str]) -> str:
    return f" ({', '.join(names) or 'none'})"
