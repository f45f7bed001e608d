"""The variables that Compose puts into its file from the .env beside it."""

import io
import re
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from tuner.core.secrets import is_secret_name, map_strings
from tuner.spec.document import read_text

_VARIABLE = re.compile(
    r"\$\$|\$\{(?P<name>\w+)(?P<operator>:?[-?+])?(?P<word>(?:[^{}]|\{[^{}]*\})*)\}|\$(?P<bare>\w+)"
)


def dotenv_in(folder: Path | None) -> dict[str, str]:
    if folder is None or not (file := folder / ".env").is_file():
        return {}
    values = dotenv_values(stream=io.StringIO(read_text(file, "a .env file"), newline=None))
    return {name: value for name, value in values.items() if value}


def interpolated(data: Any, variables: dict[str, str]) -> Any:
    """A Compose file with these put in, but for keys and passwords. Any other document stays as it is."""
    variables = {name: value for name, value in variables.items() if not is_secret_name(name)}

    def put_in(found: re.Match[str]) -> str:
        value = variables.get(found["name"] or found["bare"])
        if value is not None and "+" in (found["operator"] or ""):
            return _VARIABLE.sub(put_in, found["word"])
        return found[0] if value is None else value.replace("$", "$$")

    is_compose = isinstance(data, dict) and "services" in data
    return (
        map_strings(data, lambda _, text: _VARIABLE.sub(put_in, text)) if is_compose and variables else data
    )


def with_defaults(text: str) -> str:
    """As Compose reads it where no variable is set. One without a default stays a reference."""

    def put_in(found: re.Match[str]) -> str:
        name, operator = found["name"] or found["bare"], found["operator"] or ""
        if not name or name.isdigit() or (not operator and found["word"]):
            return found[0]
        return with_defaults(found["word"]) if "-" in operator else "" if "+" in operator else f"${{{name}}}"

    return _VARIABLE.sub(put_in, text)


def variables_in(text: str, *, with_default: bool = False) -> list[str]:
    found = (each for each in _VARIABLE.finditer(text) if "-" in (each["operator"] or "") or not with_default)
    return list(dict.fromkeys(filter(None, (each["name"] or each["bare"] for each in found))))
