"""One shell: its variables, functions and streams, and what a simple command does to them."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tuner.core.secrets import is_secret_name
from tuner.deploy.shell.bash.builtins import BUILTINS, DECLARING
from tuner.deploy.shell.bash.expansion import Expander
from tuner.deploy.shell.bash.interpreter import Exit, Function, Interpreter, Return
from tuner.deploy.shell.bash.parser import parsed
from tuner.deploy.shell.bash.trace import AT_LINE, Status, TooLong, Trace, Undecided
from tuner.deploy.shell.bash.unknown import from_shown, output_of, shown
from tuner.deploy.shell.bash.utilities import UTILITIES
from tuner.deploy.shell.bash.variables import Value, Variables
from tuner.deploy.shell.lexer import Lexer, TokenKind

ASSIGNMENT = re.compile(
    r"(?P<name>[A-Za-z_]\w*)(?:\[(?P<index>[^\]]*)\])?(?P<adds>\+?)=(?P<value>.*)", re.DOTALL
)
# These look for something, such as a server that runs already, and are assumed not to find it.
_SEARCHES = ("grep", "egrep", "pgrep", "pidof", "lsof", "fuser", "nc", "kill")
_EDITORS = ("sed", "yq", "perl")
_DEEPEST = 24


class Call(NamedTuple):
    """A program that the script starts."""

    words: list[str]
    env: dict[str, str]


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
        self._outer_values: list[
            dict[str, tuple[Value, bool] | None]
        ] = []  # of each running function's locals

    def subshell(self, variables: Variables | None = None) -> "Shell":
        """With `variables`, a new shell that is given only those."""
        inner = Shell(self.trace, variables or self.variables.copy(), self._on_call)
        inner.functions, inner.stdin, inner.stdout = dict(self.functions), self.stdin, self.stdout
        inner.depth, inner.status = self.depth, self.status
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
        return posixpath.normpath(
            shown(name if name[:1] == "~" else posixpath.join(self.variables.text("PWD"), name))
        )

    def content(self, name: str) -> str | None:
        """Of a file that goes into a value. One from elsewhere on this machine may well be a secret."""
        path, files = self.path(name), self.trace.files
        is_private = path.startswith(("/", "~", "..")) or any(map(is_secret_name, re.split(r"[./]", path)))
        text = files.written.get(path) if is_private else files.read(path)
        return text and from_shown(text)

    def write(self, name: str, text: str, *, appends: bool) -> None:
        path = self.path(name)
        text = (self.trace.files.read(path) or "") + text if appends else text
        self.trace.spend(len(text))
        self.trace.files = self.trace.files.with_file(path, shown(text))

    def command(self, raw: list[str]) -> Status:
        """From its words as they are written, without redirects."""
        count = next((n for n, word in enumerate(raw) if not ASSIGNMENT.fullmatch(word)), len(raw))
        assignments, rest = raw[:count], raw[count:]
        if rest and rest[0] in DECLARING:
            return self.declare(rest[0], rest[1:])
        words = [word for each in rest for word in self.expand.words(each)]
        if not words:
            self.status = 0  # unless a `$(…)` in a value has another
            for each in assignments:
                self.assign(each)
            return self.status
        with self._scope():
            for each in assignments:
                self.variables.exported.add(name := self.assign(each, is_local=True))
                self.variables.values[name] = self.variables.text(name)
            return self.call(words)

    def call(self, words: list[str]) -> Status:
        name, *arguments = words
        if name in self.functions:
            return self._call_function(name, arguments)
        if name in DECLARING:
            return self.declare(name, ["'" + word.replace("'", "'\\''") + "'" for word in arguments])
        handler = BUILTINS.get(name) or UTILITIES.get(posixpath.basename(name))
        if handler and (status := handler(self, arguments)) is not None:
            return status
        self._on_call(self, Call(words, self.variables.environment))
        program = posixpath.basename(shown(name))
        if program in _EDITORS and any(re.match(r"-\w*i|--in-?place", word) for word in arguments):
            self.trace.note(f"what `{program}` changes in {shown(arguments[-1])} is missing.")
        self.stdout.append(output_of(program))
        return Undecided(f"{program} \u2026 {AT_LINE}{self.trace.line}", program not in _SEARCHES)

    def assign(self, raw: str, *, is_local: bool = False) -> str:
        """Gives the variable's name."""
        found = ASSIGNMENT.fullmatch(raw)
        assert found
        name, index, adds, text = found.groups()
        variables, value = self.variables, None
        old = dict(variables.array(name))
        if text.startswith("(") and text.endswith(")"):
            value = self._array(name, text[1:-1], old if adds else {})
        elif index is not None:
            key = self.expand.index(name, index)
            items = old | {key: old.get(key, "") * bool(adds) + self.expand.text(text)}
            value = items if name in variables.associative else dict(sorted(items.items(), key=_by_index))
        else:
            text = self.expand.text(text)
            text = variables.text(name) * bool(adds) + text
        if is_local:
            self.make_local(name)
        variables.set(name, text if value is None else value)
        if text and is_secret_name(name):
            self.trace.secrets.add(shown(text))
        return name

    def declare(self, keyword: str, raw: list[str]) -> Status:
        options = "".join(word for word in raw if word.startswith("-"))
        is_local = keyword in ("local", "declare", "typeset") and "g" not in options
        exports = "x" in options or (keyword == "export" and "n" not in options)
        for word in (each for each in raw if not each.startswith("-") and "f" not in options):
            for each in (
                [word] if ASSIGNMENT.fullmatch(word) else map(_as_assignment, self.expand.words(word))
            ):
                name = re.split(r"[+=\[]", each)[0]
                if not name.isidentifier():
                    self.trace.note(
                        f"what `{keyword}` sets is only known when the script runs, and is missing."
                    )
                    continue
                if "A" in options:
                    self.variables.associative.add(name)
                if name != each:
                    self.assign(each, is_local=is_local)
                elif is_local and self._outer_values:
                    self.make_local(name)
                elif re.search("[aA]", options):
                    self.variables.values.setdefault(name, {})
                if "i" in options and name != each:
                    self.variables.set(name, self.expand.number(self.variables.text(name)))
                if re.search("[lu]", options) and name != each:
                    self.variables.set(
                        name, (str.lower if "l" in options else str.upper)(self.variables.text(name))
                    )
                if "n" in options and keyword != "export":
                    self.trace.note(
                        f"{name} stands for another variable, and changes through it are missing."
                    )
                if exports or keyword == "export":
                    (self.variables.exported.add if exports else self.variables.exported.discard)(name)
        return 0

    def make_local(self, name: str) -> None:
        if self._outer_values and name not in (saved := self._outer_values[-1]):
            values = self.variables.values
            saved[name] = (values[name], name in self.variables.exported) if name in values else None
            values[name] = None

    def _array(self, name: str, text: str, items: dict[int | str, str]) -> Mapping[int | str, str]:
        following = 1 + max((key for key in items if isinstance(key, int)), default=-1)
        for raw in (token.text for token in Lexer(text).tokens() if token.kind is not TokenKind.OPERATOR):
            if keyed := re.fullmatch(r"\[([^\]]*)\]=(.*)", raw, re.DOTALL):
                items[self.expand.index(name, keyed[1])] = self.expand.text(keyed[2])
            else:
                items |= enumerate(words := self.expand.words(raw), following)
                following += len(words)
        return items

    def _call_function(self, name: str, arguments: Sequence[str]) -> Status:
        function = self.functions[name]
        outer, self.variables.arguments = self.variables.arguments, list(arguments)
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
                self.variables.unset(name)
                if saved is None:
                    del self.variables.values[name]
                else:
                    self.variables.values[name] = saved[0]
                    self.variables.exported.update([name] * saved[1])

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self.depth >= _DEEPEST:
            raise TooLong
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


def _by_index(item: tuple[int | str, str]) -> int:
    return item[0] if isinstance(item[0], int) else 0


def _as_assignment(word: str) -> str:
    """From `export "A=$b"`, whose value is expanded already."""
    name, equals, value = word.partition("=")
    return name + equals + ("'" + value.replace("'", "'\\''") + "'") * bool(equals)
