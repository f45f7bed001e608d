"""`tuner capture`: production's traffic as a trace that holds no text."""

import gzip
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import orjson

from tuner.core.errors import BadInput, NoTraffic, disk_errors
from tuner.core.files import Folder, replacing
from tuner.core.units import seconds
from tuner.production.made_up_trace import Row
from tuner.production.observed import Traffic
from tuner.production.source import Source

_WEEK_S = 7 * 86400.0
_OF_A_CAPTURE = re.compile(
    rb'\{"timestamp_s":[\d.e+-]+,"input_length":\d+,"output_length":\d+(,"\w+":([\d.e+-]+|\[[\d,]*\]))*\}\n'
)
_LONGEST_ROW = 1 << 20
_OF_METRICS = (
    "Metrics don't show how prompt and answer lengths go together, or bursts within a minute or a scrape. "
    "The trace pairs lengths at random, has random arrivals, and spreads its hits over many prefixes."
)
_NO_TEXT = "Made-up text can't show what speculation would gain."


def capture(
    source: Folder,
    output: Folder,
    *,
    window: float | str | None = None,
    model: str | None = None,
    labels: Mapping[str, str] | None = None,
    token: str | None = None,
    replicas: int | None = None,
    time_unit: str | None = None,
    prompt_field: str | None = None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> Traffic:
    """Writes one replica's trace to `output`. `source` is Prometheus, a vLLM's /metrics or a request log."""
    chosen = Source(
        os.fspath(source),
        window_seconds(window),
        _WEEK_S,
        model=model,
        labels=labels or {},
        token=token,
        replicas=replicas,
        time_unit=time_unit,
        prompt_field=prompt_field,
        on_progress=on_progress,
    )
    path = Path(output)
    _check_replaceable(path, chosen)
    observed = chosen.read(lambda rows: _write(rows, path))
    observed.notes += [_NO_TEXT] if chosen.is_log else [_OF_METRICS, _NO_TEXT]
    return observed.figures()


def window_seconds(window: float | str | None) -> float | None:
    try:
        return None if window is None else seconds(window)
    except ValueError as error:
        raise BadInput(f"--window: {error}") from None


def _check_replaceable(path: Path, source: Source) -> None:
    """Before a long read."""
    with disk_errors(path, "", BadInput):
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file. Name one to write, such as traffic.jsonl.")
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return
        if os.path.exists(source.where) and path.samefile(source.where):
            raise BadInput(f"{path} is the log itself. Name another file to write.")
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            first = file.readline(_LONGEST_ROW)
    if first and not _OF_A_CAPTURE.fullmatch(first):
        problem = f"{path} holds something that no capture wrote, and is left as it is."
        raise BadInput(problem, "Name another file, or delete that one first.")


def _write(rows: Iterator[Row], path: Path) -> None:
    if (first := next(rows, None)) is None:
        raise NoTraffic("there is no request to write for one replica.")
    with (
        disk_errors(path, "", BadInput),
        replacing(path.resolve()) as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) if path.suffix == ".gz" else nullcontext(raw) as file,
    ):
        for row in chain([first], rows):
            file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
