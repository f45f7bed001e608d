"""Numbers and durations as people type them."""

import json
import math
import re
from decimal import Decimal
from typing import Any

_INTEGER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+|\d+(_\d+)+)", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_SUFFIXED = re.compile(r"(\d+(?:\.\d+)?)([kmgtKMGT])", re.ASCII)
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*", re.ASCII)
_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_LONGEST_NUMBER = 40


def number_in(text: str) -> int | float | None:
    """The number that `text` spells, if any. As in vLLM, `8k` is 8,000 and `8K` is 8,192."""
    text = text.strip()
    if len(text) > _LONGEST_NUMBER:
        return None
    if _INTEGER.fullmatch(text) and not text.lstrip("+-").startswith("0,"):
        return int(text.replace(",", ""))
    if _DECIMAL.fullmatch(text):
        return float(text) if math.isfinite(float(text)) else None
    if match := _SUFFIXED.fullmatch(text):
        base = 1000 if match[2].islower() else 1024
        return int(Decimal(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))
    return None


def number(value: Any) -> int | float:
    parsed = number_in(value) if isinstance(value, str) else value
    if isinstance(parsed, bool) or not isinstance(parsed, int | float) or not math.isfinite(parsed):
        raise ValueError(f"expected a number, such as 64, 0.9 or 8k, but found {describe(value)}.")
    return parsed


def count(value: Any) -> int:
    parsed = number(value)
    if parsed != int(parsed) or parsed < 1:
        raise ValueError(f"expected a whole number of 1 or more, but found {describe(value)}.")
    return int(parsed)


def seconds(value: Any) -> float:
    """A duration such as `90m` or `1h30m`. A bare number is seconds."""
    text = str(value).strip().lower()
    parts = _DURATION_PART.findall(text) if len(text) <= _LONGEST_NUMBER else []
    if _DECIMAL.fullmatch(text):
        total = float(text)
    elif parts and not _DURATION_PART.sub("", text) and all(unit in _SECONDS for _, unit in parts):
        total = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    else:
        total = 0
    if not 0 < total < math.inf:
        raise ValueError(f"expected a duration, such as 45s, 90m or 1h30m, but found {describe(value)}.")
    return total


def truth_in(text: str) -> bool | None:
    word = text.strip().lower()
    return True if word in ("true", "yes", "on") else False if word in ("false", "no", "off") else None


def describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f"'{str(value)[:60]}'"


def duration_text(total: float) -> str:
    minutes, secs = divmod(max(0, round(total)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{secs:02}s" if minutes else f"{secs}s"


def plain(value: Any) -> str:
    if value is None:
        return "(default)"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
