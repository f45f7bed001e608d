"""Answers such as 1234,5 and 2.000, as much of the world writes 1234.5 and 2000."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.workload.files.fields import Malformed

WITH_A_COMMA = re.compile(r"-?(?:[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+|\d+)(?:,\d+)?")
_WITH_A_POINT = re.compile(r"-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?")
# As a fraction, nobody would write its last zero.
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d\d0")
_SIGNS = "$€% "


def has_decimal_commas(answers: Mapping[int, Any], *, is_spreadsheet: bool) -> bool:
    """By the answers that can be read only one way, or else by the semicolons of such a spreadsheet."""
    texts = {line: each.strip(_SIGNS) for line, each in answers.items() if isinstance(each, str)}
    commas = [
        n for n, text in texts.items() if WITH_A_COMMA.fullmatch(text) and not _WITH_A_POINT.fullmatch(text)
    ]
    points = [
        n for n, text in texts.items() if _WITH_A_POINT.fullmatch(text) and not WITH_A_COMMA.fullmatch(text)
    ]
    if commas and points:
        return False  # then "1,2" is a list
    if commas or points:
        return bool(commas)
    unclear = next((n for n, text in texts.items() if _LIKE_THOUSANDS.fullmatch(text)), None)
    if unclear and not is_spreadsheet:
        text = texts[unclear]
        either = f"{text.replace('.', '')} or {float(text):g}"
        raise Malformed(unclear, f"its answer {text} may mean {either}. Write it as one of these.")
    return is_spreadsheet


def with_a_decimal_point(answer: Any) -> Any:
    if not (isinstance(answer, str) and WITH_A_COMMA.fullmatch(number := answer.strip(_SIGNS))):
        return answer
    return re.sub(r"[^\d,-]", "", number).replace(",", ".")
