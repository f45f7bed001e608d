"""Turns the bytes of a user's file into text."""

import io
from typing import Any

import chardet

from tuner.core.errors import BadDocument, Mistake

UNREADABLE = "has bytes that are not text. Save it as UTF-8."
_SAMPLE_BYTES = 1 << 20


def decoded(raw: bytes, origin: str, encoding: str | None = None) -> str:
    try:
        return raw.decode(encoding or _encoding(raw)).rstrip("\x1a\0")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise BadDocument(Mistake(origin, line, UNREADABLE)) from None


def text_stream(file: Any, errors: str, newline: str | None = None) -> io.TextIOWrapper:
    """Reads a binary file or pipe of any size, in the encoding of its first megabyte."""
    buffered = io.BufferedReader(file, _SAMPLE_BYTES)
    return io.TextIOWrapper(buffered, _encoding(buffered.peek()), errors, newline)


def _encoding(raw: bytes) -> str:
    found = chardet.detect(raw, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=_SAMPLE_BYTES)
    # A file that begins as ASCII may go on as UTF-8.
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])
