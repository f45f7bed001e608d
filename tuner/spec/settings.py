"""Flags and environment variables as people type them, turned into one canonical form."""

import json
import re
from collections.abc import Callable
from typing import Any

from tuner.core.flag_table import FlagTable
from tuner.core.flags import is_negation
from tuner.core.secrets import is_secret_name
from tuner.core.units import describe, number_in, truth_in
from tuner.spec.document import Bare, Location

_FLAG_NAME = re.compile(r"[a-z][a-z0-9-]*(\.[\w+-]+)*", re.ASCII)
_ENV_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Misplaced(ValueError):
    """An error about something inside the value being checked."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def flag_name(table: FlagTable, typed: str) -> str:
    """The long name, with dashes and no leading `--`. What follows a dot is a JSON key, and is kept."""
    head, dot, keys = typed.strip().lstrip("-").partition(".")
    head = table.long_name(head).replace("_", "-")
    if re.fullmatch(r"[A-Z][A-Z0-9-]{3,}", head):
        raise ValueError("looks like an environment variable. Move it under 'env'.")
    if not _FLAG_NAME.fullmatch(name := head.lower() + dot + keys):
        raise ValueError("is not a flag name. Write each flag as 'max-num-seqs: 64'.")
    if reason := table[name].refused:
        raise ValueError(reason)
    return name


def env_name(typed: str) -> str:
    if not _ENV_NAME.fullmatch(typed):
        raise ValueError("is not a variable name. Write each variable as 'NAME: value'.")
    return str(typed)


def flag_value(table: FlagTable, name: str, value: Any) -> Any:
    """What was meant: a boolean, number, word, list or JSON mapping. None leaves the flag out."""
    if isinstance(value, list):
        return [flag_value(table, name, item) for item in value]
    if isinstance(value, str) and value.lstrip().startswith("{") and table[name].value_type != "text":
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError("is not valid JSON. Quote its keys, or write it as a YAML mapping.") from None
    if isinstance(value, dict):
        return _nested(table, name, name, value)
    if not isinstance(value, str):
        return str(value) if value is not None and is_secret_name(name) else value
    if "\0" in value:
        raise ValueError("holds a NUL character, which no command line can carry.")
    return _scalar(table, name, value)


def _nested(table: FlagTable, path: str, key: str, value: Any) -> Any:
    """Inside JSON, quotes are the only way to say that "8" is text, so they are respected."""
    if isinstance(value, dict):
        return {str(name): _nested(table, f"{path}.{name}", str(name), item) for name, item in value.items()}
    if isinstance(value, list):
        return [_nested(table, path, key, item) for item in value]
    return _scalar(table, key.replace("_", "-"), value, path) if isinstance(value, Bare) else value


def _scalar(table: FlagTable, name: str, text: str, path: str = "") -> Any:
    truth, flag = truth_in(text), table[name]
    spelt_out = text.strip().lower() in ("true", "false")
    if flag.value_type == "text" or (is_secret_name(path or name) and not spelt_out):
        return str(text)
    if flag.value_type == "switch" and text.strip() in ("0", "1"):
        return text.strip() == "1"
    if truth is not None:
        is_word = flag.value_type == "word" or not (isinstance(text, Bare) or flag.value_type == "switch")
        return text.strip().lower() if is_word and not spelt_out else truth
    parsed = number_in(text)
    # "0,100" in a list of ids is no thousands separator.
    return str(text) if parsed is None or ("," in text and not flag.is_numeric) else parsed


def checked_flag_value(table: FlagTable, name: str, value: Any) -> Any:
    meant, flag = flag_value(table, name, value), table[name]
    if isinstance(meant, float) and meant.is_integer() and flag.is_numeric:
        meant = int(meant)
    if meant is not None and (problem := flag.problem_with(meant)):
        raise ValueError(f"{problem}, but found {describe(meant)}.")
    return meant


def env_value(name: str, value: Any) -> str | None:
    """Variables are text, exactly as written. None leaves the variable out."""
    if isinstance(value, dict | list):
        raise ValueError(f"expected one value for {name}, but found {describe(value)}.")
    if isinstance(value, bool):
        return "1" if value else "0"
    if value is not None and "\0" in str(value):
        raise ValueError("holds a NUL character, which no variable can carry.")
    return None if value is None else str(value)


def read_mapping(raw: Any, read: Callable[[str, Any], tuple[str, Any]]) -> dict[str, Any]:
    """Applies `read` to each entry, and refuses two spellings of one name."""
    if not isinstance(raw, dict):
        raise ValueError(f"expected 'name: value' pairs, but found {describe(raw)}.")
    entries: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for typed, value in raw.items():
        try:
            if ":" in str(typed) and value is None:
                raise ValueError("needs a space after its colon.")
            name, meant = read(str(typed), value)
        except ValueError as error:
            inside = error.location if isinstance(error, Misplaced) else ()
            raise Misplaced((typed, *inside), str(error)) from None
        if name in spellings:
            raise Misplaced((typed,), f"repeats '{spellings[name]}', which is the same flag. Keep one.")
        spellings[name], entries[name] = typed, meant
    return entries


def read_flags(table: FlagTable, raw: Any) -> dict[str, Any]:
    def read(typed: str, value: Any) -> tuple[str, Any]:
        name = flag_name(table, typed)
        if value is None and table[name].value_type == "switch":
            raise ValueError(f"has no value. Write '{name}: true' to turn it on.")
        value = checked_flag_value(table, name, value)
        if is_negation(name) and isinstance(value, bool):
            return name.removeprefix("no-"), not value
        return name, value

    return {name: value for name, value in read_mapping(raw, read).items() if value is not None}


def read_env(raw: Any) -> dict[str, str]:
    entries = read_mapping(raw, lambda typed, value: (env_name(typed), env_value(typed, value)))
    return {name: value for name, value in entries.items() if value is not None}
