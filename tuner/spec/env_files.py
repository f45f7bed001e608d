"""Files of NAME=VALUE lines."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from dotenv.parser import parse_stream

from tuner.core.errors import BadDocument, Mistake
from tuner.spec.document import read_text


def variables_in(text: str, origin: str) -> dict[str, str]:
    variables = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or not (line.key is None or (line.key.isidentifier() and line.key.isascii())):
            blank_lines = line.original.string.split(line.original.string.strip())[0].count("\n")
            raise BadDocument(Mistake(origin, line.original.line + blank_lines, "expected NAME=VALUE."))
        if line.key and line.value is not None:
            variables[line.key] = line.value
        elif line.key and line.key in os.environ:  # as in Docker, a name alone passes that variable on
            variables[line.key] = os.environ[line.key]
    return variables


def read_env_files(paths: Iterable[str | Path]) -> dict[str, str]:
    """A later file outranks an earlier one."""
    variables: dict[str, str] = {}
    for path in paths:
        variables |= variables_in(read_text(Path(path), "a file of variables"), str(path))
    return variables
