"""Finds launches by following a shell script."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tuner.core.secrets import is_secret_name
from tuner.deploy.deployment import Found, FoundContainer, Surroundings
from tuner.deploy.shell.bash.branches import Branches, Outcome
from tuner.deploy.shell.bash.shell import Call, Shell
from tuner.deploy.shell.bash.trace import Trace
from tuner.deploy.shell.bash.unknown import from_shown, shown, without_reserved
from tuner.deploy.shell.bash.variables import Value, Variables
from tuner.deploy.shell.container_commands import container_of
from tuner.deploy.shell.programs import arguments_of, launch_of, program_pattern, with_environment
from tuner.deploy.shell.words import Word
from tuner.deploy.shell.wrappers import TAKE_A_SCRIPT, Wrapped, unwrapped

SHEBANG = re.compile(r"\s*#! ?/\S*(?:/| +)(?:ba|z|da|k)?sh\b")
_SHELL = re.compile(r"(?:\S*/)?(?:ba|z|da|k|a)?sh")
_FOLDER = r"(?:\S*/)?"
_PROGRAM = re.compile(rf"(?<!\S)(?:{program_pattern(_FOLDER)})(?!\S)", re.VERBOSE)
_ONLY_NAME_IT = ("pkill", "pgrep", "grep", "killall", "man", "logger")
_NAME = "./script"
_MOST_NAMED, _MOST_WRAPPING_WORDS = 12, 40


def launches_in_script(text: str, around: Surroundings, *, trusts_any_wrapper: bool = True) -> list[Found]:
    """Those of the path that is assumed, and after them those of the other paths."""

    def follow(trace: Trace, report: Callable[[Found], None]) -> None:
        trace.line = around.line or 1
        known = {name: from_shown(value) for name, value in {**around.known, **around.env}.items()}
        arguments = None if around.arguments is None else list(map(from_shown, around.arguments))
        variables = _new_variables(known, _NAME, arguments, ".")
        variables.exported = set(around.env)
        trace.secrets |= {
            value for name, value in {**around.known, **around.env}.items() if value and is_secret_name(name)
        }
        shell = Shell(trace, variables, _Calls(report, trusts_any_wrapper))
        shell.run_to_the_end(without_reserved(text), counts_lines=around.line is None)

    found: list[Found] = []
    for outcome in Branches(follow, around.files).outcomes():
        notes = list(_notes_on(outcome))
        for each in (each for each in outcome.found if each not in found):
            sourced = outcome.trace.sourced
            found.append(
                replace(each, notes=[*notes, *each.notes], condition=outcome.condition, sourced=sourced)
            )
    return found


def _new_variables(values: dict[str, str], name: str, arguments: list[str] | None, folder: str) -> Variables:
    own: dict[str, Value] = {"HOME": "~", "PWD": folder, "0": name, "BASH_SOURCE": name, "?": "0"}
    return Variables({**own, **values}, set(values), arguments=arguments)


def _notes_on(outcome: Outcome[Found]) -> Iterator[str]:
    trace = outcome.trace
    yield from outcome.notes
    yield from trace.notes
    if names := list(trace.defaults_taken):
        listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (
            len(names) > _MOST_NAMED
        )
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
        line = " ".join(re.sub(r"\s", "\0", word) for word in words)
        program = None if words[0] in _ONLY_NAME_IT else _PROGRAM.search(line)
        start = line.count(" ", 0, program.start()) if program else len(words)
        inner = next((n for n, word in enumerate(words[:start]) if _starts_a_script(word, n, words)), None)
        wrapped = unwrapped(call.words[: start if inner is None else inner], call.env)
        if not (wrapped.is_known or self._trusts_any_wrapper):
            return
        if inner is not None:
            self._follow(shell, call.words[inner:], wrapped)
        elif program:
            self._found(shell, program, words[start + len(program[0].split()) :], wrapped)
        elif set(wrapped.programs) & set(TAKE_A_SCRIPT):
            scripts = [word.removeprefix("--wrap=") for word in call.words[1:] if re.search(r"\s", word)]
            for arguments in [["-c", each] for each in scripts] or [[]]:
                self._follow(shell, ["sh", *arguments], wrapped)

    def _found(self, shell: Shell, program: re.Match[str], rest: list[str], wrapped: Wrapped) -> None:
        env, trace = {name: shown(value) for name, value in wrapped.env.items()}, shell.trace
        found: Found
        if program["docker"] or program["apptainer"]:
            known = {n: shown(value) for n, value in shell.variables.values.items() if isinstance(value, str)}
            found = FoundContainer(trace.line, container_of(program, rest, known | env, env))
        else:
            arguments = arguments_of(program, (Word(word, 0, not word.startswith("-")) for word in rest))
            if arguments.flags.keys() & {"help", "version"} or not (arguments.flags or arguments.positional):
                return
            found = launch_of(program, program[0].replace("\0", ""), arguments, trace.line)
            with_environment(found, {} if found.is_client else env)
            found.config = (
                trace.files.read(shell.path(str(found.flags["config"]))) if "config" in found.flags else None
            )
        found.files, found.folder = trace.files, shown(shell.variables.text("PWD"))
        found.notes += map(shown, [*self._outer_notes, *wrapped.notes])
        self._report(found)

    def _follow(self, shell: Shell, words: list[str], wrapped: Wrapped) -> None:
        """`bash -c TEXT`, `bash FILE`, `./FILE`, or a shell that reads standard input."""
        rest = words[1:] if _SHELL.fullmatch(words[0]) else words
        count = next(
            (n for n, word in enumerate(rest) if not re.fullmatch(r"[-+]\S*|pipefail", word)), len(rest)
        )
        options, rest = rest[:count], rest[count:]
        text: str | None
        if any(re.fullmatch(r"-[a-z]*c[a-z]*", each) for each in options):
            text, name, *arguments = (
                [*rest, "", "sh"] if not rest else [*rest, "sh"] if len(rest) == 1 else rest
            )
        elif rest and "-s" not in options:
            name, *arguments = rest
            text = shell.trace.files.read(shell.path(name))
        else:
            text, name, arguments = "".join(shell.stdin or ()), "sh", rest
        if text is None:
            return shell.trace.note(f"{shown(name)} was not found, so what it starts is missing.")
        inner = shell.subshell(_new_variables(wrapped.env, name, arguments, shell.variables.text("PWD")))
        inner.stdin, outer = None, self._outer_notes
        self._outer_notes = [*outer, *wrapped.notes]
        try:
            inner.run_to_the_end(text)
        finally:
            self._outer_notes = outer
        return None


def _starts_a_script(word: str, place: int, words: list[str]) -> bool:
    if word.endswith(".sh"):
        return place == 0 or (place < _MOST_WRAPPING_WORDS and unwrapped(words[:place], {}).is_known)
    return _SHELL.fullmatch(word) is not None


def _guessed(word: str) -> str:
    """A program that is named by a variable from outside."""
    found = re.fullmatch(r"\$\{(PYTHON|VLLM)3?(_BIN|_EXEC?|_CMD)?\}", word)
    return {"PYTHON": "python3", "VLLM": "vllm"}[found[1]] if found else word
