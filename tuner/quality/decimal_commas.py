"""Answers such as 1234,5 and 2.000, as much of the world writes 1234.5 and 2000."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.workload.files.fields import Malformed

WITH_A_COMMA = re.compile(r"-?(?:[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?")
_WITH_A_POINT = re.compile(r"-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?")
# As a fraction, nobody would write its last zero.
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d\d0")
_LIKE_A_LIST = re.compile(r"-?\d{1,2},\d{1,2}")  # such as two roots
_SIGNS = "$€% "


def has_decimal_commas(answers: Mapping[int, Any], *, is_spreadsheet: bool) -> bool:
    """By the answers that can be read only one way, or else by the semicolons of such a spreadsheet."""
    texts = {line: each.strip(_SIGNS) for line, each in answers.items() if isinstance(each, str)}
    commas = [n for n, text in texts.items() if needs_a_decimal_comma(text)]
    points = [
        n for n, text in texts.items() if _WITH_A_POINT.fullmatch(text) and not WITH_A_COMMA.fullmatch(text)
    ]
    sure = [n for n in commas if not may_be_a_list(texts[n])]
    if sure and points:
        other = f"line {points[0]} has a decimal point in {texts[points[0]]}"
        raise Malformed(
            sure[0], f"its answer {texts[sure[0]]} has a decimal comma, and {other}. Use one kind."
        )
    if points:
        return False
    either_way = (n for n, text in texts.items() if n not in commas and re.search(r"\d[.,]\d", text))
    doubtful = next((n for n in either_way if WITH_A_COMMA.fullmatch(texts[n])), None)
    if commas and doubtful and not (sure or is_spreadsheet or _LIKE_THOUSANDS.fullmatch(texts[doubtful])):
        other = f"whether {texts[commas[0]]} on line {commas[0]} is one number or two"
        problem = f"what its answer {texts[doubtful]} means depends on {other}"
        raise Malformed(doubtful, f"{problem}. Write a number with a point, and a list with spaces.")
    if commas:
        return True
    unclear = next((n for n, text in texts.items() if _LIKE_THOUSANDS.fullmatch(text)), None)
    if unclear and not is_spreadsheet:
        text = texts[unclear]
        either = f"{text.replace('.', '')} or {float(text):g}"
        raise Malformed(unclear, f"its answer {text} may mean {either}. Write it as one of these.")
    return is_spreadsheet


def needs_a_decimal_comma(text: str) -> bool:
    """To be read as a number."""
    return bool(WITH_A_COMMA.fullmatch(text) and not _WITH_A_POINT.fullmatch(text))


def may_be_a_list(answer: Any) -> bool:
    return isinstance(answer, str) and _LIKE_A_LIST.fullmatch(answer.strip()) is not None


def with_a_decimal_point(answer: Any) -> Any:
    if not (isinstance(answer, str) and WITH_A_COMMA.fullmatch(number := answer.strip(_SIGNS))):
        return answer
    return re.sub(r"[^\d,-]", "", number).replace(",", ".")
