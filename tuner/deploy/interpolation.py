"""`${NAME:-default}` and its kin in a YAML file, as Compose fills them in."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.core.secrets import is_secret_name, map_strings

_VARIABLE = re.compile(
    r"\$\$|\$\{(?P<name>\w+)(?P<operator>:?[-?+])?(?P<word>(?:[^{}]|\{[^{}]*\})*)\}|\$(?P<bare>\w+)"
)


def interpolated(data: Any, variables: Mapping[str, str]) -> Any:
    """With these put in, but for keys and passwords."""
    variables = {name: value for name, value in variables.items() if not is_secret_name(name)}

    def put_in(found: re.Match[str]) -> str:
        value = variables.get(found["name"] or found["bare"])
        if value is not None and "+" in (found["operator"] or ""):
            return _VARIABLE.sub(put_in, found["word"])
        return found[0] if value is None else value.replace("$", "$$")

    return map_strings(data, lambda _, text: _VARIABLE.sub(put_in, text)) if variables else data


def with_defaults(text: str) -> str:
    """As Compose reads it where no variable is set. One without a default stays a reference."""

    def put_in(found: re.Match[str]) -> str:
        name, operator = found["name"] or found["bare"], found["operator"] or ""
        if not name or name.isdigit() or (not operator and found["word"]):
            return found[0]
        if "-" in operator:
            return with_defaults(found["word"])
        return "" if "+" in operator else f"${{{name}}}"

    return _VARIABLE.sub(put_in, text)


def variables_read_by(text: str, *, with_default: bool = False) -> list[str]:
    """All of them, or only those that it gives a default."""
    names = []
    for found in _VARIABLE.finditer(text):
        name = found["name"] or found["bare"]
        if name and (not with_default or "-" in (found["operator"] or "")):
            names.append(name)
    return list(dict.fromkeys(names))
