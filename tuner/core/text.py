"""Turns the bytes of a user's file into text."""

import codecs

from tuner.core.errors import BadInput

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def text_encoding(start: bytes) -> str:
    """From a file's first bytes."""
    if 0 in start[:2] and not start.startswith(codecs.BOM_UTF32_BE):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return next((name for bom, name in _BOMS if start.startswith(bom)), "utf-8-sig")


def decoded(raw: bytes, origin: str) -> str:
    try:
        return raw.decode(text_encoding(raw)).rstrip("\x1a\0")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise BadInput(f"{origin}, line {line}: is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
