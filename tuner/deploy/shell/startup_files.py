"""Rewrites systemd units, supervisor files and Dockerfiles as shell text, line for line."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator

from tuner.deploy.importing.files import Files
from tuner.engines.registry import ENGINES

_COMMAND = re.compile(r"^ *(?:ExecStart *= *[-@+!]*|command *= *(?![\"'(]))", re.MULTILINE)
_VARIABLES = re.compile(r"^ *(?:[Ee]nvironment *= *|ENV +)((?:.*\\\n)*.*)$", re.MULTILINE)
_ASSIGNMENT = re.compile(r'"(\w+)=([^"]*)"|(\w+)=(?:"([^"]*)"|([^\s"]*?)(?=,\w+=|\s|$))|^(\w+) +(.+)')
_EXEC_FORM = re.compile(r"^(ENTRYPOINT|CMD) +(\[[^\]]*\])", re.MULTILINE)
_FILE_OF_VARIABLES = re.compile(r"^ *EnvironmentFile *= *-?(\S+)", re.MULTILINE)
_COPIED_SCRIPT = re.compile(r"^(?:COPY|ADD) +(?:--\S+ +)*([\w./-]+\.sh) +([\w./-]+) *$", re.MULTILINE)
_FOLDER = re.compile(r"^ *(?:WorkingDirectory|directory) *= *(\S+)", re.MULTILINE)
_WORKDIR = re.compile(r"^WORKDIR +(\S+)", re.MULTILINE)
_BASE_IMAGE = re.compile(r"^FROM +(?:--\S+ +)*(\S+)", re.MULTILINE)
_SECTION = re.compile(r"^\[(?:Service|program:.*)\]", re.MULTILINE)
_OTHER_SETTING = re.compile(
    r"^(?!ExecStart *=|command *=)(?:\[.*\]|[;#].*|\w+ *=(?:.*\\\n)*.*)$", re.MULTILINE
)


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def as_shell(text: str, files: Files) -> str:
    first = [*_exports(text, files), *_copies(text)]
    text = _VARIABLES.sub(_blank, text)
    if _SECTION.search(text):
        first += [f"cd {shlex.quote(folder)}" for folder in _FOLDER.findall(text)]
        text = _OTHER_SETTING.sub(_blank, text)
    return "".join(f"{each}; " for each in first) + _without_exec_forms(_COMMAND.sub("", text))


def _exports(text: str, files: Files) -> Iterator[str]:
    """These variables hold wherever in the file they stand."""
    for lines in _VARIABLES.findall(text):
        for assignment in _ASSIGNMENT.finditer(lines):
            name, value = (group for group in assignment.groups() if group is not None)
            yield f'export {name}="{value}"'
    for path in _FILE_OF_VARIABLES.findall(text):
        variables = files.variables_in(path)
        if variables is None:
            yield f"source {shlex.quote(path)}"  # so that a note names the missing file
        else:
            yield from (shlex.join(["export", f"{name}={value}"]) for name, value in variables.items())


def _copies(text: str) -> Iterator[str]:
    """Commands that put a Dockerfile's scripts where it copies them."""
    folders = _WORKDIR.findall(text)
    folder = folders[-1] if folders else ""
    for source, target in _COPIED_SCRIPT.findall(text):
        path = posixpath.join(target, posixpath.basename(source)) if target.endswith(("/", ".")) else target
        for each in dict.fromkeys([path, posixpath.join(folder, path)]):
            yield f"cat {source} > {each}"


def _without_exec_forms(text: str) -> str:
    entrypoint = _entrypoint_of_image(text)
    programs = [engine.command_line.program[0] for engine in ENGINES.values()]
    has_arguments = any(form == "CMD" for form, _ in _EXEC_FORM.findall(text))

    def spelt_out(match: re.Match[str]) -> str:
        nonlocal entrypoint
        try:
            words = [str(word) for word in json.loads(match[2].replace("\\\n", " "))]
        except ValueError:
            return match[0]
        if match[1] == "ENTRYPOINT":
            entrypoint, words = words, []
        if has_arguments and not words:
            return _blank(match)
        starts_itself = any(name in word for name in programs for word in words[:3] if "=" not in word)
        return shlex.join(words if starts_itself else [*entrypoint, *words]) + _blank(match)

    return _EXEC_FORM.sub(spelt_out, text)


def _entrypoint_of_image(text: str) -> list[str]:
    images = " ".join(_BASE_IMAGE.findall(text))
    for engine in ENGINES.values():
        if re.search(engine.command_line.in_server_image, images):
            return list(engine.command_line.program)
    return []
