"""The words of a pasted command, each with its place and with the text's own variables put in."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tuner.deploy.shell.bash.expansion import expand_parameter, unescaped
from tuner.deploy.shell.bash.unknown import shown
from tuner.deploy.shell.bash.variables import from_outside
from tuner.deploy.shell.lexer import Parameter, Part, PartKind, Unclosed
from tuner.deploy.shell.pasted import PastedLexer

_QUOTED = (PartKind.SINGLE_QUOTED, PartKind.ANSI_QUOTED, PartKind.DOUBLE_QUOTED)
_FLAG_OR_NUMBER = re.compile(r"--?[\w.-]+(=[\d.]+)?|[\d.]+")
_LONGEST_WORD = 100_000


class Word(NamedTuple):
    text: str
    end: int
    is_quoted: bool = False
    problem: str = ""
    start: int = 0

    @property
    def is_flag(self) -> bool:
        return re.match(r"--?[A-Za-z]", self.text) is not None

    @property
    def is_prose(self) -> bool:
        return not self.is_quoted and not self.text[:1].isascii() and "/" not in self.text


def words_from(
    text: str, start: int, variables: Mapping[str, str], *, expands: bool = True
) -> Iterator[Word]:
    """Up to the end of the command. Without `expands`, a variable is one word whatever it holds."""
    return command_words(PastedLexer(text), start, variables, splits=expands)


def command_words(
    lexer: PastedLexer, start: int, variables: Mapping[str, str], *, splits: bool = True
) -> Iterator[Word]:
    """It is lazy, so that the prose after a command is never taken apart."""
    while not lexer.ends_command(start := lexer.after_gap(start)):
        word = read_word(lexer, start, variables)
        if splits and _is_a_list(lexer.text[start : word.end]):
            yield from (each._replace(start=start, end=word.end) for each in _split(word.text))
        else:
            yield word
        start = max(word.end, start + 1)


def read_word(lexer: PastedLexer, start: int, variables: Mapping[str, str]) -> Word:
    text, end, is_quoted = "", start, False
    try:
        for part in lexer.word_parts(start):
            is_prose = part.kind is PartKind.TEXT and not part.inside[0].isascii()
            if len(text) >= _LONGEST_WORD or (is_prose and _FLAG_OR_NUMBER.fullmatch(text)):
                break  # prose may follow with no space
            text += _value(part, lexer, variables)
            end = part.end
            is_quoted = is_quoted or part.kind in _QUOTED
    except Unclosed:
        return Word(text, end + 1, is_quoted, "a quote is never closed", start)
    return Word(text, end, is_quoted, start=start)


def expand(text: str, variables: Mapping[str, str], *, escapable: str = "") -> str:
    """Puts in the variables. Quotes stay, and so does a backslash but before one of `escapable`."""
    lexer, expanded, at = PastedLexer(text), "", 0
    while at < len(text) and len(expanded) < _LONGEST_WORD:
        part = lexer.part_at(at, in_quotes=True)
        if part.kind is PartKind.ESCAPED and part.inside not in escapable:
            part = lexer.text_part(at, at + 1)
        expanded += _value(part, lexer, variables)
        at = part.end
    return expanded[:_LONGEST_WORD]


def _value(part: Part, lexer: PastedLexer, variables: Mapping[str, str]) -> str:
    match part.kind:
        case PartKind.TEXT | PartKind.SINGLE_QUOTED:
            return part.inside
        case PartKind.ESCAPED:
            return part.inside.strip("\n")
        case PartKind.ANSI_QUOTED:
            return unescaped(part.inside)
        case PartKind.DOUBLE_QUOTED:
            return expand(part.inside, variables, escapable='"$\\`\n')
        case PartKind.PARAMETER if (parameter := Parameter.read(part.inside)) and not parameter.prefix:
            return _value_of_parameter(parameter, variables)
    return lexer.text[part.start : part.end]


def _value_of_parameter(parameter: Parameter, variables: Mapping[str, str]) -> str:
    """A variable that the text does not set takes its default, or stays a reference for the spec."""
    name = parameter.name
    if name in variables:
        return expand_parameter(parameter, variables) if parameter.operator else variables[name]
    if parameter.operator.lstrip(":") in ("-", "="):
        return expand(parameter.word, variables).strip("\"'")
    return "" if name in "@*" else shown(from_outside(name))


def _is_a_list(written: str) -> bool:
    """Whether a word is one variable that may hold several arguments: `$MORE` or `"${MORE[@]}"`."""
    inside = written.strip('"')
    if not inside.startswith("$") or (inside != written and "@" not in inside):
        return False
    first = next(PastedLexer(inside).all_parts())
    return first.kind is PartKind.PARAMETER and first.end == len(inside)


def _split(value: str) -> Iterator[Word]:
    lexer, start = PastedLexer(value.replace("\n", " ").strip()), 0
    while start < len(lexer.text):
        word = read_word(lexer, start, {})
        if word.text:
            yield word
        start = word.end + 1
