"""The values under a spec's `workload`, as people type them."""

import contextlib
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tuner.core import units
from tuner.core.errors import suggestion
from tuner.core.point import MAX_CONCURRENCY
from tuner.core.traffic import SAMPLING
from tuner.spec.settings import read_mapping

LONGEST_REQUEST = 16 * 2**20
_MOST_TURNS, _WIDEST_IMAGE = 1000, 8192
_SPAN = re.compile(r"(\w[\w.,]*?)\s*(?:-|\.\.|\u2013|to)\s*(\w[\w.,]*)")


def _length(raw: Any) -> int | tuple[int, int]:
    if isinstance(raw, dict) and raw.keys() == {"low", "high"}:
        raw = [raw["low"], raw["high"]]
    elif isinstance(raw, str) and (ends := _SPAN.fullmatch(raw)):
        raw = list(ends.groups())
    if isinstance(raw, dict) or (isinstance(raw, list | tuple) and len(raw) != 2):
        raise ValueError("expected a number of tokens, or a range such as 200-800.")
    low, high = map(units.count, raw if isinstance(raw, list | tuple) else [raw, raw])
    if low > high:
        raise ValueError(f"the range is empty: {low} is above {high}. Swap them.")
    if high > LONGEST_REQUEST:
        raise ValueError(f"{high:,} tokens is more than any model holds.")
    return low if low == high else (low, high)


def _levels(raw: Any, read: Callable[[Any], float], highest: float) -> list[float]:
    """Empty if `raw` is not a list of loads."""
    typed = re.split(r"\s*,\s*|\s+", raw.strip()) if isinstance(raw, str) else raw
    try:
        levels = sorted({read(item) for item in (typed if isinstance(typed, list | tuple) else [typed])})
    except ValueError:
        return []
    return levels if levels and levels[0] > 0 and levels[-1] <= highest else []


def _users(raw: Any) -> list[float] | str:
    if isinstance(raw, str) and raw.lower() == "auto":
        return "auto"
    if levels := _levels(raw, units.count, MAX_CONCURRENCY):
        return levels
    raise ValueError(f"expected auto, or numbers of users from 1 to {MAX_CONCURRENCY}, as in [1, 8, 32].")


def _rates(raw: Any) -> list[float] | str:
    if isinstance(raw, str) and raw.lower() == "auto":
        return "auto"
    if levels := _levels(raw, units.number, 10_000):
        return levels
    raise ValueError("expected auto, or requests per second, as in 0.5 or [2, 4].")


def _speeds(raw: Any) -> list[float] | str:
    if isinstance(raw, str) and raw.lower() == "auto":
        return "auto"
    if levels := _levels(raw, lambda item: units.number(str(item).lower().removesuffix("x")), 100_000):
        return levels
    raise ValueError("expected auto, or how many times as fast as it was recorded, as in 2 or [1, 2, 4].")


def _turns(raw: Any) -> int | tuple[int, int]:
    with contextlib.suppress(ValueError):
        turns = _length(raw)
        if (turns[1] if isinstance(turns, tuple) else turns) <= _MOST_TURNS:
            return turns
    raise ValueError(f"expected a number of turns up to {_MOST_TURNS}, or a range such as 2-8.")


def _pause(raw: Any) -> float:
    return 0.0 if re.fullmatch(r"0+(\.0*)? ?m?s?", str(raw).strip()) else units.seconds(raw)


def _sampling(raw: Any) -> dict[str, Any]:
    def read(typed: str, value: Any) -> tuple[str, Any]:
        if (name := typed.replace("-", "_")) not in SAMPLING:
            raise ValueError(f"is not a sampling setting. {suggestion(name, SAMPLING)}")
        return name, units.number(value)

    return read_mapping(raw, read)


def _pixels(raw: Any) -> tuple[int, int]:
    sides = raw if isinstance(raw, list | tuple) else re.split(r"\s*[x*\u00d7]\s*", str(raw).lower())
    with contextlib.suppress(ValueError):
        width, height = map(units.count, sides * 2 if len(sides) == 1 else sides)
        if max(width, height) <= _WIDEST_IMAGE:
            return width, height
    raise ValueError(f"expected a width and a height of up to {_WIDEST_IMAGE} pixels, as in 1024x768.")


def _names(raw: Any) -> list[str]:
    return sorted({str(name).strip() for name in (raw if isinstance(raw, list) else str(raw).split(","))})


def _prefix(raw: Any) -> int | None:
    return units.count(raw) if units.number(raw) else None


Length = Annotated[int | tuple[int, int], BeforeValidator(_length)]
Turns = Annotated[int | tuple[int, int], BeforeValidator(_turns)]
Prefix = Annotated[int | None, BeforeValidator(_prefix)]
Users = Annotated[list[int] | Literal["auto"], BeforeValidator(_users)]
Rates = Annotated[list[float] | Literal["auto"], BeforeValidator(_rates)]
Speeds = Annotated[list[float] | Literal["auto"], BeforeValidator(_speeds)]
Pause = Annotated[float, BeforeValidator(_pause)]
Sampling = Annotated[dict[str, Any], BeforeValidator(_sampling)]
Pixels = Annotated[tuple[int, int], BeforeValidator(_pixels)]
FieldNames = Annotated[list[str], BeforeValidator(_names)]
