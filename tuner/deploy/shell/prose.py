"""Finds launch commands with their variables in prose, and in shell text that pasting has damaged."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from tuner.deploy.deployment import Found, FoundContainer, Surroundings
from tuner.deploy.shell.arguments import Arguments
from tuner.deploy.shell.container_commands import container_of
from tuner.deploy.shell.pasted import PastedLexer
from tuner.deploy.shell.programs import arguments_of, launch_of, program_pattern, with_environment
from tuner.deploy.shell.words import command_words, expand, read_word

_FOLDER = r"(?:[\w.~${}/+-]{0,300}/)?"
_START = re.compile(
    rf"""(?<![\w./~$-])(?:
      (?P<export>export[ ]+)?(?P<variable>[A-Za-z_]\w{{0,100}})=
    | (?P<exports>export|unset)[ ]+(?P<name>[A-Za-z_]\w*)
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


def launches_in_prose(text: str, around: Surroundings) -> list[Found]:
    """`# vllm serve` was commented out, unless there is no other command: then # is root's prompt."""
    live = list(_Scanner(text, around, reads_comments=False).launches())
    found = live or list(_Scanner(text, around, reads_comments=True).launches())
    return [replace(each, line=around.line or each.line, files=around.files) for each in found]


class _Scanner:
    def __init__(self, text: str, around: Surroundings, *, reads_comments: bool) -> None:
        self._text, self._around, self._reads_comments = text, around, reads_comments
        self._lexer = PastedLexer(text)
        self._variables = {"HOME": "~", **around.known, **around.env}
        self._variables |= {"@": shlex.join(around.arguments)} if around.arguments else {}
        self._exported, self._just_exported = set(around.env), set[str]()
        self._prefix: dict[str, str] = {}
        self._prefix_end, self._is_exporting = 0, False
        self._line, self._counted_to = 1, 0

    def launches(self) -> Iterator[Found]:
        at = 0
        while start := _START.search(self._text, at):
            self._line += self._text.count("\n", self._counted_to, start.start())
            self._counted_to, at = start.start(), start.end()
            before = self._text[max(0, start.start() - 300) : start.start()].rpartition("\n")[2]
            if _COMMENT.search(before) and not self._reads_comments:
                continue
            if start["variable"] and _NO_ASSIGNMENT.search(before):
                continue
            gap = self._text[self._prefix_end : start.start()].removesuffix('"')
            if len(gap) > 200 or not _WRAPPERS.fullmatch(gap):
                self._variables |= self._prefix
                self._prefix, self._is_exporting = {}, False
            if start["variable"]:
                at = self._assign(start)
                yield from self._command_in_variable(start["variable"])
            elif start["exports"] == "export":
                self._just_exported.add(start["name"])
            elif start["exports"]:
                self._variables.pop(start["name"], None)
            else:
                found, at = self._command(start)
                yield from found

    def _assign(self, start: re.Match[str]) -> int:
        value, end = self._value_at(start.end())
        self._is_exporting = self._is_exporting or bool(start["export"])
        (self._variables if self._is_exporting else self._prefix)[start["variable"]] = value
        if self._is_exporting:
            self._just_exported.add(start["variable"])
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

    def _command(self, start: re.Match[str]) -> tuple[list[Found], int]:
        words = command_words(self._lexer, start.end(), self._prefix | self._variables)
        if start["docker"] or start["apptainer"]:
            taken, known = list(words), self._variables | self._prefix
            env = self._environment([]) if start["apptainer"] else {}
            container = container_of(start, (word.text for word in taken), known, env)
            self._prefix = {}
            return [FoundContainer(self._line, container)], taken[-1].end if taken else start.end()
        arguments = arguments_of(start, words)
        if not _is_a_command(arguments, is_benchmark=not start["server"]):
            return [], start.end()
        launch = launch_of(start, expand(start[0], self._variables), arguments, self._line)
        with_environment(launch, {} if launch.is_client else self._environment(launch.notes))
        self._prefix = {}
        return [launch], arguments.end

    def _environment(self, notes: list[str]) -> dict[str, str]:
        restated = self._exported & self._just_exported
        if len(restated) >= max(_RESTATED, len(self._exported) / 2):
            if dropped := ", ".join(sorted(self._exported - restated)):
                notes.append(f"Left out, since only an earlier block of exports sets them: {dropped}.")
            self._exported = set()
        self._exported, self._just_exported = self._exported | self._just_exported, set()
        exported = {name: value for name, value in self._variables.items() if name in self._exported}
        return exported | self._prefix


def _is_a_command(arguments: Arguments, is_benchmark: bool) -> bool:
    """Prose also says "vllm serve"."""
    if arguments.flags.keys() & {"help", "version"}:
        return False
    if arguments.flags or is_benchmark:
        return bool(arguments.flags)
    model = arguments.positional or ""
    return bool(re.search(r"[/\[<$]|\d", model) or (model.isidentifier() and not arguments.ends_in_prose))
