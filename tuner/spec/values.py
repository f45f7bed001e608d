"""Reads the values of a spec's keys, in each form that people write them in."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationInfo

from tuner.core import units
from tuner.core.errors import suggestion
from tuner.core.flags import CHECKPOINT
from tuner.core.metrics import METRICS
from tuner.spec.engine_rules import flags_in
from tuner.spec.settings import Misplaced, flag_name, read_flags, read_mapping


def _texts(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else [raw]
    if not items or any(isinstance(item, dict | list | None) or not str(item).strip() for item in items):
        raise ValueError(f"expected a name or a list of names, but found {units.describe(raw)}.")
    if any("\0" in str(item) for item in items):
        raise ValueError("holds a NUL character.")
    return [str(item).strip() for item in items]


def _distinct_texts(raw: Any) -> list[str]:
    items = _texts(raw)
    for index, item in enumerate(items):
        if item in items[:index]:
            raise Misplaced((index,), f"'{item}' is listed twice. Remove one.")
    return items


def read_texts(raw: Any) -> list[str]:
    return _texts(raw) if raw != [] else []


def read_names_or_none(raw: Any) -> list[str]:
    return _distinct_texts(raw) if raw != [] else []


def read_command(raw: Any) -> list[str]:
    return _texts(shlex.split(raw) if isinstance(raw, str) else raw)


def read_engine_flags(raw: Any, info: ValidationInfo) -> Any:
    table = flags_in(info)
    return raw if table is None else read_flags(table, raw)


def read_pins(raw: Any, info: ValidationInfo) -> list[str]:
    table = flags_in(info)

    def pinned(name: str) -> str:
        if table is None or name.isupper() or name == CHECKPOINT:
            return name
        return flag_name(table, name).removeprefix("no-")

    return [pinned(name) for name in _texts(raw)] if raw else []


def _metric(typed: str) -> str:
    name = typed.lower().replace("-", "_")
    if name not in METRICS:
        raise ValueError(f"'{typed}' is not a metric. {suggestion(typed, METRICS)}")
    return name


def read_objectives(raw: Any) -> list[str]:
    return _distinct_texts([_metric(name) for name in _texts(raw)])


def read_limits(raw: Any) -> dict[str, float]:
    def read(typed: str, value: Any) -> tuple[str, float]:
        name = _metric(typed)
        text = str(value).strip()
        if name.endswith("_ms") and re.search(r"[a-jl-z]$", text):
            limit = units.seconds(text) * 1000
        elif name == "error_rate" and text.endswith("%"):
            limit = units.number(text[:-1]) / 100
        else:
            limit = units.number(value)
        if name == "error_rate" and not 0 <= limit < 1:
            raise ValueError("is a share of requests, from 0 up to 1. Write 0.01 or 1%.")
        if name != "error_rate" and limit <= 0:
            raise ValueError("must be above 0.")
        return name, limit

    return read_mapping(raw, read)


def _price(raw: Any) -> float:
    if not (price := units.number(raw)) > 0:
        raise ValueError("expected what one device costs an hour, such as 2.5.")
    return price


def read_prices(raw: Any) -> float | dict[str, float]:
    if isinstance(raw, dict):
        return read_mapping(raw, lambda name, value: (name, _price(value)))
    return _price(raw)


def read_publishers(raw: Any) -> list[str] | Literal[False]:
    if (truth := units.truth_in(str(raw))) is not None:
        return ["*"] if truth else False
    names = read_names_or_none(raw)
    if wrong := [name for name in names if not re.fullmatch(r"\w[\w.-]*|\*", name)]:
        raise ValueError(
            f"'{wrong[0]}' is no publisher, such as RedHatAI. A checkpoint belongs under search.model."
        )
    return names


def read_soak(raw: Any) -> float:
    is_off = str(raw).strip() in ("0", "0s", "0.0") or units.truth_in(str(raw)) is False
    return 0.0 if is_off else units.seconds(raw)


def read_count_or_off(raw: Any) -> int:
    is_off = str(raw).strip() == "0" or units.truth_in(str(raw)) is False
    return 0 if is_off else units.count(raw)


Names = Annotated[list[str], BeforeValidator(_distinct_texts)]
