"""trials.csv."""

import csv
import io
import json
from typing import Any

from tuner.analysis.result import Result
from tuner.core.metrics import METRICS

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
)


def trials_csv(result: Result) -> str:
    """One row per operating point, or per launch where it has none."""
    on_front = {(point.trial, point.amount) for point in result.front}
    rows: list[dict[str, Any]] = []
    for trial in sorted([*result.trials, *result.confirmations], key=lambda each: each.number):
        common = trial.model_dump() | {
            "trial": trial.number,
            "quality": trial.quality[0].value if trial.quality else None,
            "failure_kind": trial.failure.kind if trial.failure else None,
            "failure_cause": trial.failure.cause if trial.failure else None,
            **{f"flags.{name}": value for name, value in trial.flags.items()},
            **{f"env.{name}": value for name, value in trial.env.items()},
        }
        rows += [
            common
            | point.model_dump()
            | point.metrics
            | {"on_front": (trial.number, point.amount) in on_front, "caveats": " ".join(point.caveats)}
            for point in trial.points
        ] or [common]
    settings = sorted({name for row in rows for name in row if name.startswith(("flags.", "env."))})
    columns = [*_FIRST_COLUMNS, *settings, *METRICS, *_LAST_COLUMNS]
    cells, text = ([_cell(row.get(name)) for name in columns] for row in rows), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *cells])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value)
    # A spreadsheet would run it as a formula.
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )
