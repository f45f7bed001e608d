"""Finds launches by following a shell script."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

from tuner.core.secrets import is_secret_name
from tuner.deploy.deployment import Deployment, Found, FoundContainer, Surroundings
from tuner.deploy.shell.bash.branches import Branches, Outcome
from tuner.deploy.shell.bash.shell import Call, Shell
from tuner.deploy.shell.bash.trace import Trace
from tuner.deploy.shell.bash.unknown import from_shown, shown, without_reserved
from tuner.deploy.shell.bash.variables import Value, Variables
from tuner.deploy.shell.container_commands import container_of
from tuner.deploy.shell.programs import Program, program_pattern, set_environment
from tuner.deploy.shell.words import Word
from tuner.deploy.shell.wrappers import TAKE_A_SCRIPT, Wrapped, unwrapped
from tuner.engines.registry import ENGINES

SHEBANG = re.compile(r"\s*#! ?/\S*(?:/| +)(?:ba|z|da|k)?sh\b")
_SHELL = re.compile(r"(?:\S*/)?(?:ba|z|da|k|a)?sh")
_OPTION_OF_A_SHELL = re.compile(r"[-+]\S*|pipefail")
_FOLDER = r"(?:\S*/)?"
_PROGRAM = re.compile(rf"(?<!\S)(?:{program_pattern(_FOLDER)})(?!\S)", re.VERBOSE)
_ONLY_NAME_IT = ("pkill", "pgrep", "grep", "killall", "man", "logger")
# The programs that variables from outside, such as $PYTHON or $VLLM_BIN, are taken to name.
_NAMED_BY_VARIABLE = {
    "PYTHON": "python3",
    **{engine.name.upper(): engine.command_line.program[0] for engine in ENGINES.values()},
}
_VARIABLE_OF_A_PROGRAM = re.compile(r"\$\{([A-Z]+)3?(?:_BIN|_EXEC?|_CMD)?\}")
_NAME = "./script"
_MOST_NAMED = 12
_MOST_WRAPPING_WORDS = 40


def launches_in_script(text: str, around: Surroundings, *, trusts_any_wrapper: bool = True) -> list[Found]:
    """Those of the path that is assumed, and after them those of the other paths."""

    def follow(trace: Trace, report: Callable[[Found], None]) -> None:
        trace.line = around.line or 1
        given = {**around.known, **around.env}
        known = {name: from_shown(value) for name, value in given.items()}
        arguments = None if around.arguments is None else list(map(from_shown, around.arguments))
        variables = _new_variables(known, _NAME, arguments, ".")
        variables.exported = set(around.env)
        trace.secrets |= {value for name, value in given.items() if value and is_secret_name(name)}
        shell = Shell(trace, variables, _Calls(report, trusts_any_wrapper))
        shell.run_to_the_end(without_reserved(text), counts_lines=around.line is None)

    found: list[Found] = []
    for outcome in Branches(follow, around.files).outcomes():
        for each in outcome.found:
            if each not in found:
                notes, sourced = [*_notes_on(outcome), *each.notes], outcome.trace.sourced
                found.append(replace(each, notes=notes, condition=outcome.condition, sourced=sourced))
    return found


def _new_variables(values: dict[str, str], name: str, arguments: list[str] | None, folder: str) -> Variables:
    own: dict[str, Value] = {"HOME": "~", "PWD": folder, "0": name, "BASH_SOURCE": name, "?": "0"}
    return Variables({**own, **values}, set(values), arguments=arguments)


def _notes_on(outcome: Outcome[Found]) -> Iterator[str]:
    trace = outcome.trace
    yield from outcome.notes
    yield from trace.notes
    if names := list(trace.defaults_taken):
        listed = ", ".join(names[:_MOST_NAMED])
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED} more"
        yield f"These are not set, so their defaults are taken: {listed}. --env NAME=VALUE sets one."
    if trace.reads_arguments:
        yield "The script reads its arguments, and is taken to have none. --arg gives one."


class _Calls:
    """Looks at each program that the script starts."""

    def __init__(self, report: Callable[[Found], None], trusts_any_wrapper: bool) -> None:
        self._report, self._trusts_any_wrapper = report, trusts_any_wrapper
        self._outer_notes: list[str] = []

    def __call__(self, shell: Shell, call: Call) -> None:
        words = [_guessed(shown(word)) for word in call.words]
        start, program = _program_in(words)
        inner = next((place for place in range(start) if _starts_a_script(words, place)), None)
        wrapped = unwrapped(call.words[: start if inner is None else inner], call.env)
        if not (wrapped.is_known or self._trusts_any_wrapper):
            return
        if inner is not None:
            self._follow(shell, call.words[inner:], wrapped)
        elif program:
            self._found(shell, program, words[start + len(program.text.split()) :], wrapped)
        elif set(wrapped.programs) & set(TAKE_A_SCRIPT):
            scripts = [word.removeprefix("--wrap=") for word in call.words[1:] if re.search(r"\s", word)]
            for script in scripts:
                self._follow(shell, ["sh", "-c", script], wrapped)
            if not scripts:
                self._follow(shell, ["sh"], wrapped)

    def _found(self, shell: Shell, program: Program, rest: list[str], wrapped: Wrapped) -> None:
        env = {name: shown(value) for name, value in wrapped.env.items()}
        found: Found | None
        if program.starts_a_container:
            values = shell.variables.values
            known = {name: shown(value) for name, value in values.items() if isinstance(value, str)}
            found = FoundContainer(shell.trace.line, container_of(program, rest, known | env, env))
        else:
            found = _deployment(shell, program, rest, env)
        if found is None:
            return
        found.files = shell.trace.files
        found.folder = shown(shell.variables.text("PWD"))
        found.notes += map(shown, [*self._outer_notes, *wrapped.notes])
        self._report(found)

    def _follow(self, shell: Shell, words: list[str], wrapped: Wrapped) -> None:
        text, name, arguments = _inner_script(shell, words)
        if text is None:
            shell.trace.note(f"{shown(name)} was not found, so what it starts is missing.")
            return
        inner = shell.subshell(_new_variables(wrapped.env, name, arguments, shell.variables.text("PWD")))
        inner.stdin = None
        outer_notes = self._outer_notes
        self._outer_notes = [*outer_notes, *wrapped.notes]
        try:
            inner.run_to_the_end(text)
        finally:
            self._outer_notes = outer_notes


def _program_in(words: list[str]) -> tuple[int, Program | None]:
    """With the number of words before it."""
    line = " ".join(re.sub(r"\s", "\0", word) for word in words)  # so that a space stands only between words
    found = None if words[0] in _ONLY_NAME_IT else _PROGRAM.search(line)
    if found is None:
        return len(words), None
    return line.count(" ", 0, found.start()), Program.matched(found)


def _deployment(shell: Shell, program: Program, words: list[str], env: dict[str, str]) -> Deployment | None:
    arguments = program.arguments(Word(word, 0, is_quoted=not word.startswith("-")) for word in words)
    if arguments.only_asks or not (arguments.flags or arguments.positional):
        return None
    found = program.deployment(program.text.replace("\0", ""), arguments, shell.trace.line)
    if not found.is_client:
        set_environment(found, env)
    config_flag = program.engine.command_line.config_flag
    if config_flag in found.flags:
        found.config = shell.trace.files.read(shell.path(str(found.flags[config_flag])))
    return found


def _inner_script(shell: Shell, words: list[str]) -> tuple[str | None, str, list[str]]:
    """The text, $0 and arguments of `bash -c TEXT`, `bash FILE`, `./FILE`, or a shell on standard input."""
    if _SHELL.fullmatch(words[0]):
        words = words[1:]
    options = list(takewhile(_OPTION_OF_A_SHELL.fullmatch, words))
    rest = words[len(options) :]
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", each) for each in options):
        return rest[0] if rest else "", rest[1] if len(rest) > 1 else "sh", rest[2:]
    if rest and "-s" not in options:
        return shell.trace.files.read(shell.path(rest[0])), rest[0], rest[1:]
    return "".join(shell.stdin or ()), "sh", rest


def _starts_a_script(words: list[str], place: int) -> bool:
    if words[place].endswith(".sh"):
        return place == 0 or (place < _MOST_WRAPPING_WORDS and unwrapped(words[:place], {}).is_known)
    return _SHELL.fullmatch(words[place]) is not None


def _guessed(word: str) -> str:
    found = _VARIABLE_OF_A_PROGRAM.fullmatch(word)
    return _NAMED_BY_VARIABLE.get(found[1], word) if found else word
