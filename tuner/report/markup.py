"""Keeps a model's name, a cause or a log's line as text, wherever it is shown."""

import os
import re
from pathlib import Path

from tuner.core.errors import BadInput, disk_errors
from tuner.core.own_files import with_checksum, write_chosen

_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~#$!]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|:(?=//)|(?<=www)\.|^[-+/=]|(?<=\d)[.)](?= )"
)


def printable(line: str) -> str:
    return "".join(each if each.isprintable() else " " for each in line)


def markdown_text(line: str) -> str:
    # No escape keeps GitHub from reading @name as a mention, but a joiner after the @ does.
    return _MARKUP.sub(r"\\\g<0>", printable(line).strip()).replace("@", "@&zwj;")


def markdown_table(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in rows)
    return "\n".join([head, "|" + "---|" * len(rows[0]), *body])


def markdown_code(lines: list[str]) -> str:
    """Indented, since a fence could be closed from inside."""
    return "\n".join(f"    {printable(line)}" for line in lines)


def write_summary(path: Path | None, text: str | None) -> None:
    """Markdown or XML. Before the work, None empties what an earlier command left there."""
    if path and path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file to write.")
    if path and (text or path.is_file()):
        write_chosen(path, with_checksum(text, "<!-- {} -->") if text else "")


def add_to_step_summary(markdown: str) -> None:
    """GitHub's, where this runs in a job of its."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with (
            disk_errors(advice="Check GITHUB_STEP_SUMMARY.", kind=BadInput),
            open(path, "a", encoding="utf-8") as file,
        ):
            file.write(markdown + "\n")
