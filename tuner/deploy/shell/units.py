"""Rewrites systemd units, supervisor files and Dockerfiles as shell text, line for line."""

import json
import posixpath
import re
import shlex

from tuner.deploy.importing.files import Files
from tuner.engines.registry import ENGINES

_COMMAND = re.compile(r"^ *(?:ExecStart *= *[-@+!]*|command *= *(?![\"'(]))", re.MULTILINE)
_VARIABLES = re.compile(r"^ *(?:[Ee]nvironment *= *|ENV +)((?:.*\\\n)*.*)$", re.MULTILINE)
_ASSIGNMENT = re.compile(r'"(\w+)=([^"]*)"|(\w+)=(?:"([^"]*)"|([^\s"]*?)(?=,\w+=|\s|$))|^(\w+) +(.+)')
_EXEC_FORM = re.compile(r"^(ENTRYPOINT|CMD) +(\[[^\]]*\])", re.MULTILINE)
_FILE_OF_VARIABLES = re.compile(r"^ *EnvironmentFile *= *-?(\S+)", re.MULTILINE)
_COPIED_SCRIPT = re.compile(r"^(?:COPY|ADD) +(?:--\S+ +)*([\w./-]+\.sh) +([\w./-]+) *$", re.MULTILINE)
_FOLDER = re.compile(r"^ *(?:WorkingDirectory|directory) *= *(\S+)", re.MULTILINE)
_SECTION = re.compile(r"^\[(?:Service|program:.*)\]", re.MULTILINE)
_OTHER_SETTING = re.compile(
    r"^(?!ExecStart *=|command *=)(?:\[.*\]|[;#].*|\w+ *=(?:.*\\\n)*.*)$", re.MULTILINE
)


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def as_shell(text: str, files: Files) -> str:
    # Their variables hold wherever in the file they stand.
    found = (match.groups() for lines in _VARIABLES.findall(text) for match in _ASSIGNMENT.finditer(lines))
    pairs = ([part for part in groups if part is not None] for groups in found)
    first = [f'export {name}="{value}"' for name, value in pairs]
    for path in _FILE_OF_VARIABLES.findall(text):
        variables = files.variables_in(path)
        first += [f"source {shlex.quote(path)}"] * (variables is None)  # which a note then names
        first += [shlex.join(["export", f"{name}={value}"]) for name, value in (variables or {}).items()]
    folder = "".join(re.findall(r"(?m)^WORKDIR +(\S+)", text)[-1:])
    for source, target in _COPIED_SCRIPT.findall(text):
        path = posixpath.join(target, posixpath.basename(source)) if target.endswith(("/", ".")) else target
        first += [f"cat {source} > {each}" for each in dict.fromkeys([path, posixpath.join(folder, path)])]
    text = _VARIABLES.sub(_blank, text)
    if _SECTION.search(text):
        first += [f"cd {shlex.quote(folder)}" for folder in _FOLDER.findall(text)]
        text = _OTHER_SETTING.sub(_blank, text)
    return "".join(f"{each}; " for each in first) + _without_exec_forms(_COMMAND.sub("", text))


def _without_exec_forms(text: str) -> str:
    program = ["vllm", "serve"] if re.search(r"^FROM \S*vllm", text, re.MULTILINE) else []
    programs = [engine.command_line.program[0] for engine in ENGINES.values()]
    has_arguments = any(form == "CMD" for form, _ in _EXEC_FORM.findall(text))

    def spelt_out(match: re.Match[str]) -> str:
        nonlocal program
        try:
            words = [str(word) for word in json.loads(match[2].replace("\\\n", " "))]
        except ValueError:
            return match[0]
        if match[1] == "ENTRYPOINT":
            program, words = words, []
        starts_itself = any(name in word for name in programs for word in words[:3] if "=" not in word)
        command = shlex.join(words if starts_itself else [*program, *words])
        return ("" if has_arguments and not words else command) + _blank(match)

    return _EXEC_FORM.sub(spelt_out, text)
