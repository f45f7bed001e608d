"""Whether a reply gives the expected answer. docs/quality.md states the rules."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from tuner.core.quality_sample import Match
from tuner.quality.decimal_commas import needs_a_decimal_comma, with_a_decimal_point

_NUMBER = re.compile(r"(?<![\d.])(?:(?<![A-Za-z0-9])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?")
# Thinking, and the next question that a model without a chat template goes on to make up.
_NOT_THE_ANSWER = re.compile(r"^.*</think>|<think>.*|(?<=\S)\s*\n(Q|Question|User):.*", re.DOTALL)
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(rf"{_NUMBER.pattern}|[<>=/^]|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+[+#]*")
_LETTER = r"(?<![A-Za-z])([A-J])(?![A-Za-z'])"
_ANNOUNCED = re.compile(rf"(?:(?i:answer|option|choice)\W*(?:(?i:is)\W*)?|boxed\W+|答案.{{0,3}}?){_LETTER}")
_ALONE = re.compile(r"[\W_]*([A-Ja-j])(?:[.):\]*]|[ \t]*(?:\n|$))")
# "A" and "I" also begin sentences.
_IN_PASSING = re.compile(rf"(?![AI] [a-z]){_LETTER}")


def kind_of(answer: Any) -> Match:
    """The match that `auto` means for it."""
    if isinstance(answer, dict | list):
        return "json"
    if re.fullmatch(r"\(?[A-J][.)]?", text := str(answer).strip()):
        return "choice"
    return "number" if _NUMBER.fullmatch(_plain_signs(text).strip("$%. ")) else "contains"


def is_right(reply: str, answer: Any, match: Match, *, has_decimal_commas: bool = False) -> bool:
    """`has_decimal_commas` is of the file of questions. A reply to those may have either kind."""
    kind, said = kind_of(answer) if match == "auto" else match, _NOT_THE_ANSWER.sub("", reply).strip()
    readings = [said]
    if kind == "number":
        for last in re.findall(r"-?\d[\d.,]*\d", _plain_signs(said))[-1:]:
            if has_decimal_commas or needs_a_decimal_comma(last):
                readings.append(with_a_decimal_point(last))
    return any(_MATCHES[kind](each, answer) for each in readings)


def _plain_signs(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def _words(text: Any) -> str:
    words = _WORD.findall(_plain_signs(str(text)).casefold())
    return " ".join(words) or str(text).strip()


def _exact(reply: str, answer: Any) -> bool:
    return _words(answer) in (_words(reply), _words(reply.partition("\n")[0]))


def _contains(reply: str, answer: Any) -> bool:
    if (truth := _TRUTHS.get(_words(answer))) is not None:
        return next((_TRUTHS[word] for word in _words(reply).split() if word in _TRUTHS), None) == truth
    return f" {_words(answer)} " in f" {_words(reply)} "


def _numbers(text: Any) -> list[Decimal]:
    return [Decimal(found.replace(",", "")) for found in _NUMBER.findall(_plain_signs(str(text)))]


def _number(reply: str, answer: Any) -> bool:
    """A model without a chat template gives the number, and then goes on to other things."""
    first_line = reply.partition("\n")[0].strip("$%.* ")
    given = _numbers(reply)[-1:] + (_numbers(first_line) if _NUMBER.fullmatch(first_line) else [])
    return any(expected in given for expected in _numbers(answer)[-1:])


def _choice(reply: str, answer: Any) -> bool:
    at_the_start = [found[1]] if (found := _ALONE.match(reply)) else []
    letters = _ANNOUNCED.findall(reply) or at_the_start or _IN_PASSING.findall(reply)
    return bool(letters) and letters[-1].upper() == str(answer).strip("(). ").upper()


def _values_in(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    for start in (found.start() for found in re.finditer(r"[\[{]", text)):
        with contextlib.suppress(ValueError, RecursionError):
            if start >= end:
                value, end = decoder.raw_decode(text, start)
                yield value


def _json(reply: str, answer: Any) -> bool:
    return answer in _values_in(reply)


_MATCHES: dict[Match, Callable[[str, Any], bool]] = {
    "exact": _exact,
    "contains": _contains,
    "number": _number,
    "choice": _choice,
    "json": _json,
}
