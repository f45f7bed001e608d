"""Rewrites systemd units, supervisor files and Dockerfiles as shell text, line for line."""

import json
import re
import shlex

from tuner.engines.registry import ENGINES

_COMMAND = re.compile(r"^ *(?:ExecStart *= *[-@+!]*|command *= *(?![\"'(]))", re.MULTILINE)
_VARIABLES = re.compile(r"^ *(?:[Ee]nvironment *= *|ENV +)((?:.*\\\n)*.*)$", re.MULTILINE)
_ASSIGNMENT = re.compile(r'"(\w+)=([^"]*)"|(\w+)=(?:"([^"]*)"|([^\s"]*?)(?=,\w+=|\s|$))|^(\w+) +(.+)')
_EXEC_FORM = re.compile(r"^(ENTRYPOINT|CMD) +(\[[^\]]*\])", re.MULTILINE)


def as_shell(text: str) -> str:
    # Their variables hold wherever in the file they stand.
    found = (match.groups() for lines in _VARIABLES.findall(text) for match in _ASSIGNMENT.finditer(lines))
    pairs = ([part for part in groups if part is not None] for groups in found)
    exports = "".join(f'export {name}="{value}"; ' for name, value in pairs)
    text = _COMMAND.sub("", _VARIABLES.sub(lambda match: "\n" * match[0].count("\n"), text))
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
        command = (
            "" if has_arguments and not words else shlex.join(words if starts_itself else [*program, *words])
        )
        return command + "\n" * match[0].count("\n")

    return exports + _EXEC_FORM.sub(spelt_out, text)
