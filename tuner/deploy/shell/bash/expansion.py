"""Turns a word as it is written into the arguments that it stands for."""

import glob
import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from tuner.deploy.shell.bash import patterns
from tuner.deploy.shell.bash.arithmetic import calculated
from tuner.deploy.shell.bash.choices import Trace
from tuner.deploy.shell.bash.lexer import end_of
from tuner.deploy.shell.bash.unknown import (
    Unknowable,
    assumed,
    is_unknown,
    known_part,
    output_of,
    shown,
    unknown,
)
from tuner.deploy.shell.bash.variables import Variables, from_outside

_BARE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?!$])", re.ASCII)
_PARAMETER = re.compile(
    r"(?P<prefix>[#!](?=[\w@*]))?(?P<name>\w+|[@*#?!$])(?:\[(?P<index>[^\]]*)\])?"
    r"(?P<operator>:?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|@Q|$)(?P<word>.*)",
    re.DOTALL,
)
_LITERAL = re.compile(r"[^\\'\"`$]+")
_BRACES = re.compile(r"(?<![$\\])\{(?:(\d{1,3})\.\.(\d{1,3})|([\w.:/=-]*(?:,[\w.:/=-]*)+))\}")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}


class Piece(NamedTuple):
    text: str
    is_quoted: bool = False
    splits: bool = False


_NEXT_WORD = Piece(" ", is_quoted=True, splits=True)  # between the items of "$@"


class Context(Protocol):
    variables: Variables
    trace: Trace

    def output(self, script: str) -> str: ...


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


class Expander:
    def __init__(self, shell: Context) -> None:
        self._shell = shell

    def words(self, raw: str) -> list[str]:
        if not re.search("['\"]", raw) and (braces := _BRACES.search(raw)):
            items = braces[3].split(",") if braces[3] else map(str, range(int(braces[1]), int(braces[2]) + 1))
            return [
                w for item in items for w in self.words(raw[: braces.start()] + item + raw[braces.end() :])
            ]
        words: list[str | None] = [None]
        for piece in self._pieces(raw):
            if piece is _NEXT_WORD:
                words.append(None)
            elif not piece.splits:
                words[-1] = (words[-1] or "") + piece.text
            else:
                first, *others = self.fields(piece.text)
                words[-1] = (words[-1] or "") + first if first else words[-1]
                words += [each or None for each in others]
        return [word for word in words if word is not None]

    def fields(self, text: str, most: int = 0) -> list[str]:
        """Blanks in a row are one separator. Each other character of IFS is one by itself."""
        blanks, others = (
            re.escape("".join(c for c in self.separators if c.isspace() == kind)) for kind in (True, False)
        )
        around = f"[{blanks}]*" if blanks else ""
        forms = [*[f"{around}[{others}]{around}"] * bool(others), *[f"[{blanks}]+"] * bool(blanks)]
        return re.split("|".join(forms), text, maxsplit=most) if forms else [text]

    @property
    def separators(self) -> str:
        given = self._shell.variables.values.get("IFS")
        return given if isinstance(given, str) else " \t\n"

    def text(self, raw: str) -> str:
        return "".join(piece.text for piece in self._pieces(raw))

    def heredoc(self, raw: str) -> str:
        return "".join(piece.text for piece in self._pieces(raw, is_quoted=True, escapable="$`\\"))

    def pattern(self, raw: str, escape: Callable[[str], str] = glob.escape) -> str:
        pieces = self._pieces(raw)
        return "".join(escape(each.text) if each.is_quoted else each.text for each in pieces)

    def number(self, raw: str) -> str:
        return calculated(self.text(raw), self._shell.variables)

    def index(self, name: str, raw: str) -> int | str:
        if name in self._shell.variables.associative:
            return self.text(raw)
        number = self.number(raw)
        size = len(self._shell.variables.array(name))
        return number if is_unknown(number) else int(number) + size * number.startswith("-")

    def _pieces(self, raw: str, *, is_quoted: bool = False, escapable: str = '$`\\"') -> Iterator[Piece]:
        at = 0
        while at < len(raw):
            plain = _LITERAL.match(raw, at) or _BARE.match(raw, at)
            is_text = is_quoted and (raw[at] in "'\"" or raw.startswith("$'", at))
            end = plain.end() if plain else at + 1 if is_text else end_of(raw, at)
            part, at = raw[at:end], end
            for piece in self._part(part, is_quoted, escapable):
                self._shell.trace.spend(len(piece.text))
                yield piece

    def _part(self, part: str, is_quoted: bool, escapable: str) -> Iterator[Piece]:
        if len(part) == 1 or part[0] not in "\\'\"`$":
            yield Piece(part, is_quoted)
        elif part[0] == "\\":
            if part[1] != "\n":
                yield Piece(part if is_quoted and part[1] not in escapable else part[1], True)
        elif part[0] == "'" or part.startswith("$'"):
            yield Piece(part[1:-1] if part[0] == "'" else unescaped(part[2:-1]), True)
        elif part[0] == '"':
            yield from list(self._pieces(part[1:-1], is_quoted=True)) if part != '""' else [Piece("", True)]
        elif part.startswith("$((") and part.endswith("))"):
            yield Piece(self.number(part[3:-2]), is_quoted)
        elif part.startswith(("$(", "`")):
            script = part[2:-1] if part[0] == "$" else part[1:-1]
            yield Piece(self._shell.output(script).rstrip("\n"), is_quoted, splits=not is_quoted)
        else:
            inside = part[2:-1] if part[1] == "{" else part[1:]
            try:
                yield from self._parameter(inside, is_quoted)
            except Unknowable:
                yield Piece(output_of("echo", ""), is_quoted)

    def _parameter(self, inside: str, is_quoted: bool) -> list[Piece]:
        if not (found := _PARAMETER.fullmatch(inside)):
            raise Unknowable
        prefix, name, index, operator, word = found.groups()
        variables = self._shell.variables
        if prefix == "!" and index not in ("@", "*"):
            return self._parameter(variables.text(name) + operator + word, is_quoted)
        many = name if name in "@*" else index if index in ("@", "*") else None
        values = [str(key) for key in variables.array(name)] if prefix == "!" else self._values(name, index)
        if prefix == "#":
            values, many = [self._length(name, values, bool(many))], None
        elif operator.lstrip(":") in ("-", "=", "+"):
            if (other := self._alternative(name, values, operator, word, is_quoted)) is not None:
                return other
        elif operator and not operator.endswith("?"):
            values = self._changed(name, values, operator, word, bool(many))
        if values is None:
            values = [] if name in "@*" else [from_outside(name)]
        if many == "@" or (many and not is_quoted):
            return [p for value in values for p in (_NEXT_WORD, Piece(value, is_quoted, not is_quoted))][1:]
        return [Piece(self.separators[:1].join(values), is_quoted, splits=not is_quoted)]

    def _values(self, name: str, index: str | None) -> list[str] | None:
        """Empty where it is unset, and None where it may be set from outside."""
        variables = self._shell.variables
        arguments = variables.arguments
        if name in "@*#" or (name.isdigit() and name != "0"):
            if arguments is None:
                self._shell.trace.reads_arguments = True
                return [unknown("$(argument count)", "0")] if name == "#" else None
            whole = [str(len(arguments))] if name == "#" else arguments
            return arguments[int(name) - 1 : int(name)] if name.isdigit() else whole
        if name not in variables.values:
            return [output_of("echo")] if name in "!$" else None
        array = variables.array(name)
        if index in ("@", "*"):
            return list(array.values())
        if is_unknown(str(key := self.index(name, index) if index else 0)):
            raise Unknowable
        return [array[key]] if key in array else []

    def _length(self, name: str, values: list[str] | None, is_array: bool) -> str:
        text = from_outside(name) if values is None else "".join(values)
        if values is not None and is_array:
            return str(len(values))
        return output_of("echo", str(len(assumed(text)))) if is_unknown(text) else str(len(text))

    def _alternative(
        self, name: str, values: list[str] | None, operator: str, word: str, is_quoted: bool
    ) -> list[Piece] | None:
        """What `${name:-word}` and its like give in place of the value, if they do."""
        trace, text = self._shell.trace, " ".join(values or ())
        if values is None and operator[-1] != "+":
            if word.strip("\"'") == "":
                return None if name not in "@*" else []  # it only allows for `set -u`
            trace.defaults_taken |= {} if name.isdigit() or name in "@*" else {name: None}
            is_set = False
        elif values is None or (operator[0] == ":" and is_unknown(text) and not known_part(text)):
            text = text or from_outside(name)
            is_set = trace.decide(f"-n {shown(text)}", bool(assumed(text)))
        else:
            is_set = bool(text if operator[0] == ":" else values)
        if is_set != (operator[-1] == "+"):
            return [Piece("", is_quoted, splits=not is_quoted)] if operator[-1] == "+" else None
        # Inside double quotes, single ones are text, and double ones still group.
        parts = re.split(r'(?<!\\)"', word) if is_quoted and "$(" not in word else [word]
        pieces = [p for part in parts for p in self._pieces(part, is_quoted=is_quoted, escapable='$`\\"}')]
        if operator[-1] == "=":
            self._shell.variables.set(name, "".join(piece.text for piece in pieces))
        return [each if each.is_quoted else each._replace(splits=True) for each in pieces]

    def _changed(
        self, name: str, values: list[str] | None, operator: str, word: str, many: bool
    ) -> list[str]:
        if values is None and name in "@*":
            return []
        if values is None or (is_unknown("".join(values)) and not (many and operator == ":")):
            raise Unknowable
        if operator == ":":
            numbers = [self.number(part) for part in word.split(":")]
            if any(map(is_unknown, numbers)):
                raise Unknowable
            start, *length = map(int, numbers)
            rest = (["", *values] if name in "@*" else values)[start:] if many else "".join(values)[start:]
            cut = rest[: length[0]] if length else rest
            return [cut] if isinstance(cut, str) else cut
        if operator in patterns.CASES or operator == "@Q":
            return list(map(patterns.CASES.get(operator, shlex.quote), values))
        old, new = [*re.split(r"(?<!\\)/", word, maxsplit=1), ""][:2] if operator[0] == "/" else (word, "")
        if is_unknown(pattern := self.pattern(old)):
            raise Unknowable
        self._shell.trace.spend(sum(len(value) ** 2 for value in values) // 10)
        if operator[0] == "/":
            return [patterns.replaced(value, operator, pattern, self.text(new)) for value in values]
        return [patterns.trimmed(value, operator, pattern) for value in values]
