"""Walks a script's tree: lists, pipelines, branches, loops and redirects."""

import copy
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from tree_sitter import Node

from tuner.deploy.shell.bash import lexer, patterns
from tuner.deploy.shell.bash.choices import AT_LINE, Status, Undecided
from tuner.deploy.shell.bash.conditions import Condition
from tuner.deploy.shell.bash.syntax import SIMPLE, Script
from tuner.deploy.shell.bash.unknown import Unknowable, assumed, is_unknown, shown, unknown

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

_MOST_ROUNDS = 200


class Jump(Exception):
    def __init__(self, status: Status = 0) -> None:
        self.status = status


class Exit(Jump): ...


class Return(Jump): ...


class Break(Jump):
    """Its status is the number of loops that it leaves."""


class Continue(Break): ...


class Redirects(NamedTuple):
    """tree-sitter hangs them on a whole list or pipeline, though they are its last command's."""

    text: str = ""
    heredoc: tuple[str, bool] | None = None
    pipe: list[str] | None = None  # takes the output


_NONE = Redirects()


class Statements:
    def __init__(self, shell: "Shell", script: Script, counts_lines: bool) -> None:
        self._shell, self._script, self._counts_lines = shell, script, counts_lines

    def in_shell(self, shell: "Shell") -> "Statements":
        other = copy.copy(self)
        other._shell = shell
        return other

    def run(self, node: Node, redirects: Redirects = _NONE) -> Status:
        shell = self._shell
        shell.trace.spend()
        if self._counts_lines:
            shell.trace.line = self._script.line(node)
        text = self._script.text(node) if node.type in (*SIMPLE, "test_command") else ""
        if node.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            status: Status = getattr(self, f"_{node.type}")(node, redirects)
        elif text.startswith("(("):
            status = self._arithmetic(text[2:-2])
        elif text.startswith("[["):
            status = int(not Condition(shell, lexer.split(text[2:-2], is_test=True), is_double=True).holds())
        else:
            with self._streams(lexer.split(f"{text} {redirects.text}"), redirects) as words:
                status = shell.command(words) if text else getattr(self, f"_{node.type}", self._block)(node)
        shell.status = status
        is_open = isinstance(status, Undecided)
        shell.variables.values["?"] = (
            unknown(f"$(status{shell.trace.line} \u2026)", "0") if is_open else str(status)
        )
        return status

    def _all(self, nodes: Iterable[Node]) -> Status:
        status: Status = 0
        for node in (each for each in nodes if each.is_named and each.type != "comment"):
            in_background = node.next_sibling and node.next_sibling.type == "&"
            status = self._apart(node) if in_background else self.run(node)
        return status

    def _block(self, node: Node) -> Status:
        if node.children and node.children[0].type == "((":
            return self._arithmetic(self._script.text(node)[2:-2])
        return self._all(node.children)

    def _arithmetic(self, text: str) -> Status:
        value = self._shell.expand.number(text)
        return Undecided(f"(({text}))", assumed(value) != "0") if is_unknown(value) else int(value == "0")

    def _apart(self, node: Node, redirects: Redirects = _NONE, stdin: list[str] | None = None) -> Status:
        inner = self.in_shell(self._shell.subshell())
        inner._shell.stdin = self._shell.stdin if stdin is None else stdin
        try:
            return inner._block(node) if node.type == "subshell" else inner.run(node, redirects)
        except Jump as end:
            return end.status

    def _subshell(self, node: Node) -> Status:
        return self._apart(node)

    def _holds(self, nodes: Iterable[Node]) -> bool:
        return self._shell.trace.succeeded(self._all(nodes))

    def _list(self, node: Node, redirects: Redirects) -> Status:
        left, sign, *_, right = (each for each in node.children if each.type != "comment")
        return self._then(self.run(left), sign.type, right, redirects)

    def _then(self, status: Status, sign: str, right: Node, redirects: Redirects = _NONE) -> Status:
        succeeded = self._shell.trace.succeeded(status)
        return self.run(right, redirects) if succeeded == (sign == "&&") else int(not succeeded)

    def _negated_command(self, node: Node, redirects: Redirects) -> Status:
        return int(self._shell.trace.succeeded(self.run(node.children[-1], redirects)))

    def _pipeline(self, node: Node, redirects: Redirects, stdin: list[str] | None = None) -> Status:
        *first, last = (each for each in node.named_children if each.type != "comment")
        for each in first:
            output: list[str] = []
            self._apart(each, Redirects(pipe=output), stdin)
            stdin = "".join(output).splitlines(keepends=True)
        status = self._apart(last, redirects, stdin)
        is_negated = first and first[0].type == "negated_command"
        return int(self._shell.trace.succeeded(status)) if is_negated else status

    def _redirected_statement(self, node: Node, outer: Redirects) -> Status:
        body = node.child_by_field_name("body")
        parts = [each for each in node.named_children if each != body]
        heredoc = next((each for each in parts if each.type == "heredoc_redirect"), None)
        inside = [each for each in heredoc.named_children if "heredoc" not in each.type] if heredoc else []
        right = heredoc and heredoc.child_by_field_name("right")
        pipeline = next((each for each in inside if each.type == "pipeline" and each != right), None)
        words = (each for each in [*parts, *inside] if each not in (heredoc, right, pipeline))
        text = " ".join([*map(self._script.text, words), outer.text])
        output: list[str] = []
        given = self._script.heredoc(heredoc) if heredoc else outer.heredoc
        redirects = Redirects(text, given, output if pipeline else outer.pipe)
        if body is None:
            with self._streams(lexer.split(text), redirects):
                return 0
        status = self.run(body, redirects)
        if pipeline:
            status = self._pipeline(pipeline, _NONE, "".join(output).splitlines(keepends=True))
        sign = heredoc and heredoc.child_by_field_name("operator")
        return self._then(status, sign.type, right) if right and sign else status

    @contextmanager
    def _streams(self, raw: list[str], redirects: Redirects) -> Iterator[list[str]]:
        """Applies the redirects among `raw`, and gives the other words."""
        shell, words, rest = self._shell, [], iter(raw)
        before, target, appends = (shell.stdin, shell.stdout), None, False
        shell.stdout = shell.stdout if redirects.pipe is None else redirects.pipe
        if redirects.heredoc:
            text, expands = redirects.heredoc
            shell.stdin = (shell.expand.heredoc(text) if expands else text).splitlines(keepends=True)
        for word in rest:
            if not lexer.REDIRECT.fullmatch(word):
                words.append(word)
                continue
            name = next(rest, "")
            if word == "<" and name.startswith("<("):
                shell.stdin = shell.output(name[2:-1]).splitlines(keepends=True)
            elif word in ("<", "<<<"):
                name = shell.expand.text(name)
                content = shell.content(name) if word == "<" else name + "\n"
                shell.stdin = None if content is None else content.splitlines(keepends=True)
            elif re.match(r"[1&]?>", word):
                shell.stdout, appends = [], ">>" in word
                target = None if word.endswith("&") else shell.expand.text(name)
        try:
            yield words
        finally:
            if target and not target.startswith("/dev/"):
                shell.write(target, "".join(shell.stdout), appends=appends)
            shell.stdin, shell.stdout = before

    def _function_definition(self, node: Node) -> Status:
        if body := node.child_by_field_name("body"):
            self._shell.functions[self._script.text(node.child_by_field_name("name"))] = (self, body)
        return 0

    def _if_statement(self, node: Node) -> Status:
        others = [each for each in node.children if each.type in ("elif_clause", "else_clause")]
        for clause in (node, *others):
            parts = [each for each in clause.children if each not in others]
            then = next((n for n, each in enumerate(parts) if each.type == "then"), 0)
            if self._holds(parts[:then]):
                return self._all(parts[then:])
        return 0

    def _case_statement(self, node: Node) -> Status:
        expand = self._shell.expand
        status: Status = 0
        value = expand.text(self._script.text(node.child_by_field_name("value")))
        items = [each for each in node.children if each.type == "case_item"]
        written = [list(map(self._script.text, item.children_by_field_name("value"))) for item in items]
        wanted = [[expand.pattern(each) for each in raw] for raw in written]
        try:
            fits = [any(patterns.matches(assumed(value), assumed(each)) for each in row) for row in wanted]
            is_open = is_unknown(value + "".join(itertools.chain(*wanted)))
        except Unknowable:
            fits, is_open = [row == ["*"] for row in wanted], True
        if is_open:
            options = [*("|".join(raw) for raw in written), *["no pattern"] * (["*"] not in wanted)]
            question = f"case {shown(value)}{AT_LINE}{self._shell.trace.line}"
            taken = self._shell.trace.choose(question, options, [*fits, True].index(True))
            fits = [index == taken for index in range(len(items))]
        falls_through = False
        for item, fit in zip(items, fits, strict=True):
            if fit or falls_through:
                patterns_end = next((n for n, each in enumerate(item.children) if each.type == ")"), 0)
                status, ending = self._all(item.children[patterns_end:]), item.children[-1].type
                if ending not in (";&", ";;&"):
                    break
                falls_through = ending == ";&"
        return status

    def _for_statement(self, node: Node) -> Status:
        shell, name = self._shell, self._script.text(node.child_by_field_name("variable"))
        written = [self._script.text(each) for each in node.children_by_field_name("value")]
        values = [word for raw in written or ['"$@"'] for word in shell.expand.words(raw)]

        def rounds() -> Iterator[None]:
            for value in values:
                shell.variables.set(name, value)
                yield None

        return self._loop(node, rounds())

    def _c_style_for_statement(self, node: Node) -> Status:
        head = re.search(r"\(\(([^;]*);([^;]*);(.*?)\)\)", self._script.text(node), re.DOTALL)
        start, test, step = head.groups() if head else ("", "0", "")
        self._arithmetic(start)

        def rounds() -> Iterator[None]:
            for _ in self._while(lambda: self._shell.trace.succeeded(self._arithmetic(test.strip() or "1"))):
                yield None
                self._arithmetic(step)

        return self._loop(node, rounds())

    def _while_statement(self, node: Node) -> Status:
        condition, goes_on = node.children_by_field_name("condition"), node.children[0].type == "while"
        return self._loop(node, self._while(lambda: self._holds(condition) == goes_on))

    def _while(self, holds: Callable[[], bool]) -> Iterator[None]:
        """It ends once a round changes nothing, as in a loop that waits for a server or restarts it."""
        shell, line, last = self._shell, self._shell.trace.line, None
        for _ in range(_MOST_ROUNDS):
            state = (shell.variables.copy(), len(shell.stdin or ()))
            if state == last or not holds():
                return
            last = state
            yield None
        shell.trace.line = line
        shell.trace.note(f"the loop is followed for only {_MOST_ROUNDS} rounds.")

    def _loop(self, node: Node, rounds: Iterator[None]) -> Status:
        for _ in rounds:
            try:
                self._all(node.children_by_field_name("body"))
            except Break as jump:
                if isinstance(jump.status, int) and jump.status > 1:
                    raise type(jump)(jump.status - 1) from None
                if not isinstance(jump, Continue):
                    break
        return 0
