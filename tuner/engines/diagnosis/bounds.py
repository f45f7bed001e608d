"""The limits and sizes that an error states."""

import re
from collections.abc import Iterable

from tuner.core.flags import Bound, Flag
from tuner.engines.diagnosis.log_patterns import SIZE

_FLAG = r"[`']?(?:--)?([a-z]+(?:[_-][a-z]+)+)[`']?"
_NUMBER = r"(\d+(?:\.\d+)?)(?!\.?\w| [KMG]i?B)"
_NAMED_LIMITS = (
    ("max", re.compile(rf"\b(?i:lower|reduce|decrease) {_FLAG} to (?:at most |<= ?)?{_NUMBER}")),
    ("min", re.compile(rf"\b(?i:raise|increase) {_FLAG} to (?:at least |more than |>= ?){_NUMBER}")),
)
_SIZES_OF_ALLOCATORS = (
    ("requested_gib", rf"(?:Tried to allocate|attempted to allocate|: allocating) ?{SIZE}"),
    ("free_gib", rf"{SIZE} (?:is )?free"),
    ("total_gib", rf"total capacity of {SIZE}|{SIZE} total capacity"),
)
_PER_GIB = {"G": 1, "M": 1024, "K": 1024**2}


def bounds_in(text: str, flags: Iterable[Flag]) -> dict[str, Bound]:
    """The `min` or `max` of a flag, with all else as it was."""
    bounds = {}
    for flag in flags:
        if flag.bound_in_error and (bound := flag.bound_in_error(text)):
            bounds[flag.name] = bound
    for side, pattern in _NAMED_LIMITS:
        for name, limit in pattern.findall(text):
            bounds[name.replace("_", "-")] = {side: float(limit) if "." in limit else int(limit)}
    return bounds


def sizes_in(text: str, own_patterns: Iterable[tuple[str, str]]) -> dict[str, float]:
    """In GiB. `own_patterns` are an engine's `LogPatterns.sizes`."""
    sizes = {}
    for name, pattern in (*_SIZES_OF_ALLOCATORS, *own_patterns):
        if found := re.search(pattern, text):
            amount, unit = filter(None, found.groups())
            sizes[name] = round(float(amount) / _PER_GIB[unit], 4)
    return sizes
