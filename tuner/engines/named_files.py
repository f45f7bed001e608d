"""The repositories and files that flags name, besides the model."""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT, Flag
from tuner.core.json_keys import setting
from tuner.core.secrets import map_strings
from tuner.engines.registry import ENGINES

# For a flag whose record does not say, such as one of a vendor's own.
_FILE_BY_NAME = re.compile(r"(template|tokenizer|file|model|plugin)$")
_HUB_ID = re.compile(r"\w[^/$]*/[^/$]+")
_RecordOf = Callable[[str], Flag | None]  # by a dotted name; None for a setting that is not looked for


def other_models(table: FlagTable, flags: Mapping[str, Any]) -> list[str]:
    """Repositories of a hub. Trials run offline, so these are fetched beforehand too."""
    named = _named(flags, lambda name: table[name] if table[name].names == "repository" else None)
    return [name for name in named if _HUB_ID.fullmatch(name)]


def revision_of(table: FlagTable, name: str, flags: Mapping[str, Any]) -> str | None:
    """That the flags give one of their `other_models`."""
    naming = (flag for flag in table if flag.revision_flag and setting(flags, flag.name) == name)
    return next((setting(flags, flag.revision_flag) for flag in naming), None)


def files_named(flags: Mapping[str, Any]) -> list[str]:
    return [name for name in _named(flags, _record_if_a_path) if name.startswith("/")]


def with_paths(flags: Mapping[str, Any], path_of: Callable[[str], str]) -> dict[str, Any]:
    """With `path_of` applied to each repository and file."""
    return _changed(flags, _record_if_a_path, path_of)


def _record_if_a_path(name: str) -> Flag | None:
    """Any engine's record will do: a value that is no known path or repository stays as it is."""
    for engine in ENGINES.values():
        if engine.flags[name].names:
            return engine.flags[name]
    return Flag(name, names="file") if _FILE_BY_NAME.search(name) else None


def _named(flags: Mapping[str, Any], record_of: _RecordOf) -> list[str]:
    found: dict[str, str] = {}
    _changed(flags, record_of, lambda name: found.setdefault(name, name))
    return list(found)


def _changed(flags: Mapping[str, Any], record_of: _RecordOf, change: Callable[[str], str]) -> dict[str, Any]:
    def changed(keys: list[str], text: str) -> str:
        flag = record_of(".".join(keys))
        if flag is None or flag.name == CHECKPOINT:
            return text
        if not flag.is_labelled:
            return change(text)
        with contextlib.suppress(ValueError):
            return json.dumps(map_strings(json.loads(text), changed, *keys))
        label, equals, path = text.partition("=")
        return label + equals + change(path)

    result: dict[str, Any] = map_strings(dict(flags), changed)
    return result
