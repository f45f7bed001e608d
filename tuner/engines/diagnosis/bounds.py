"""The limits and sizes that an error states."""

import math
import re

from tuner.engines.registry import ENGINES

_FREE = re.compile(r"\(([\d.]+)/([\d.]+) GiB\) on startup")
_WARM_UP = re.compile(r"warming up \w+ (?:\S+ )?with (\d+) dummy requests")
_LEAST_BATCH = re.compile(
    r"block_size \((\d+)\) must be <= max_num_batched_tokens"
    r"|max_num_batched_tokens \(\d+\) (?:is smaller than max_model_len|must be .{0,30}max_num_seqs) \((\d+)\)"
    r"|max_tokens_per_mm_item \((\d+)\) is larger than max_num_batched_tokens"
)
_SIZE = r"(\d+(?:\.\d+)?) ?([KMG])i?B"
_SIZES = {
    "kv_needed_gib": rf"\({_SIZE} KV cache is needed",
    "kv_available_gib": rf"available KV cache memory \({_SIZE}",
    "requested_gib": rf"(?:Tried to allocate|attempted to allocate|: allocating|memory for kv \() ?{_SIZE}",
    "free_gib": rf"{_SIZE} (?:is )?free",
    "total_gib": rf"total capacity of {_SIZE}|{_SIZE} total capacity",
}


def bounds_in(text: str) -> dict[str, dict[str, float]]:
    """The `min` or `max` of a flag, with all else as it was."""
    bounds: dict[str, dict[str, float]] = {}
    for flag in (flag for engine in ENGINES.values() for flag in engine.flags):
        if flag.max_in_error and (found := re.search(flag.max_in_error, text, re.IGNORECASE)):
            bounds[flag.name] = {"max": int(found[1])}
    if (found := _FREE.search(text)) and (total := _number(found[2])):
        bounds["gpu-memory-utilization"] = {"max": math.floor(100 * _number(found[1]) / total) / 100}
    if found := _WARM_UP.search(text):
        bounds["max-num-seqs"] = {"max": int(found[1]) - 1}
    if found := _LEAST_BATCH.search(text):
        bounds["max-num-batched-tokens"] = {"min": int(found[1] or found[2] or found[3])}
    for name, limit in re.findall(r"(?:lower|reduce) (\w+) to at most (\d+)", text, re.IGNORECASE):
        bounds[name.replace("_", "-")] = {"max": int(limit)}
    return bounds


def sizes_in(text: str) -> dict[str, float]:
    sizes = {}
    for name, pattern in _SIZES.items():
        if found := re.search(pattern, text):
            amount, unit = filter(None, found.groups())
            sizes[name] = round(float(amount) / 1024 ** "GMK".index(unit), 4)
    if found := _FREE.search(text):
        sizes |= {"free_gib": _number(found[1]), "total_gib": _number(found[2])}
    return sizes


def _number(text: str) -> float:
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else 0.0
