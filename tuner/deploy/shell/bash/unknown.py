"""Values that only a real run would know, such as a variable from outside or a command's output.

One travels inside ordinary text as a run of private-use characters. Those spell how to show it and what to
assume of it, so it survives quoting, splitting and `eval`.
"""

import re

from tuner.core.secrets import REFERENCE

_FIRST = 0x100000
_END = chr(_FIRST + 256)
_UNKNOWN = re.compile(f"([{chr(_FIRST)}-{chr(_FIRST + 255)}]*){_END}")
_RESERVED = re.compile(f"[{chr(_FIRST)}-{_END}]")
_AS_SHOWN = re.compile(rf"{REFERENCE.pattern}|\$\([^()\s]+ \u2026\)")


class Unknowable(Exception):
    """The result depends on an unknown value, or on a part of bash that is not followed here."""


def unknown(shown: str, assumed: str = "") -> str:
    return "".join(chr(_FIRST + byte) for byte in f"{shown}\0{assumed}".encode()) + _END


def output_of(program: str, assumed: str = "1") -> str:
    """Its arguments are not shown, since they may hold a secret."""
    return unknown(f"$({shown(program)} \u2026)", assumed)


def is_unknown(text: str) -> bool:
    return _END in text


def known_part(text: str) -> str:
    return _UNKNOWN.sub("", text)


def shown(text: str) -> str:
    return _UNKNOWN.sub(lambda found: _parts(found[1])[0], text)


def assumed(text: str) -> str:
    return _UNKNOWN.sub(lambda found: _parts(found[1])[1], text)


def from_shown(text: str) -> str:
    """A value from outside the script, in which a `${NAME}` is still to be resolved, and taken as set."""
    return _AS_SHOWN.sub(lambda found: unknown(found[0], "1"), without_reserved(text))


def without_reserved(text: str) -> str:
    return _RESERVED.sub("\ufffd", text)


def _parts(spelt: str) -> tuple[str, str]:
    text, _, value = bytes(ord(each) - _FIRST for each in spelt).decode(errors="replace").partition("\0")
    return text, value
