"""Cuts shell text into tokens, and a word into its parts. Each keeps its place in the text.

All that reads shell text reads it through `Lexer`. `pasted.PastedLexer` adds what pasting does to a command.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

_REDIRECT = re.compile(r"\d?(?:<<<|<<-?|>>|>&|<&|>\||<>|[<>](?!\())|&>>?")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|[;&()\n]")
_QUOTED = re.compile(r"'([^']*)'")
_ESCAPED_UP_TO = {closing: re.compile(rf"((?:[^{closing}\\]|\\.)*){closing}", re.DOTALL) for closing in "'`"}
_PARAMETER = re.compile(
    r"(?P<prefix>[#!](?=[\w@*]))?(?P<name>\w+|[@*#?!$])(?:\[(?P<index>[^\]]*)\])?"
    r"(?P<operator>:?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|@Q|$)(?P<word>.*)",
    re.DOTALL,
)
_BEFORE_A_CONDITION = ("if", "elif", "while", "until", "[[", "&&", "||", ";", "\n", "")
_DEEPEST = 50


class Unclosed(Exception):
    """A quote, bracket or here-document that never ends, or is nested beyond what is read."""


class PartKind(Enum):
    TEXT = auto()
    ESCAPED = auto()  # \x
    SINGLE_QUOTED = auto()
    ANSI_QUOTED = auto()  # $'…'
    DOUBLE_QUOTED = auto()
    PARAMETER = auto()  # $NAME and ${…}
    COMMAND = auto()  # $(…) and `…`
    ARITHMETIC = auto()  # $((…))


class Part(NamedTuple):
    kind: PartKind
    inside: str  # without the quotes or brackets around it
    start: int
    end: int


class Parameter(NamedTuple):
    """What stands in `${#name[index]:-word}`."""

    prefix: str | None
    name: str
    subscript: str | None
    operator: str
    word: str

    @classmethod
    def read(cls, inside: str) -> "Parameter | None":
        found = _PARAMETER.fullmatch(inside)
        return cls(*found.groups()) if found else None


class TokenKind(Enum):
    WORD = auto()
    OPERATOR = auto()  # a line break is one
    REDIRECT = auto()
    ARITHMETIC = auto()  # ((…))


@dataclass
class Token:
    kind: TokenKind
    text: str  # as it is written, with its quotes
    start: int
    end: int
    heredoc: str | None = None  # the lines that this word is the delimiter of


class Lexer:
    gap = re.compile(r"(?:[ \t]+|\\\n|#.*)*")
    # A parenthesis belongs to the word in `A=(…)`, `@(…)` and `<(…)`.
    end_of_word = re.compile(r"(?:\\\n)?[ \t\n;&|)]|[<>](?!\()|(?<![=?*+@!<>])\(|\Z")
    plain = re.compile(r"[^ \t\n;&|<>()}\\'\"`$]+")
    plain_in_quotes = re.compile(r"[^\\\"`$]+")
    bare_parameter = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?!$])", re.ASCII)

    def __init__(self, text: str) -> None:
        self.text = text
        self._depth = 0
        self._ends_of_code: dict[int, int] = {}

    def tokens(self, at: int = 0) -> Iterator[Token]:
        """A here-document's delimiter is given its lines when the end of its own line is reached."""
        previous, in_test = "", False
        heredocs: list[tuple[str, Token]] = []
        while (at := self.after_gap(at)) < len(self.text):
            token = self._token_at(at, previous, in_test)
            if token.kind is TokenKind.WORD and previous.lstrip("0123456789") in ("<<", "<<-"):
                heredocs.append((previous, token))
            elif token.text == "\n":
                for operator, delimiter in heredocs:
                    token.end = self._read_heredoc(token.end, operator, delimiter)
                heredocs = []
            elif token.text in ("[[", "]]"):
                in_test = token.text == "[["
            yield token
            previous, at = token.text, token.end

    def after_gap(self, at: int) -> int:
        gap = self.gap.match(self.text, at)
        return gap.end() if gap else at

    def word_parts(self, at: int) -> Iterator[Part]:
        """Those of the word that begins here."""
        while not self.end_of_word.match(self.text, at):
            part = self.word_part_at(at)
            yield part
            at = part.end

    def all_parts(self, *, in_quotes: bool = False) -> Iterator[Part]:
        """The whole text as one word. From a quote or bracket that is not closed, the rest is plain text."""
        at = 0
        while at < len(self.text):
            try:
                part = self.part_at(at, in_quotes=in_quotes)
            except Unclosed:
                part = self.text_part(at, len(self.text))
            yield part
            at = part.end

    def word_part_at(self, at: int) -> Part:
        if self.text[at] == "(":
            return self.text_part(at, self._end_of_code(at + 1))
        return self.part_at(at)

    def part_at(self, at: int, *, in_quotes: bool = False) -> Part:
        text, character = self.text, self.text[at]
        if plain := (self.plain_in_quotes if in_quotes else self.plain).match(text, at):
            return self.text_part(at, plain.end())
        if character == "\\" and at + 1 < len(text):
            return Part(PartKind.ESCAPED, text[at + 1], at, at + 2)
        if character == "`":
            return self.matched(PartKind.COMMAND, _ESCAPED_UP_TO["`"].match(text, at + 1), at)
        if character == "$":
            return self._dollar_at(at, in_quotes)
        if character == "'" and not in_quotes:
            return self.matched(PartKind.SINGLE_QUOTED, _QUOTED.match(text, at), at)
        if character == '"' and not in_quotes:
            end = self._end_of(at + 1, '"')
            return Part(PartKind.DOUBLE_QUOTED, text[at + 1 : end - 1], at, end)
        return self.text_part(at, at + 1)

    def bracketed_at(self, at: int) -> Part:
        """`${…}`, `$(…)` or `$((…))`."""
        text = self.text
        if text.startswith("${", at):
            end = self._end_of(at + 2, "}")
            return Part(PartKind.PARAMETER, text[at + 2 : end - 1], at, end)
        if end := self._end_of_arithmetic(at + 1):
            return Part(PartKind.ARITHMETIC, text[at + 3 : end - 2], at, end)
        end = self._end_of_code(at + 2)
        return Part(PartKind.COMMAND, text[at + 2 : end - 1], at, end)

    def text_part(self, start: int, end: int) -> Part:
        return Part(PartKind.TEXT, self.text[start:end], start, end)

    @staticmethod
    def matched(kind: PartKind, found: re.Match[str] | None, start: int) -> Part:
        if found is None:
            raise Unclosed
        return Part(kind, found[1], start, found.end())

    def _dollar_at(self, at: int, in_quotes: bool) -> Part:
        if bare := self.bare_parameter.match(self.text, at):
            return self.matched(PartKind.PARAMETER, bare, at)
        if self.text.startswith(("${", "$("), at):
            return self.bracketed_at(at)
        if self.text.startswith("$'", at) and not in_quotes:
            return self.matched(PartKind.ANSI_QUOTED, _ESCAPED_UP_TO["'"].match(self.text, at + 2), at)
        return self.text_part(at, at + 1)

    def _token_at(self, at: int, previous: str, in_test: bool) -> Token:
        text = self.text
        if in_test and previous == "=~" and (end := self._end_of_regex(at)) > at:
            kind = TokenKind.WORD
        elif not in_test and (end := self._end_of_arithmetic(at)):
            kind = TokenKind.ARITHMETIC
        elif redirect := _REDIRECT.match(text, at):
            kind, end = TokenKind.REDIRECT, redirect.end()
        elif operator := _OPERATOR.match(text, at):
            kind, end = TokenKind.OPERATOR, operator.end()
        elif text.startswith("!(", at) and previous in _BEFORE_A_CONDITION:  # elsewhere it is a pattern
            kind, end = TokenKind.WORD, at + 1
        else:
            kind, end = TokenKind.WORD, max(part.end for part in self.word_parts(at))
        return Token(kind, text[at:end], at, end)

    def _read_heredoc(self, at: int, operator: str, delimiter: Token) -> int:
        """Gives the end of its last line. That may be indented, as a whole pasted script often is."""
        name = re.escape(re.sub(r"""['"\\]""", "", delimiter.text))
        last_line = re.compile(rf"^[ \t]*{name}[ \t]*(?:\n|\Z|(?=\)))", re.MULTILINE).search(self.text, at)
        if last_line is None:
            raise Unclosed
        lines = self.text[at : last_line.start()]
        delimiter.heredoc = re.sub(r"(?m)^\t+", "", lines) if operator.endswith("-") else lines
        return last_line.end()

    def _end_of(self, at: int, closing: str) -> int:
        """Just after the `"`, `}` or `)` that closes what is open here."""
        with self._nested():
            while at < len(self.text):
                if self.text[at] == closing:
                    return at + 1
                if closing == ")" and self.text[at] == "(":
                    at = self._end_of(at + 1, ")")
                else:
                    at = self.part_at(at, in_quotes=closing == '"').end
        raise Unclosed

    def _end_of_arithmetic(self, at: int) -> int:
        """Or 0, also for two parentheses that close apart, as in `((a) | b)`."""
        if not self.text.startswith("((", at):
            return 0
        end = self._end_of(at + 2, ")")
        return end + 1 if self.text.startswith(")", end) else 0

    def _end_of_regex(self, at: int) -> int:
        while at < len(self.text) and self.text[at] not in " \t\n)":
            at = self._end_of(at + 1, ")") if self.text[at] == "(" else self.part_at(at).end
        return at

    def _end_of_code(self, start: int) -> int:
        """Just after the `)` that closes these commands. It is kept, since `((` may be read in two ways."""
        if start not in self._ends_of_code:
            with self._nested():
                self._ends_of_code[start] = _closing_parenthesis(self.tokens(start)).end
        return self._ends_of_code[start]

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= _DEEPEST:
            raise Unclosed
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def _closing_parenthesis(tokens: Iterator[Token]) -> Token:
    """One that ends a pattern of a `case` closes nothing."""
    awaited = [")"]
    second_last = last = ""
    for token in tokens:
        if token.text == "(":
            awaited.append(")")
        elif token.text == "in" and second_last == "case":
            awaited.append("esac")
        elif token.text == awaited[-1]:
            awaited.pop()
        if not awaited:
            return token
        second_last, last = last, token.text
    raise Unclosed
