"""Blanks out secrets in what an engine or a tool has printed."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from tuner.core.harmless import is_harmless
from tuner.core.secrets import REDACTED, is_secret_name, without_passwords

_CUT_URL_PASSWORD = re.compile(r"(?P<before>://[^/\s:@\[]*:)(?!\d+\W*$)[^/\s@]+$")
# A Pod takes secrets from the cluster, so the tuner knows those only by their look.
_LOOKS_SECRET = re.compile(
    r"""((?:_TOKEN|API_KEY|ACCESS_KEY|SECRET|PASSWORD)['"]?(?:=|: ?)['"]?)[\w+/=.-]{8,}"""
    r"|\bhf_[A-Za-z0-9]{30,}"
)
_SHORTEST_CUT = 300  # no error or log line is cut to less
# Shorter values would blank out half of a log. They count only as whole words, and not in lower case.
_SHORTEST_PART = 8
_SHORTEST_WORD = 4


class Redactor:
    """Blanks out the values of references and variables, but for those that are known to be harmless."""

    def __init__(self, referenced: Mapping[str, str], environ: Mapping[str, str]) -> None:
        private = {name: value for name, value in referenced.items() if not is_harmless(name, value)}
        secrets = {v for name, v in private.items() if is_secret_name(name) or len(v) >= _SHORTEST_PART}
        secrets |= {part for value in private.values() for part in _parts(value)}
        secrets |= {value for name, value in environ.items() if _may_be_secret(name, value)}
        self._spellings = sorted(_spellings(secrets), key=len, reverse=True)
        short = (value for value in private.values() if _SHORTEST_WORD <= len(value) < _SHORTEST_PART)
        words = "|".join(re.escape(value) for value in short if not (value.isalpha() and value.islower()))
        self._words = re.compile(rf"(?<![\w-])({words or '(?!)'})(?![\w-])")

    def __call__(self, text: str) -> str:
        may_be_cut = len(text) >= _SHORTEST_CUT
        for spelling in self._spellings:
            text = text.replace(spelling, REDACTED)
        text = _LOOKS_SECRET.sub(rf"\1{REDACTED}", self._words.sub(REDACTED, text))
        if may_be_cut:  # a cause that was cut short can end in the first part of a secret
            parts = (s[:length] for s in self._spellings for length in range(2, len(s)))
            if part := max(filter(text.endswith, parts), key=len, default=""):
                text = text.removesuffix(part) + REDACTED
            text = _CUT_URL_PASSWORD.sub(rf"\g<before>{REDACTED}", text)
        return without_passwords(text) if "://" in text else text


def _may_be_secret(name: str, value: str) -> bool:
    """Of a whole environment, whose paths are all over any log."""
    is_a_path = value.startswith("/") and not is_secret_name(name)
    return len(value) >= _SHORTEST_PART and not (is_a_path or is_harmless(name, value))


def _parts(value: str) -> Iterator[str]:
    """An engine may print only the password of a URL, or one key of a list."""
    for part in re.split(r"[\s,;=&?#/:@]+", value):
        if len(part) >= _SHORTEST_PART:
            yield from (part, unquote(part))


def _spellings(secrets: Iterable[str]) -> set[str]:
    # Engines log their arguments through repr() and JSON, and a log is redacted line by line.
    forms = ((s, repr(s)[1:-1], json.dumps(s)[1:-1], *s.splitlines()) for s in secrets)
    return {form for spellings in forms for form in spellings if form.strip()}
