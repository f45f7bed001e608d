"""The repositories and files that flags name, besides the model."""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import setting
from tuner.core.secrets import map_strings

_NAMES_A_MODEL = re.compile(r"(tokenizer|spec-model|speculative-config\.model|lora-modules(\.path)?)$")
_NAMES_A_FILE = re.compile(r"(template|tokenizer|file|model|plugin|mmproj|lora|lora-modules(\.path)?)$")


def other_models(flags: Mapping[str, Any]) -> list[str]:
    """Repositories of a hub. Trials run offline, so these are fetched beforehand too."""
    named = _named(flags, _NAMES_A_MODEL)
    return [name for name in named if re.fullmatch(r"\w[^/$]*/[^/$]+", name)]


def revision_of(name: str, flags: Mapping[str, Any]) -> str | None:
    """That the flags give one of their `other_models`."""
    keys = {"tokenizer": "tokenizer-revision", "speculative-config.model": "speculative-config.revision"}
    return next((setting(flags, keys[key]) for key in keys if setting(flags, key) == name), None)


def files_named(flags: Mapping[str, Any]) -> list[str]:
    return [name for name in _named(flags, _NAMES_A_FILE) if name.startswith("/")]


def with_paths(flags: Mapping[str, Any], path_of: Callable[[str], str]) -> dict[str, Any]:
    """With `path_of` applied to each repository and file."""
    return _changed(flags, _NAMES_A_FILE, path_of)


def _named(flags: Mapping[str, Any], pattern: re.Pattern[str]) -> list[str]:
    found: dict[str, str] = {}
    _changed(flags, pattern, lambda name: found.setdefault(name, name))
    return list(found)


def _changed(
    flags: Mapping[str, Any], pattern: re.Pattern[str], change: Callable[[str], str]
) -> dict[str, Any]:
    def changed(keys: list[str], text: str) -> str:
        if keys == [CHECKPOINT] or not pattern.search(".".join(keys)):
            return text
        if keys != ["lora-modules"]:
            return change(text)
        with contextlib.suppress(ValueError):
            return json.dumps(map_strings(json.loads(text), changed, *keys))
        name, equals, path = text.partition("=")
        return name + equals + change(path)

    result: dict[str, Any] = map_strings(dict(flags), changed)
    return result
