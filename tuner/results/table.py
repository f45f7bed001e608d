"""A result as a table, which is `Result.to_dataframe()` and trials.csv."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tuner.core.metrics import METRICS

if TYPE_CHECKING:
    import pandas

    from tuner.results.result import Result, TrialSummary

_FIRST_COLUMNS = ("trial", "purpose", "confirms", "state", "concurrency", "request_rate", "speed", "on_front")
_LAST_COLUMNS = (
    "requests",
    "stretch",
    "caveats",
    "stopped_early",
    "kv_cache_tokens",
    "preemptions",
    "prefix_hit_rate",
    "acceptance_rate",
    "startup_s",
    "quality",
    "failure_kind",
    "failure_cause",
    "reason",
    "most_running",
    "most_waiting",
    "cache_usage",
    "devices",
    "model",
    "device",
    "engine",
    "engine_version",
)
_SETTINGS = ("flags.", "env.")


def table_of(result: "Result") -> "pandas.DataFrame":
    """Whole numbers stay whole where some rows lack them. A setting that a config leaves out is missing."""
    table = _cells(result)
    decimals = dict.fromkeys((name for name in METRICS if name != "context"), "float64")
    return table.convert_dtypes().astype(decimals)


def trials_csv(result: "Result") -> str:
    return _cells(result).map(_as_text).to_csv(index=False, lineterminator="\n")


def _cells(result: "Result") -> "pandas.DataFrame":
    import pandas  # only here, since it takes a third of a second

    rows = [row for launch in result.launches for row in _rows(result, launch)]
    settings = sorted({name for row in rows for name in row if name.startswith(_SETTINGS)})
    columns = [*_FIRST_COLUMNS, *settings, *METRICS, *_LAST_COLUMNS]
    return pandas.DataFrame(
        [[row.get(name) for name in columns] for row in rows], columns=columns, dtype=object
    )


def _rows(result: "Result", launch: "TrialSummary") -> Iterator[dict[str, Any]]:
    common = launch.model_dump(exclude={"points"}) | {
        "trial": launch.number,
        "quality": launch.quality[0].value if launch.quality else None,
        "failure_kind": launch.failure.kind if launch.failure else None,
        "failure_cause": launch.failure.cause if launch.failure else None,
        "model": result.model,
        "device": result.device.name,
        "engine": result.engine.kind,
        "engine_version": result.engine.version,
    }
    for prefix, settings in zip(_SETTINGS, (launch.flags, launch.env), strict=True):
        for name, value in settings.items():
            common[prefix + name] = json.dumps(value) if isinstance(value, dict | list) else value
    if not launch.points:
        yield common
    for point in launch.points:
        is_on_front = any((each.trial, each.amount) == (launch.number, point.amount) for each in result.front)
        yield (
            common
            | point.model_dump()
            | point.metrics
            | {"on_front": is_on_front, "caveats": " ".join(point.caveats)}
        )


def _as_text(cell: Any) -> str:
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"  # a spreadsheet would run it as a formula
    return "" if cell is None else str(cell)
