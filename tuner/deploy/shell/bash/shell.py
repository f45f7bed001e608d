"""One shell: its variables, functions and streams, and what a simple command does to them."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from tuner.core.secrets import is_secret_name
from tuner.deploy.shell.bash.assignments import ASSIGNMENT, DECLARING, assign, declare
from tuner.deploy.shell.bash.builtins import BUILTINS
from tuner.deploy.shell.bash.expansion import Expander
from tuner.deploy.shell.bash.interpreter import Exit, Function, Interpreter, Return
from tuner.deploy.shell.bash.parser import parsed
from tuner.deploy.shell.bash.trace import AT_LINE, Status, TooLong, Trace, Undecided
from tuner.deploy.shell.bash.unknown import from_shown, output_of, shown
from tuner.deploy.shell.bash.utilities import UTILITIES
from tuner.deploy.shell.bash.variables import Value, Variables

# These look for something, such as a server that runs already, and are assumed not to find it.
_SEARCHES = ("grep", "egrep", "pgrep", "pidof", "lsof", "fuser", "nc", "kill")
_EDITORS = ("sed", "yq", "perl")
_DEEPEST = 24


class Call(NamedTuple):
    """A program that the script starts."""

    words: list[str]
    env: dict[str, str]


class _OuterValue(NamedTuple):
    """What a local variable hides."""

    value: Value
    is_exported: bool


class Shell:
    def __init__(self, trace: Trace, variables: Variables, on_call: Callable[["Shell", Call], None]) -> None:
        self.trace: Trace = trace
        self.variables: Variables = variables
        self._on_call = on_call
        self.expand = Expander(self)
        self.functions: dict[str, Function] = {}
        self.stdin: list[str] | None = None  # its lines, where they are known
        self.stdout: list[str] = []
        self.status: Status = 0
        self.depth = 0
        self.pushed_folders: list[str] = []
        self._outer_values: list[dict[str, _OuterValue | None]] = []  # of each running function's locals

    def subshell(self, variables: Variables | None = None) -> "Shell":
        """With `variables`, a new shell that is given only those."""
        inner = Shell(self.trace, variables or self.variables.copy(), self._on_call)
        inner.functions = dict(self.functions)
        inner.stdin, inner.stdout = self.stdin, self.stdout
        inner.depth = self.depth
        inner.status = self.status
        return inner

    def run(self, text: str, *, counts_lines: bool = False) -> Status:
        script = parsed(text)
        self.trace.spend(len(text) // 10)
        if script.broken_line:
            self.trace.note("a part of the script that it runs could not be read.")
        with self._deeper():
            return Interpreter(self, counts_lines).run_all(script.body)

    def run_to_the_end(self, text: str, *, counts_lines: bool = False) -> Status:
        try:
            return self.run(text, counts_lines=counts_lines)
        except (Exit, Return) as end:
            return end.status

    def output(self, script: str) -> str:
        inner = self.subshell()
        inner.stdout = []
        self.status = inner.run_to_the_end(re.sub(r"^\s*<(?![<(])", "cat ", script))
        return "".join(inner.stdout)

    def path(self, name: str) -> str:
        if not name.startswith("~"):
            name = posixpath.join(self.variables.text("PWD"), name)
        return posixpath.normpath(shown(name))

    def content(self, name: str) -> str | None:
        """Of a file that goes into a value. One from elsewhere on this machine may well be a secret."""
        path, files = self.path(name), self.trace.files
        is_private = path.startswith(("/", "~", "..")) or any(map(is_secret_name, re.split(r"[./]", path)))
        text = files.written.get(path) if is_private else files.read(path)
        return None if text is None else from_shown(text)

    def write(self, name: str, text: str, *, appends: bool) -> None:
        path = self.path(name)
        if appends:
            text = (self.trace.files.read(path) or "") + text
        self.trace.spend(len(text))
        self.trace.files = self.trace.files.with_file(path, shown(text))

    def command(self, raw: list[str]) -> Status:
        """From its words as they are written, without redirects."""
        assignments = list(takewhile(ASSIGNMENT.fullmatch, raw))
        rest = raw[len(assignments) :]
        if rest and rest[0] in DECLARING:
            return declare(self, rest[0], rest[1:])
        words = [word for each in rest for word in self.expand.words(each)]
        if not words:
            self.status = 0  # unless a `$(…)` in a value has another
            for each in assignments:
                assign(self, each)
            return self.status
        with self._scope():
            for each in assignments:
                name = assign(self, each, is_local=True)
                self.variables.exported.add(name)
                self.variables.values[name] = self.variables.text(name)
            return self.call(words)

    def call(self, words: list[str]) -> Status:
        name, *arguments = words
        if name in self.functions:
            return self._call_function(name, arguments)
        if name in DECLARING:
            return declare(self, name, list(map(shlex.quote, arguments)))
        handler = BUILTINS.get(name) or UTILITIES.get(posixpath.basename(name))
        if handler and (status := handler(self, arguments)) is not None:
            return status
        self._on_call(self, Call(words, self.variables.environment))
        program = posixpath.basename(shown(name))
        if program in _EDITORS and any(re.match(r"-\w*i|--in-?place", word) for word in arguments):
            self.trace.note(f"what `{program}` changes in {shown(arguments[-1])} is missing.")
        self.stdout.append(output_of(program))
        return Undecided(f"{program} \u2026 {AT_LINE}{self.trace.line}", program not in _SEARCHES)

    def make_local(self, name: str) -> None:
        if not self.in_function or name in self._outer_values[-1]:
            return
        values = self.variables.values
        outer = _OuterValue(values[name], name in self.variables.exported) if name in values else None
        self._outer_values[-1][name] = outer
        values[name] = None

    @property
    def in_function(self) -> bool:
        return bool(self._outer_values)

    def _call_function(self, name: str, arguments: Sequence[str]) -> Status:
        function = self.functions[name]
        outer = self.variables.arguments
        self.variables.arguments = list(arguments)
        try:
            with self._deeper(), self._scope():
                return Interpreter(self, function.counts_lines).run(function.body)
        except Return as end:
            return end.status
        finally:
            self.variables.arguments = outer

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._outer_values.append({})
        try:
            yield
        finally:
            for name, saved in self._outer_values.pop().items():
                self._restore(name, saved)

    def _restore(self, name: str, saved: _OuterValue | None) -> None:
        self.variables.unset(name)
        if saved is None:
            del self.variables.values[name]
            return
        self.variables.values[name] = saved.value
        if saved.is_exported:
            self.variables.exported.add(name)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self.depth >= _DEEPEST:
            raise TooLong
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
