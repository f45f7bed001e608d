"""A record's lengths, ids and answer, however they are written."""

import hashlib
from typing import Any

from tuner.core import units
from tuner.workload.files.fields import Fields, Malformed, structured
from tuner.workload.files.messages import text_of

ANSWER_FIELDS = ("choices", "completion", "response", "answer", "output")
_LONGEST_SHOWN = 10


def number_for(name: Any) -> int:
    """The same in every process, as Python's own hash is not."""
    return int.from_bytes(hashlib.blake2b(str(name).encode(errors="replace"), digest_size=6).digest(), "big")


def blocks_in(hash_ids: Any, line: int) -> tuple[int, ...]:
    if not isinstance(blocks := structured(hash_ids), list | tuple):
        raise Malformed(line, "hash_ids: expected a list of numbers.")
    return tuple(each if type(each) is int else number_for(each) for each in blocks)


def number_in(value: Any) -> int | float | None:
    """A spreadsheet may write 0.7 as 0,7, and 1500.5 as 1,500.5."""
    if not isinstance(value, str):
        return value if type(value) in (int, float) and abs(value) < float("inf") else None
    found = units.number_in(value)
    if found is not None:
        return found
    return units.number_in(value.replace(",", "" if value.rfind(".") > value.rfind(",") else "."))


def has_failed(fields: Fields) -> bool:
    return (number_in(fields.get("status", fields.get("status_code"))) or 0) >= 400


def length_in(value: Any, name: str, line: int) -> float:
    if (found := number_in(value)) is None or not 0 <= found < 2**31 or found % 1:
        # It may be a piece of a prompt, from a row whose cells have shifted.
        shown = "text" if isinstance(value, str) and len(value) > _LONGEST_SHOWN else units.describe(value)
        raise Malformed(line, f"{name}: expected a whole number from 0 up, but found {shown}.")
    return found


def answer_in(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(choice := value[0], dict):
        message = choice.get("message")
        return text_of(message) if isinstance(message, dict) else str(choice.get("text") or "")
    return value if isinstance(value, str) else ""
