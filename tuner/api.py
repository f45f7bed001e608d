"""The Python API. The command line is a thin layer over it."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.analysis.result import Result
from tuner.analysis.retuning import Retuning
from tuner.commands.retune.retune import Request, run_retune
from tuner.commands.retune.specs import engine_overrides
from tuner.commands.run import run_specs
from tuner.commands.status import is_result_file, read_studies, results_named
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import write_atomically
from tuner.core.time_of_day import Until, moment_of
from tuner.exports.files import copy_notice, write_exports
from tuner.exports.report.index import Prices, write_index
from tuner.exports.report.page import report_html
from tuner.spec.loading import SpecSource, load_spec
from tuner.spec.schema import Spec
from tuner.study.progress import Progress

Folder = str | os.PathLike[str]


def run(
    *specs: Spec | SpecSource,
    out: Folder = ".",
    storage: str | None = None,
    ray_address: str | None = None,
    stop: threading.Event | None = None,
    until: Until = None,
) -> list[Result]:
    """Tunes, or resumes, and returns one result per model and kind of device.

    A spec is a path, a shipped spec's name, a mapping or a `Spec`. Setting `stop` ends the run as
    Ctrl-C does on the command line. It ends by `until`, a datetime or a time of day such as "07:00".
    """
    if not specs:
        raise BadInput("there is nothing to tune: give at least one spec.")
    loaded = [spec if isinstance(spec, Spec) else load_spec(spec) for spec in specs]
    return run_specs(
        loaded,
        Path(out),
        storage,
        ray_address,
        stop or threading.Event(),
        Progress(),
        ends_at=moment_of(until),
    )


def status(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """The results so far of the spec called `name`, or of all under `out`."""
    return read_studies(name, Path(out), storage)


def export(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """Writes the files of the same studies again, from the database."""
    results = read_studies(name, Path(out), storage)
    with _writing():
        for result in results:
            if copy := write_exports(Path(result.folder or ""), result):
                result.notices.append(copy_notice(copy))
        write_index(Path(out), results)
    return results


def report(
    name: str | None = None, *, out: Folder = ".", storage: str | None = None, price: Prices = None
) -> list[Path]:
    """Writes report.html for the same studies and then the index, or for the result.json at `name`."""
    prices = load_spec({"model": "m"}, {"price": price}).price
    results = results_named(name, Path(out), storage)
    paths = [Path(result.folder or "", "report.html") for result in results]
    with _writing():
        for path, result in zip(paths, results, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, report_html(result))
        return paths if is_result_file(name) else [*paths, write_index(Path(out), results, prices)]


def retune(
    result: Folder,
    *,
    install: str | list[str] | None = None,
    command: str | list[str] | None = None,
    spec: Spec | SpecSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: bool = False,
    threshold: float = 0.05,
    old_command: str | list[str] | None = None,
    stored: bool = False,
    trials: int | None = None,
    time: float | str | None = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: threading.Event | None = None,
    until: Until = None,
) -> Retuning:
    """Checks the config of a result.json after a change and, unless `check`, searches again."""
    request = Request(
        path=result,
        spec=spec,
        overrides=engine_overrides(install, command) | dict(overrides or {}),
        trials=trials,
        time=time,
        check_only=check,
        threshold=threshold,
        old_command=old_command,
        stored=stored,
        ends_at=moment_of(until),
        out=None if out is None else Path(out),
        storage=storage,
        ray_address=ray_address,
    )
    return run_retune(request, stop or threading.Event(), Progress())


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineFault(f"can't write to {error.filename or 'the disk'}: {error.strerror}.") from None
