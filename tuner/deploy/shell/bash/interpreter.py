"""Runs a script's statements: lists, pipelines, branches, loops and redirects."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from tuner.deploy.shell.bash import patterns, syntax
from tuner.deploy.shell.bash.conditions import Condition
from tuner.deploy.shell.bash.syntax import Statement
from tuner.deploy.shell.bash.trace import AT_LINE, Status, Undecided
from tuner.deploy.shell.bash.unknown import Unknowable, assumed, is_unknown, shown, unknown

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

_MOST_ROUNDS = 200
_OF_STANDARD_OUTPUT = re.compile(r"[1&]?>")


class Jump(Exception):
    def __init__(self, status: Status = 0) -> None:
        self.status = status


class Exit(Jump): ...


class Return(Jump): ...


class Break(Jump):
    """Its status is the number of loops that it leaves."""


class Continue(Break): ...


class Function(NamedTuple):
    body: Statement
    counts_lines: bool


class Interpreter:
    """With `counts_lines`, the statements are of the user's own text, whose lines the notes name."""

    def __init__(self, shell: "Shell", counts_lines: bool) -> None:
        self._shell, self._counts_lines = shell, counts_lines

    def run_all(self, statements: list[Statement]) -> Status:
        status: Status = 0
        for statement in statements:
            status = self.run(statement)
        return status

    def run(self, statement: Statement) -> Status:
        shell = self._shell
        shell.trace.spend()
        if self._counts_lines:
            shell.trace.line = statement.line
        with self._redirected(statement.redirects):
            status = self._command(statement)
        shell.status = status
        if isinstance(status, Undecided):
            shell.variables.values["?"] = unknown(f"$(status{shell.trace.line} \u2026)", "0")
        else:
            shell.variables.values["?"] = str(status)
        return status

    def _command(self, statement: Statement) -> Status:
        shell = self._shell
        match statement:
            case syntax.SimpleCommand():
                return shell.command(statement.words)
            case syntax.Conditional():
                return int(not Condition(shell, statement.words, is_double=True).holds())
            case syntax.Arithmetic():
                return self._arithmetic(statement.expression)
            case syntax.FunctionDefinition():
                shell.functions[statement.name] = Function(statement.body, self._counts_lines)
                return 0
            case syntax.Pipeline():
                return self._pipeline(statement)
            case syntax.Negation():
                return int(self._holds([statement.pipeline]))
            case syntax.AndOr():
                return self._and_or(statement)
        return self._compound(statement)

    def _compound(self, statement: Statement) -> Status:
        match statement:
            case syntax.Block():
                return self.run_all(statement.body)
            case syntax.Subshell():
                return self._run_in(self._shell.subshell(), statement.body)
            case syntax.If():
                return self._if(statement)
            case syntax.Case():
                return self._case(statement)
            case syntax.For():
                return self._loop(self._rounds_over_words(statement), statement.body)
            case syntax.ArithmeticFor():
                return self._loop(self._counted_rounds(statement), statement.body)
        assert isinstance(statement, syntax.While)
        rounds = self._rounds_while(lambda: self._holds(statement.condition) != statement.is_until)
        return self._loop(rounds, statement.body)

    def _holds(self, condition: list[Statement]) -> bool:
        return self._shell.trace.succeeded(self.run_all(condition))

    def _arithmetic(self, text: str) -> Status:
        value = self._shell.expand.number(text)
        return Undecided(f"(({text}))", assumed(value) != "0") if is_unknown(value) else int(value == "0")

    def _run_in(self, subshell: "Shell", statements: list[Statement]) -> Status:
        try:
            return Interpreter(subshell, self._counts_lines).run_all(statements)
        except Jump as end:
            return end.status

    def _and_or(self, statement: syntax.AndOr) -> Status:
        status = self.run(statement.first)
        for operator, right in statement.rest:
            succeeded = self._shell.trace.succeeded(status)
            status = self.run(right) if succeeded == (operator == "&&") else int(not succeeded)
        return status

    def _pipeline(self, pipeline: syntax.Pipeline) -> Status:
        *writers, last = pipeline.commands
        stdin = self._shell.stdin
        for command in writers:
            writer = self._shell.subshell()
            writer.stdin, writer.stdout = stdin, []
            self._run_in(writer, [command])
            stdin = "".join(writer.stdout).splitlines(keepends=True)
        reader = self._shell.subshell()
        reader.stdin = stdin
        return self._run_in(reader, [last])

    @contextmanager
    def _redirected(self, redirects: list[syntax.Redirect]) -> Iterator[None]:
        shell = self._shell
        outer = (shell.stdin, shell.stdout)
        file, appends = None, False
        for redirect in redirects:
            if redirect.heredoc is not None or redirect.operator in ("<", "<<<"):
                text = self._input(redirect)
                shell.stdin = None if text is None else text.splitlines(keepends=True)
            elif _OF_STANDARD_OUTPUT.match(redirect.operator):
                shell.stdout = []
                file = None if redirect.operator.endswith("&") else shell.expand.text(redirect.word)
                appends = ">>" in redirect.operator
        try:
            yield
        finally:
            if file and not file.startswith("/dev/"):
                shell.write(file, "".join(shell.stdout), appends=appends)
            shell.stdin, shell.stdout = outer

    def _input(self, redirect: syntax.Redirect) -> str | None:
        shell, word = self._shell, redirect.word
        if redirect.heredoc is not None:
            is_quoted = any(quote in word for quote in "'\"\\")
            return redirect.heredoc if is_quoted else shell.expand.heredoc(redirect.heredoc)
        if redirect.operator == "<<<":
            return shell.expand.text(word) + "\n"
        if word.startswith("<("):
            return shell.output(word[2:-1])
        return shell.content(shell.expand.text(word))

    def _if(self, statement: syntax.If) -> Status:
        for clause in statement.clauses:
            if self._holds(clause.condition):
                return self.run_all(clause.body)
        return 0

    def _case(self, case: syntax.Case) -> Status:
        status: Status = 0
        falls_through = False
        for item, fits in zip(case.items, self._items_that_fit(case), strict=True):
            if fits or falls_through:
                status = self.run_all(item.body)
                if item.ending == ";;":
                    break
                falls_through = item.ending == ";&"
        return status

    def _items_that_fit(self, case: syntax.Case) -> list[bool]:
        expand, trace = self._shell.expand, self._shell.trace
        value = expand.text(case.word)
        wanted = [[expand.pattern(each) for each in item.patterns] for item in case.items]
        try:
            fits = [any(patterns.matches(assumed(value), assumed(each)) for each in row) for row in wanted]
            if not is_unknown(value + "".join(itertools.chain(*wanted))):
                return fits
        except Unknowable:
            fits = [row == ["*"] for row in wanted]
        options = ["|".join(item.patterns) for item in case.items]
        if ["*"] not in wanted:
            options.append("no pattern")
        first_fit = fits.index(True) if any(fits) else len(fits)
        taken = trace.choose(f"case {shown(value)}{AT_LINE}{trace.line}", options, first_fit)
        return [index == taken for index in range(len(fits))]

    def _rounds_over_words(self, loop: syntax.For) -> Iterator[None]:
        values = [value for word in loop.words for value in self._shell.expand.words(word)]
        for value in values:
            self._shell.variables.set(loop.name, value)
            yield

    def _counted_rounds(self, loop: syntax.ArithmeticFor) -> Iterator[None]:
        self._arithmetic(loop.start)
        for _ in self._rounds_while(lambda: self._shell.trace.succeeded(self._arithmetic(loop.condition))):
            yield
            self._arithmetic(loop.step)

    def _rounds_while(self, holds: Callable[[], bool]) -> Iterator[None]:
        """It ends once a round changes nothing, as in a loop that waits for a server or restarts it."""
        shell = self._shell
        line, last_state = shell.trace.line, None
        for _ in range(_MOST_ROUNDS):
            state = (shell.variables.copy(), len(shell.stdin or ()))
            if state == last_state or not holds():
                return
            last_state = state
            yield
        shell.trace.line = line
        shell.trace.note(f"the loop is followed for only {_MOST_ROUNDS} rounds.")

    def _loop(self, rounds: Iterator[None], body: list[Statement]) -> Status:
        for _ in rounds:
            self._shell.trace.spend()
            try:
                self.run_all(body)
            except Break as jump:
                if isinstance(jump.status, int) and jump.status > 1:
                    raise type(jump)(jump.status - 1) from None
                if not isinstance(jump, Continue):
                    break
        return 0
