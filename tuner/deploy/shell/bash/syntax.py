"""The statements of a script. Their words are still as they were written."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Redirect(NamedTuple):
    operator: str
    word: str
    heredoc: str | None = None


@dataclass
class Statement:
    line: int
    redirects: list[Redirect] = field(default_factory=list, kw_only=True)


@dataclass
class SimpleCommand(Statement):
    words: list[str]


@dataclass
class Conditional(Statement):
    """`[[ … ]]`"""

    words: list[str]


@dataclass
class Arithmetic(Statement):
    """`(( … ))`"""

    expression: str


@dataclass
class Pipeline(Statement):
    commands: list[Statement]


@dataclass
class Negation(Statement):
    pipeline: Statement


@dataclass
class AndOr(Statement):
    first: Statement
    rest: list[tuple[str, Statement]]  # each with the `&&` or `||` before it


@dataclass
class Block(Statement):
    body: list[Statement]


@dataclass
class Subshell(Statement):
    """`( … )`, or what runs in the background."""

    body: list[Statement]


class Clause(NamedTuple):
    condition: list[Statement]  # empty for `else`
    body: list[Statement]


@dataclass
class If(Statement):
    clauses: list[Clause]


class CaseItem(NamedTuple):
    patterns: list[str]
    body: list[Statement]
    ending: str  # `;;`, `;&` or `;;&`


@dataclass
class Case(Statement):
    word: str
    items: list[CaseItem]


@dataclass
class For(Statement):
    name: str
    words: list[str]
    body: list[Statement]


@dataclass
class ArithmeticFor(Statement):
    start: str
    condition: str
    step: str
    body: list[Statement]


@dataclass
class While(Statement):
    condition: list[Statement]
    body: list[Statement]
    is_until: bool


@dataclass
class FunctionDefinition(Statement):
    name: str
    body: Statement


@dataclass
class Script:
    body: list[Statement] = field(default_factory=list)  # without the statements that are not valid
    broken_line: int | None = None  # the first that is not valid bash
    has_control_flow: bool = False
    # From the end of a command to a flag that starts a later line, as where a backslash was lost.
    gaps_before_flags: list[tuple[int, int]] = field(default_factory=list)
