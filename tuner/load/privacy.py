"""Keeps the user's text out of the errors that a result quotes. Servers echo what they refuse."""

import json
import re
from typing import Any

_NOT_ASCII = re.compile(r"(?:\\+u[0-9a-fA-F]{0,4}|\\+x[0-9a-fA-F]{0,2}|[^\0-\x7f])+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_WORD = re.compile(r"[^\W_]+")
_LONGEST = 2000
_HIDDEN = "\0"
# Among thousands of prompts, any two words of an error are somewhere side by side.
_WORDS_OF_ONE_REQUEST = 2
_WORDS_OF_ANY = 4


def without_text(error: str, body: dict[str, Any]) -> str:
    """For a server's answer to that request."""
    private = [
        value for name, value in body.items() if name != "model" and not isinstance(value, int | float)
    ]
    return _masked(error, json.dumps(private), _WORDS_OF_ONE_REQUEST)


def without_texts(line: str, texts: list[str]) -> str:
    """For a line of the engine's log, which may quote any of them."""
    return _masked(line, json.dumps(texts), _WORDS_OF_ANY) if texts else line


def _masked(error: str, private: str, run: int) -> str:
    """Hides each run of so many words that the private JSON has, its one-word strings, and all but ASCII."""
    private, error = _plain(private), _plain(error[:_LONGEST])
    private_words = f" {' '.join(_WORD.findall(private))} "
    words = _WORD.findall(error)
    is_hidden = [not word.isascii() or f'"{word}"' in private for word in words]
    for start in range(len(words) - run + 1):
        if f" {' '.join(words[start : start + run])}" in private_words:
            is_hidden[start : start + run] = [True] * run
    in_order = iter(is_hidden)
    masked = _WORD.sub(lambda word: _HIDDEN if next(in_order) else word[0], error)
    return re.sub(rf"{_HIDDEN}(?:[\W_]*{_HIDDEN})*", "[...]", masked)


def _plain(text: str) -> str:
    """The same however often it was escaped. Whatever is not ASCII becomes one word."""
    return _ESCAPED_SPACE.sub(" ", _NOT_ASCII.sub(" \xff ", text))
