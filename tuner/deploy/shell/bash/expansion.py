"""Turns a word as it is written into the arguments that it stands for."""

import glob
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from tuner.deploy.importing.files import Files
from tuner.deploy.shell.bash import patterns
from tuner.deploy.shell.bash.arithmetic import calculated
from tuner.deploy.shell.bash.trace import TooLong, Trace
from tuner.deploy.shell.bash.unknown import (
    Unknowable,
    assumed,
    from_shown,
    is_unknown,
    known_part,
    output_of,
    shown,
    unknown,
)
from tuner.deploy.shell.bash.variables import Variables, from_outside
from tuner.deploy.shell.lexer import Lexer, Parameter, Part, PartKind

_BRACES = re.compile(
    r"(?<![$\\])\{(?:(?P<first>\d{1,3})\.\.(?P<last>\d{1,3})|(?P<items>[\w.:/=-]*(?:,[\w.:/=-]*)+))\}"
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}
_ALL = ("@", "*")  # the arguments, or the items of an array
_NOT_FOLLOWED = output_of("echo", "")


class Piece(NamedTuple):
    text: str
    is_quoted: bool = False
    splits: bool = False


_NEXT_WORD = Piece(" ", is_quoted=True, splits=True)  # between the items of "$@"


class Context(Protocol):
    variables: Variables
    trace: Trace

    def output(self, script: str) -> str: ...


class _OnlyVariables:
    """The context of a text that is not followed as a script."""

    def __init__(self, variables: Variables) -> None:
        self.variables, self.trace = variables, Trace(Files())

    def output(self, script: str) -> str:
        return _NOT_FOLLOWED


def expand_parameter(parameter: Parameter, values: Mapping[str, str]) -> str:
    """As it is shown, with only these variables known."""
    names = values.keys() & {parameter.name, *re.findall(r"\w+", parameter.word)}
    variables = Variables({name: from_shown(values[name]) for name in names})
    if "@" in values:
        variables.arguments = [from_shown(values["@"])]
    try:
        pieces = Expander(_OnlyVariables(variables)).parameter(parameter, is_quoted=True)
    except (Unknowable, TooLong, RecursionError):
        return shown(_NOT_FOLLOWED)
    return shown(_joined(pieces))


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


class Expander:
    def __init__(self, shell: Context) -> None:
        self._shell = shell

    def words(self, raw: str) -> list[str]:
        if "'" not in raw and '"' not in raw and (braces := _BRACES.search(raw)):
            return [word for each in _alternatives(braces) for word in self.words(each)]
        words: list[str | None] = [None]  # None where nothing has begun a word, not even empty quotes
        for piece in self._pieces(raw):
            if piece is _NEXT_WORD:
                words.append(None)
            elif not piece.splits:
                words[-1] = (words[-1] or "") + piece.text
            else:
                first, *others = self.fields(piece.text)
                if first:
                    words[-1] = (words[-1] or "") + first
                words += [each or None for each in others]
        return [word for word in words if word is not None]

    def fields(self, text: str, most: int = 0) -> list[str]:
        """Blanks in a row are one separator. Each other character of IFS is one by itself."""
        blanks = re.escape(self.blanks)
        others = re.escape("".join(each for each in self._separators if not each.isspace()))
        forms = []
        if others:
            forms.append(f"[{blanks}]*[{others}][{blanks}]*" if blanks else f"[{others}]")
        if blanks:
            forms.append(f"[{blanks}]+")
        return re.split("|".join(forms), text, maxsplit=most) if forms else [text]

    @property
    def blanks(self) -> str:
        """Those of IFS."""
        return "".join(filter(str.isspace, self._separators))

    @property
    def _separators(self) -> str:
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
        if is_unknown(number):
            return number
        return int(number) if int(number) >= 0 else int(number) + len(self._shell.variables.array(name))

    def _pieces(self, raw: str, *, is_quoted: bool = False, escapable: str = '$`\\"') -> Iterator[Piece]:
        for part in Lexer(raw).all_parts(in_quotes=is_quoted):
            for piece in self._part(part, is_quoted, escapable):
                self._shell.trace.spend(len(piece.text))
                yield piece

    def _part(self, part: Part, is_quoted: bool, escapable: str) -> list[Piece]:
        inside = part.inside
        match part.kind:
            case PartKind.TEXT:
                return [Piece(inside, is_quoted)]
            case PartKind.ESCAPED if inside == "\n":
                return []
            case PartKind.ESCAPED:
                keeps_backslash = is_quoted and inside not in escapable
                return [Piece("\\" + inside if keeps_backslash else inside, is_quoted=True)]
            case PartKind.SINGLE_QUOTED:
                return [Piece(inside, is_quoted=True)]
            case PartKind.ANSI_QUOTED:
                return [Piece(unescaped(inside), is_quoted=True)]
            case PartKind.DOUBLE_QUOTED:
                return list(self._pieces(inside, is_quoted=True)) if inside else [Piece("", is_quoted=True)]
            case PartKind.ARITHMETIC:
                return [Piece(self.number(inside), is_quoted)]
            case PartKind.COMMAND:
                return [_expanded(self._shell.output(inside).rstrip("\n"), is_quoted)]
        try:
            return self.parameter(Parameter.read(inside), is_quoted)
        except Unknowable:
            return [Piece(_NOT_FOLLOWED, is_quoted)]

    def parameter(self, parameter: Parameter | None, is_quoted: bool) -> list[Piece]:
        if parameter is None:
            raise Unknowable
        prefix, name, subscript, operator, word = parameter
        variables = self._shell.variables
        if prefix == "!" and subscript not in _ALL:
            return self.parameter(Parameter.read(variables.text(name) + operator + word), is_quoted)
        selector = name if name in _ALL else subscript
        values = list(map(str, variables.array(name))) if prefix == "!" else self._values(name, subscript)
        if prefix == "#":
            return [_expanded(self._length(name, values, selector in _ALL), is_quoted)]
        if operator.lstrip(":") in ("-", "=", "+"):
            if (other := self._alternative(parameter, values, is_quoted)) is not None:
                return other
        elif operator and not operator.endswith("?"):
            values = self._changed(parameter, values, selector in _ALL)
        if values is None:
            values = [] if name in _ALL else [from_outside(name)]
        if selector == "@" or (selector == "*" and not is_quoted):
            return _as_separate_words(values, is_quoted)
        return [_expanded(self._separators[:1].join(values), is_quoted)]

    def _values(self, name: str, subscript: str | None) -> list[str] | None:
        """Empty where it is unset, and None where it may be set from outside."""
        variables = self._shell.variables
        if name in (*_ALL, "#") or (name.isdigit() and name != "0"):
            return self._arguments(name)
        if name not in variables.values:
            return [output_of("echo")] if name in ("!", "$") else None
        array = variables.array(name)
        if subscript in _ALL:
            return list(array.values())
        key = self.index(name, subscript) if subscript else 0
        if is_unknown(str(key)):
            raise Unknowable
        return [array[key]] if key in array else []

    def _arguments(self, name: str) -> list[str] | None:
        arguments = self._shell.variables.arguments
        if arguments is None:
            self._shell.trace.reads_arguments = True
            return [unknown("$(argument count)", "0")] if name == "#" else None
        if name == "#":
            return [str(len(arguments))]
        return arguments if name in _ALL else arguments[int(name) - 1 : int(name)]

    def _length(self, name: str, values: list[str] | None, is_array: bool) -> str:
        if values is not None and is_array:
            return str(len(values))
        text = from_outside(name) if values is None else "".join(values)
        return output_of("echo", str(len(assumed(text)))) if is_unknown(text) else str(len(text))

    def _alternative(
        self, parameter: Parameter, values: list[str] | None, is_quoted: bool
    ) -> list[Piece] | None:
        """What `${name:-word}` and its like give in place of the value, if they do."""
        name, word = parameter.name, parameter.word
        if parameter.operator.endswith("+"):
            if not self._is_set(parameter, values):
                return [_expanded("", is_quoted)]
        elif values is None:
            if word.strip("\"'") == "":  # it only allows for `set -u`
                return [] if name in _ALL else None
            if not name.isdigit() and name not in _ALL:
                self._shell.trace.defaults_taken[name] = None
        elif self._is_set(parameter, values):
            return None
        # Inside double quotes, single ones are text, and double ones still group.
        groups = re.split(r'(?<!\\)"', word) if is_quoted and "$(" not in word else [word]
        pieces: list[Piece] = []
        for group in groups:
            pieces += self._pieces(group, is_quoted=is_quoted, escapable='$`\\"}')
        if parameter.operator.endswith("="):
            self._shell.variables.set(name, _joined(pieces))
        return [each if each.is_quoted else each._replace(splits=True) for each in pieces]

    def _is_set(self, parameter: Parameter, values: list[str] | None) -> bool:
        """With a colon, an empty value counts as none."""
        if values is not None and not parameter.operator.startswith(":"):
            return bool(values)
        text = from_outside(parameter.name) if values is None else " ".join(values)
        if is_unknown(text) and not known_part(text):
            return self._shell.trace.decide(f"-n {shown(text)}", bool(assumed(text)))
        return bool(text)

    def _changed(self, parameter: Parameter, values: list[str] | None, is_array: bool) -> list[str]:
        operator = parameter.operator
        if values is None and parameter.name in _ALL:
            return []
        if values is not None and operator == ":" and is_array:
            items = ["", *values] if parameter.name in _ALL else values  # arguments count from 1
            start, length = self._range(parameter.word)
            return items[start:][:length]
        if values is None or is_unknown("".join(values)):
            raise Unknowable
        if operator == ":":
            start, length = self._range(parameter.word)
            return ["".join(values)[start:][:length]]
        if operator == "@Q":
            return list(map(shlex.quote, values))
        if operator in patterns.CASES:
            return list(map(patterns.CASES[operator], values))
        return self._changed_by_pattern(values, operator, parameter.word)

    def _range(self, word: str) -> tuple[int, int | None]:
        numbers = [self.number(part) for part in word.split(":")]
        if any(map(is_unknown, numbers)):
            raise Unknowable
        return int(numbers[0]), int(numbers[1]) if len(numbers) > 1 else None

    def _changed_by_pattern(self, values: list[str], operator: str, word: str) -> list[str]:
        replaces = operator.startswith("/")
        old, *new = re.split(r"(?<!\\)/", word, maxsplit=1) if replaces else [word]
        if is_unknown(pattern := self.pattern(old)):
            raise Unknowable
        self._shell.trace.spend(sum(len(value) ** 2 for value in values) // 10)
        if replaces:
            return [patterns.replaced(value, operator, pattern, self.text("".join(new))) for value in values]
        return [patterns.trimmed(value, operator, pattern) for value in values]


def _expanded(text: str, is_quoted: bool) -> Piece:
    return Piece(text, is_quoted, splits=not is_quoted)


def _joined(pieces: list[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _as_separate_words(values: list[str], is_quoted: bool) -> list[Piece]:
    pieces = []
    for value in values:
        pieces += [_expanded(value, is_quoted), _NEXT_WORD]
    return pieces[:-1]


def _alternatives(braces: re.Match[str]) -> Iterator[str]:
    """The word, with each of `{a,b}` or `{1..3}` in their place."""
    before, after = braces.string[: braces.start()], braces.string[braces.end() :]
    if braces["items"]:
        items = braces["items"].split(",")
    else:
        items = [str(number) for number in range(int(braces["first"]), int(braces["last"]) + 1)]
    return (before + item + after for item in items)
