"""Turns the bytes of a user's file into text."""

import io
import math
import re
from typing import Any

from charset_normalizer import from_bytes

from tuner.core.errors import BadDocument, Mistake

ACCEPTED = "UTF-8, UTF-16 or GB18030"
# In order of precedence. The library's own ranking takes short or coloured UTF-8 for one of the others.
_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be", "utf_8", "gb18030"]
_SAMPLE_BYTES = 1 << 20
# In each of these encodings, a character ends at such a byte when it is the last of four.
_WHOLE_CHARACTERS = re.compile(rb"(?:.{4})*.{3}[\0-/]|", re.DOTALL)


def decoded(raw: bytes, origin: str) -> str:
    try:
        return raw.decode(_encoding(raw)).removeprefix("\ufeff").rstrip("\x1a\0")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise BadDocument(Mistake(origin, line, f"is not {ACCEPTED} text. Save it as UTF-8.")) from None


def text_stream(file: Any, errors: str, newline: str | None = None) -> io.TextIOWrapper:
    """Reads a binary file or pipe of any size, in the encoding of its first megabyte."""
    buffered = io.BufferedReader(file, _SAMPLE_BYTES)
    if len(start := buffered.peek()) == _SAMPLE_BYTES:
        start = _WHOLE_CHARACTERS.match(start)[0]  # type: ignore[index]
    return io.TextIOWrapper(buffered, _encoding(start), errors, newline)


def _encoding(raw: bytes) -> str:
    """Damaged text counts as UTF-8, so that its reader can name or pass over the bad bytes."""
    readings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    possible = {name for reading in readings for name in reading.could_be_from_charset}
    found = next((name for name in _ENCODINGS if name in possible and _makes_sense(raw, name)), "utf_8")
    return "utf_8_sig" if found == "utf_8" else found


def _makes_sense(raw: bytes, encoding: str) -> bool:
    """Nearly any bytes decode as UTF-16, and Latin-1 often does as GB18030: both as rare Chinese."""
    text = raw.decode(encoding)
    if encoding == "gb18030":
        wide = re.findall(r"[^\0-\x7f]", text)
        rare = [c for c in wide if not c.encode("gb2312", "ignore") and len(c.encode("gb18030")) == 2]
        return len(rare) < len(wide) / 2
    return re.search("[ -~]{3}", text) is not None
