"""Finds launch commands with their variables in prose, and in shell text that pasting has damaged."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from tuner.deploy.deployment import Found, FoundContainer, Surroundings
from tuner.deploy.shell.arguments import Arguments
from tuner.deploy.shell.container_commands import container_of
from tuner.deploy.shell.pasted import PastedLexer
from tuner.deploy.shell.programs import Program, ProgramKind, program_pattern, set_environment
from tuner.deploy.shell.words import command_words, expand, read_word

_FOLDER = r"(?:[\w.~${}/+-]{0,300}/)?"
_START = re.compile(
    rf"""(?<![\w./~$-])(?:
      (?P<export>export[ ]+)?(?P<variable>[A-Za-z_]\w{{0,100}})=
    | (?P<keyword>export|unset)[ ]+(?P<name>[A-Za-z_]\w*)
    | {program_pattern(_FOLDER)}
    )(?:(?<==)|(?![\w/.-]))""",
    re.VERBOSE | re.ASCII,
)
# What may stand between a variable's assignment and the command that it is for.
_WRAPPERS = re.compile(
    r"(?:[^\S\n]|\\\s*|(?:nohup|env|sudo|exec|time|setsid|uv run|taskset|numactl|stdbuf)\b[^\n;&"
    r"|=]{0,80}?(?:=\S+)*)*"
)
_COMMENT = re.compile(r"(?:^|\s)#")
# What stands before a NAME=VALUE that is printed, or is an option's value.
_NO_ASSIGNMENT = re.compile(r"\b(?:echo|printf) [^;&|]*$|\s(?!-E |--setenv)--?[a-z][\w-]*[ =][\"']?$")
# A block that sets this many of the variables again, and most of them, starts afresh.
_RESTATED = 3
_LONGEST_WRAPPERS = 200


def launches_in_prose(text: str, around: Surroundings) -> list[Found]:
    """`# vllm serve` was commented out, unless there is no other command: then # is root's prompt."""
    live = list(_Scanner(text, around, reads_comments=False).launches())
    found = live or list(_Scanner(text, around, reads_comments=True).launches())
    return [replace(each, line=around.line or each.line, files=around.files) for each in found]


class _Scanner:
    def __init__(self, text: str, around: Surroundings, *, reads_comments: bool) -> None:
        self._text = text
        self._lexer = PastedLexer(text)
        self._around = around
        self._reads_comments = reads_comments
        self._variables = {"HOME": "~", **around.known, **around.env}
        if around.arguments:
            self._variables["@"] = shlex.join(around.arguments)
        self._exported = set(around.env)
        self._just_exported: set[str] = set()  # since the last command
        self._prefix: dict[str, str] = {}  # assignments that may be for the command after them
        self._prefix_end = 0
        self._is_exporting = False  # within `export A=1 B=2`
        self._line = 1

    def launches(self) -> Iterator[Found]:
        at = counted_to = 0
        while start := _START.search(self._text, at):
            self._line += self._text.count("\n", counted_to, start.start())
            counted_to, at = start.start(), start.end()
            if self._is_only_text(start):
                continue
            self._end_prefix_before(start.start())
            if start["variable"]:
                at = self._assign(start)
                yield from self._command_in_variable(start["variable"])
            elif start["keyword"] == "export":
                self._just_exported.add(start["name"])
            elif start["keyword"] == "unset":
                self._variables.pop(start["name"], None)
            else:
                found, at = self._command(Program.matched(start), at)
                yield from found

    def _is_only_text(self, start: re.Match[str]) -> bool:
        before = self._text[max(0, start.start() - 300) : start.start()].rpartition("\n")[2]
        if _COMMENT.search(before) and not self._reads_comments:
            return True
        return bool(start["variable"] and _NO_ASSIGNMENT.search(before))

    def _end_prefix_before(self, at: int) -> None:
        """Assignments that no command follows are the shell's own."""
        is_near = at - self._prefix_end <= _LONGEST_WRAPPERS
        if not (is_near and _WRAPPERS.fullmatch(self._text[self._prefix_end : at].removesuffix('"'))):
            self._variables |= self._prefix
            self._prefix = {}
            self._is_exporting = False

    def _assign(self, start: re.Match[str]) -> int:
        value, end = self._value_at(start.end())
        self._is_exporting = self._is_exporting or bool(start["export"])
        if self._is_exporting:
            self._variables[start["variable"]] = value
            self._just_exported.add(start["variable"])
        else:
            self._prefix[start["variable"]] = value
        self._prefix_end = end
        return end

    def _value_at(self, at: int) -> tuple[str, int]:
        """With its end. An array is kept as the text of its items."""
        known = self._variables | self._prefix
        if self._text.startswith("(", at) and (end := self._lexer.end_of_brackets(at)):
            items = re.sub(r"(?m)(^|\s)#.*", "", self._text[at + 1 : end - 1])
            return expand(items, known), end
        word = read_word(self._lexer, at, known)
        return word.text, word.end

    def _command_in_variable(self, name: str) -> Iterator[Found]:
        value = (self._variables | self._prefix)[name]
        if self._around.line is None and re.search(r"(serve|server) +\S", value):
            exported = {name: self._variables[name] for name in self._just_exported & self._variables.keys()}
            yield from launches_in_prose(value, replace(self._around, env=exported, line=self._line))

    def _command(self, program: Program, at: int) -> tuple[list[Found], int]:
        """With where the scan goes on."""
        words = command_words(self._lexer, at, self._prefix | self._variables)
        if program.starts_a_container:
            taken = list(words)
            known = self._variables | self._prefix
            env = self._environment([]) if program.kind is ProgramKind.APPTAINER else {}
            container = container_of(program, (word.text for word in taken), known, env)
            self._prefix = {}
            return [FoundContainer(self._line, container)], taken[-1].end if taken else at
        arguments = program.arguments(words, at)
        if not _is_a_command(arguments, is_benchmark=program.kind is not ProgramKind.SERVER):
            return [], at
        found = program.deployment(expand(program.text, self._variables), arguments, self._line)
        if not found.is_client:
            set_environment(found, self._environment(found.notes))
        self._prefix = {}
        return [found], arguments.end

    def _environment(self, notes: list[str]) -> dict[str, str]:
        restated = self._exported & self._just_exported
        if len(restated) >= max(_RESTATED, len(self._exported) / 2):
            if dropped := ", ".join(sorted(self._exported - restated)):
                notes.append(f"Left out, since only an earlier block of exports sets them: {dropped}.")
            self._exported = set()
        self._exported |= self._just_exported
        self._just_exported = set()
        exported = {name: value for name, value in self._variables.items() if name in self._exported}
        return exported | self._prefix


def _is_a_command(arguments: Arguments, is_benchmark: bool) -> bool:
    """Prose also says "vllm serve"."""
    if arguments.only_asks:
        return False
    if arguments.flags or is_benchmark:
        return bool(arguments.flags)
    model = arguments.positional or ""
    if re.search(r"[/\[<$]|\d", model):  # a path, a placeholder, a variable or a size
        return True
    return model.isidentifier() and not arguments.ends_in_prose
