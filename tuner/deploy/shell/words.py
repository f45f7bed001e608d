"""Splits a pasted command into words, as a shell would have before it was pasted."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# A continuation may have lost its line break or its backslash, or gained blank lines and comments.
_GAP = re.compile(
    r"(?:[^\S\n]|[\\^`][^\S\n]*(?:#[^\n]*)?\n(?:[^\S\n]*(?:#[^\n]*)?\n)*(?:> (?= *-))?|\\(?=\s|--|$)"
    r"|`#[^`\n]*`|(?:#[^\n]*)?\n(?:[^\S\n]*#[^\n]*\n)*(?=[^\S\n]*--[A-Za-z]))*"
)
_PUNCTUATION = "\u3002\uff0c\uff1b\uff1a\uff08\uff09\u3001\uff01\uff1f"  # of Chinese prose
_END_OF_COMMAND = re.compile(rf"[\n;&|#`){_PUNCTUATION}]|\d?>|<[<\s/]|$")
_END_OF_WORD = re.compile(rf"[\s;&|>`){_PUNCTUATION}]|\\(?=\s*$|\s*\n|\s+-|\s\s|--)|$")
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]{1,200}\]|<[^<>\s/][^<>\n]{0,200}>")
_EXPANSION = re.compile(
    r"\$(?:\{(?P<name>\w+|@)(?:\[[@*]\])?(?P<operator>:?[-=?])?(?P<default>(?:[^{}]|\{[^{}]*\})*)\}"
    r"|(?P<bare>[A-Za-z_]\w*|[@*\d])|\((?:[^()]|\([^()]*\))*\))"
)
_CLOSING = {"'": "'", '"': '"', "\u2018": "\u2019", "\u201c": "\u201d", "\u201d": "\u201d"}
_DASH = re.compile("[\u2013\u2014]-?(?=[A-Za-z])")  # what a word processor makes of two hyphens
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
    """Up to the end of the command. It is lazy, so that the prose after one is never taken apart."""
    while True:
        gap = _GAP.match(text, start)
        start = gap.end() if gap else start
        if _END_OF_COMMAND.match(text, start):
            return
        word = read_word(text, start, variables)._replace(start=start)
        whole = _EXPANSION.fullmatch(text[start : word.end].strip('"'))
        if expands and whole and whole[0][1] != "(" and (not word.is_quoted or "@" in whole[0]):
            yield from (part._replace(end=word.end) for part in _split(word.text))
        else:
            yield word
        start = max(word.end, start + 1)


def _split(value: str) -> Iterator[Word]:
    """A variable that holds several arguments."""
    start, value = 0, value.replace("\n", " ").strip()
    while start < len(value):
        word = read_word(value, start, {})
        if word.text:
            yield word
        start = word.end + 1


def read_word(text: str, start: int, variables: Mapping[str, str]) -> Word:
    word, at, is_quoted = "", start, False
    if dash := _DASH.match(text, at):
        word, at = "--", dash.end()
    while not _END_OF_WORD.match(text, at) and len(word) < _LONGEST_WORD:
        character = text[at]
        if character in _CLOSING:
            inside, end = _quoted(text, at, variables)
            if inside is None:
                return Word(word, end, is_quoted, problem="a quote is never closed")
            word, at, is_quoted = word + inside, end, True
        elif found := _EXPANSION.match(text, at):
            word, at = word + _expanded(found, variables), found.end()
        elif found := _PLACEHOLDER.match(text, at):
            word, at = word + found[0], found.end()
        elif character == "{" and (end := _closing_brace(text, at)):
            word, at = word + text[at:end], end
        elif not character.isascii() and re.fullmatch(r"--?[\w.-]+(=[\d.]+)?|[\d.]+", word):
            break  # prose that follows with no space
        else:
            is_escape = character == "\\" and not text[at + 1].isalnum()
            word, at = word + text[at + is_escape], at + 1 + is_escape
    return Word(word, at, is_quoted)


def expand(text: str, variables: Mapping[str, str]) -> str:
    return _EXPANSION.sub(lambda found: _expanded(found, variables), text)[:_LONGEST_WORD]


def _quoted(text: str, start: int, variables: Mapping[str, str]) -> tuple[str | None, int]:
    opening, closing = text[start], _CLOSING[text[start]]
    body = r"(?:[^\"\\]|\\.)*" if opening == '"' else f"[^{closing}]*"
    if not (found := re.compile(f"({body}){closing}", re.DOTALL).match(text, start + 1)):
        return None, start + 1
    if opening != '"':
        return found[1].replace("\u201c", '"').replace("\u201d", '"'), found.end()
    pieces = re.split(r'\\(["$\\`\n])', found[1])
    unescaped = (piece.strip("\n") if i % 2 else expand(piece, variables) for i, piece in enumerate(pieces))
    return "".join(unescaped), found.end()


def _closing_brace(text: str, start: int) -> int:
    """JSON that has lost the quotes around it is still one word."""
    depth = 0
    for at in range(start, min(len(text), start + 2000)):
        depth += {"{": 1, "}": -1}.get(text[at], 0)
        if depth == 0 or text[at] == "\n":
            return at + 1 if depth == 0 else 0
    return 0


def _expanded(found: re.Match[str], variables: Mapping[str, str]) -> str:
    """A variable that the text does not set stays a reference, which a spec resolves at launch."""
    name = found["name"] or found["bare"]
    if name is None:
        return found[0]
    if name in variables:
        return variables[name]
    if found["operator"] and not found["operator"].endswith("?"):
        return expand(found["default"], variables).strip("\"'")
    return "" if name in "@*" else f"${{{'ARGUMENT_' * name.isdigit()}{name}}}"
