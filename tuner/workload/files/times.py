"""Arrival times, as dates or as numbers in some unit."""

import contextlib
import warnings
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from tuner.core import units
from tuner.workload.files.fields import Malformed

_as_datetime = TypeAdapter(datetime).validator.validate_python
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=timezone.utc)
UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# Seconds since 1970 lie between these, from 2001 to 2286.
_EARLIEST = 1e9
_LATEST = 1e10
_LARGEST = 1e20
# A spreadsheet counts days since 1900. These are from 2020 to 2064.
_EARLIEST_DAY = 43_831
_LATEST_DAY = 60_000
_MOST_DAYS = 100


def time_in(value: Any, line: int) -> float:
    """A date in seconds, and a number as it is."""
    if type(value) in (int, float) and abs(value) < _LARGEST:
        return float(value)
    if isinstance(value, str) and ":" not in value and (number := units.number_in(value)) is not None:
        return number
    try:
        # Python's logging puts a comma before the milliseconds.
        moment = _as_datetime(
            value.strip().replace(",", ".").replace(" UTC", "Z") if isinstance(value, str) else value
        )
    except ValidationError:
        expected = "a number, or a date and time such as 2026-01-31 18:17:03.25"
        raise Malformed(line, f"timestamp: expected {expected}, but found {units.describe(value)}.") from None
    return float((moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)).total_seconds())


def times_in(values: Sequence[Any]) -> NDArray[Any] | None:
    """As `time_in`, but quick. None unless all are plain numbers, or dates in UTC or no time zone."""
    with warnings.catch_warnings(), contextlib.suppress(TypeError, ValueError, OverflowError, Warning):
        warnings.simplefilter("error")  # numpy only warns of a time zone
        if isinstance(values[0], str) and all(":" in value for value in values):
            in_utc = [value.removesuffix("Z") for value in values]
            return np.array(in_utc, dtype="datetime64[us]").astype(np.int64) / 1e6
        found = np.array(values, dtype=float)
        return found if found.ndim == 1 and (abs(found) < _LARGEST).all() else None
    return None


def is_beyond_any_trace(time: float) -> bool:
    """Too large to count from a trace's start, in seconds or milliseconds."""
    return time >= _LATEST


def may_be_days(first: float, last: float) -> bool:
    return first >= _EARLIEST_DAY and last <= min(_LATEST_DAY, first + _MOST_DAYS)


def unit_since_1970(time: float) -> str | None:
    return next((name for name, seconds in UNITS.items() if _EARLIEST <= time * seconds < _LATEST), None)
