"""Cuts a command's text into words, with their quotes and expansions still in them."""

import re

REDIRECT = re.compile(r"\d?(?:<<<|>>|>&|<&|>\||[<>])(?!\()|&>>?")
_GAP = re.compile(r"(?:[ \t\n]|\\\n|#.*)*")
_PLAIN = re.compile(r"[^\s\\'\"`$()<>&|;]+")
_OF_A_TEST = re.compile(r"&&|\|\||[()<>]")
_HEREDOC = re.compile(r"<<-? *['\"\\]?(\w+)")
_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*'|'[^']*'|`(?:[^`\\]|\\.)*`|\\.", re.DOTALL)
_ANYWHERE = ("\\", "`", "${", "$(")
_OPENINGS = {
    '"': _ANYWHERE,
    "}": (*_ANYWHERE, "'", '"'),
    ")": (*_ANYWHERE, "'", '"', "("),
}  # by what encloses them


def split(text: str, *, is_test: bool = False) -> list[str]:
    """Redirect operators are words of their own. Between `[[` and `]]`, so are its operators."""
    words: list[str] = []
    operators, at = _OF_A_TEST if is_test else REDIRECT, 0
    while (gap := _GAP.match(text, at)) and (start := gap.end()) < len(text):
        is_regex = words[-1:] == ["=~"]
        operator = None if is_regex else operators.match(text, start)
        at = operator.end() if operator else _word_end(text, start, "" if is_regex else "<>&|)")
        words.append(text[start:at])
    return words


def _word_end(text: str, start: int, stops: str) -> int:
    at = end_of(text, start + 1 if text.startswith(("<(", ">("), start) else start)
    while at < len(text) and text[at] not in " \t\n" + stops:
        plain = _PLAIN.match(text, at)
        at = plain.end() if plain else end_of(text, at)
    return at


def end_of(text: str, at: int) -> int:
    """The end of the quote, expansion or parenthesis that begins here, or else of this character."""
    if found := _QUOTED.match(text, at):
        return found.end()
    if text.startswith("${", at):
        return _closed(text, at + 2, "}")
    if text.startswith(("$(", "("), at):
        return _closed(text, text.index("(", at) + 1, ")")
    return _closed(text, at + 1, '"') if text[at] == '"' else at + 1


def _closed(text: str, at: int, closing: str) -> int:
    while at < len(text) and text[at] != closing:
        is_code = closing == ")"
        if is_code and text[at] == "#" and text[at - 1] in " \t\n(":
            at = text.find("\n", at) % (len(text) + 1)
        elif is_code and (heredoc := _HEREDOC.match(text, at)):
            last_line = re.compile(rf"\n\t*{heredoc[1]}\b").search(text, at)
            at = last_line.end() if last_line else heredoc.end()
        elif text.startswith(_OPENINGS[closing], at):
            at = end_of(text, at)
        else:
            at += 1
    return min(at + 1, len(text))
