"""Files of NAME=VALUE lines."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from tuner.core.errors import BadDocument, Mistake
from tuner.spec.document import read_text

_VARIABLE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::?-(?P<default>[^}]*))?\}|\$(?P<bare>[A-Za-z_]\w*)")


def variables_in(text: str, origin: str, *, skips_bad_lines: bool = False) -> dict[str, str]:
    variables: dict[str, str] = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or not (line.key is None or (line.key.isidentifier() and line.key.isascii())):
            if skips_bad_lines:
                continue
            blank_lines = line.original.string.split(line.original.string.strip())[0].count("\n")
            raise BadDocument(Mistake(origin, line.original.line + blank_lines, "expected NAME=VALUE."))
        if line.key and line.value is not None:
            is_literal = line.original.string.partition("=")[2].lstrip().startswith("'")
            known = {**os.environ, **variables}
            variables[line.key] = line.value if is_literal else _expanded(line.value, known)
        elif line.key and line.key in os.environ:  # as in Docker, a name alone passes that variable on
            variables[line.key] = os.environ[line.key]
    return variables


def _expanded(value: str, known: Mapping[str, str]) -> str:
    """As Compose does it. A name that is not set stays, since it may be part of a password."""

    def put_in(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        given = known.get(found["name"] or found["bare"])
        if found["default"] is not None:
            return given or found["default"]
        return found[0] if given is None else given

    return _VARIABLE.sub(put_in, value)


def read_env_files(paths: Iterable[str | Path]) -> dict[str, str]:
    """A later file outranks an earlier one."""
    variables: dict[str, str] = {}
    for path in paths:
        variables |= variables_in(read_text(Path(path), "a file of variables"), str(path))
    return variables


def dotenv_in(folder: Path | None) -> dict[str, str]:
    """What the .env in it sets. That file may be another program's, so a bad line in it is no error."""
    if folder is None or not (folder / ".env").is_file():
        return {}
    file = folder / ".env"
    variables = variables_in(read_text(file, "a .env file"), str(file), skips_bad_lines=True)
    return {name: value for name, value in variables.items() if value}
