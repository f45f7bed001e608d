"""Bash's patterns, and the expansions that cut or change a value by one."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from tuner.deploy.shell.bash.unknown import Unknowable

_CLASSES = {
    "space": " \t\n\r",
    "blank": " \t",
    "digit": "0-9",
    "alpha": "A-Za-z",
    "alnum": "A-Za-z0-9",
    "upper": "A-Z",
    "lower": "a-z",
}
# A text from a stranger must not hold up the service, so the work of a match is bounded.
_LONGEST_SUBJECT = 300
_MOST_BACKTRACKING = 1e8


def _with_classes(pattern: str) -> str:
    return re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)


def matches(text: str, pattern: str) -> bool:
    if re.search(r"[?*+@!]\(", pattern):  # extglob
        raise Unknowable
    return fnmatchcase(text, _with_classes(pattern).replace("[^", "[!"))


def searched(text: str, regex: str) -> re.Match[str] | None:
    repeats = len(re.findall(r"[*+{]", regex))
    if (
        re.search(r"\)[*+{]", regex)
        or len(regex) > 100
        or repeats > 9
        or len(text) ** repeats > _MOST_BACKTRACKING
    ):
        raise Unknowable
    try:
        return re.search(_with_classes(regex), text)
    except re.error:
        raise Unknowable from None


def trimmed(text: str, operator: str, pattern: str) -> str:
    """`#`, `##`, `%` and `%%`."""
    if len(text) > 10 * _LONGEST_SUBJECT:
        raise Unknowable
    lengths = range(len(text) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        if operator.startswith("#"):
            gone, kept = text[:length], text[length:]
        else:
            kept, gone = text[: len(text) - length], text[len(text) - length :]
        if matches(gone, pattern):
            return kept
    return text


def replaced(text: str, operator: str, pattern: str, new: str) -> str:
    """`/`, `//`, `/#` and `/%`."""
    if operator in ("/#", "/%"):
        kept = trimmed(text, operator[1] * 2, pattern)
        if kept == text and not matches("", pattern):
            return text
        return new + kept if operator == "/#" else kept + new
    if not re.search(r"[*?\[]", pattern):
        return text.replace(pattern, new, -1 if operator == "//" else 1) if pattern else text
    if len(text) > _LONGEST_SUBJECT:
        raise Unknowable
    for start in range(len(text)):
        if (rest := trimmed(text[start:], "##", pattern)) != text[start:]:
            return text[:start] + new + (replaced(rest, operator, pattern, new) if operator == "//" else rest)
    return text


CASES: dict[str, Callable[[str], str]] = {
    "^^": str.upper,
    ",,": str.lower,
    "^": lambda text: text[:1].upper() + text[1:],
    ",": lambda text: text[:1].lower() + text[1:],
}
