"""Keeps the user's text out of the errors that a result quotes. Servers echo what they refuse."""

import itertools
import json
import re
from typing import Any

_NOT_ASCII = re.compile(r"(?:\\+u[0-9a-fA-F]{4}|\\+x[0-9a-fA-F]{2}|[^\0-\x7f])+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_WORD = re.compile(r"[^\W_]+")
_LONGEST = 2000
_TEXT_FIELDS = ("messages", "prompt", "input", "query", "documents", "suffix", "user", "tools")
_HIDDEN = "\0"


def without_text(error: str, body: dict[str, Any]) -> str:
    """Hides each word that the request has beside the same neighbour, and each that is not ASCII."""
    own = _plain(json.dumps([body[name] for name in _TEXT_FIELDS if name in body]))
    text, error = f" {' '.join(_WORD.findall(own))} ", _plain(error[:_LONGEST])
    words = _WORD.findall(error)
    pairs = [False, *(f" {one} {other}" in text for one, other in itertools.pairwise(words)), False]
    hidden = (
        before or after or not word.isascii() or f'"{word}"' in own
        for word, (before, after) in zip(words, itertools.pairwise(pairs), strict=False)
    )
    masked = _WORD.sub(lambda word: _HIDDEN if next(hidden) else word[0], error)
    return re.sub(rf"{_HIDDEN}(?:[\W_]*{_HIDDEN})*", "[...]", masked)


def _plain(text: str) -> str:
    """The same however often it was escaped. Whatever is not ASCII becomes one word."""
    return _ESCAPED_SPACE.sub(" ", _NOT_ASCII.sub(" \xff ", text))
