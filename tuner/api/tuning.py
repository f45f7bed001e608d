"""Tuning and retuning, and the checks before them."""

from collections.abc import Mapping
from pathlib import Path
from threading import Event
from typing import Any

from tuner.analysis.result import Result
from tuner.analysis.retuning import Retuning
from tuner.commands import explain as explaining
from tuner.commands.doctor.doctor import doctor
from tuner.commands.narration import PrintedProgress
from tuner.commands.plan.plan import plan
from tuner.commands.retune.retune import Request, run_retune
from tuner.commands.retune.specs import engine_overrides
from tuner.commands.run import Context, run_specs
from tuner.commands.status import Folder, one_result
from tuner.core.errors import BadInput
from tuner.core.time_of_day import Until, moment_of
from tuner.exports.findings import doctor_lines, plan_lines
from tuner.spec.loading import SpecSource, as_loaded, checked_keys
from tuner.spec.schema import Spec
from tuner.study.progress import Progress

__all__ = [
    "PrintedProgress",
    "Progress",
    "doctor",
    "doctor_lines",
    "explain",
    "plan",
    "plan_lines",
    "retune",
    "run",
]


def run(
    *specs: Spec | SpecSource,
    out: Folder = ".",
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    until: Until = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Tunes, or resumes, and returns one result per model and kind of device.

    A spec is a path, a shipped spec's name, a mapping or a `Spec`. Setting `stop` ends the run as
    Ctrl-C does on the command line. It ends by `until`, a datetime or a time of day such as "07:00".
    """
    if not specs:
        raise BadInput("there is nothing to tune: give at least one spec.")
    context = Context(storage, ray_address, moment_of(until), stop or Event(), progress or Progress())
    return run_specs([as_loaded(spec) for spec in specs], Path(out), context)


def explain(
    result: Result | Folder | None = None,
    *,
    model: str | None = None,
    device: str | None = None,
    time: float | str | None = None,
    until: Until = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    progress: Progress | None = None,
) -> Result:
    """Launches the best config without each of its changes, and returns the result with their `changes`.

    `result` is a `Result`, a result.json, or a spec or its name. Its study must still be in its database.
    """
    if not isinstance(result, Result):
        result = one_result(None if result is None else str(result), Path(out or "."), storage, model, device)
    seconds = checked_keys({"budget.time": time}).budget.time
    context = Context(storage, ray_address, moment_of(until), stop or Event(), progress or Progress())
    return explaining.explain(result, Path(out or result.out), seconds, context)


def retune(
    result: Folder,
    *,
    install: str | list[str] | None = None,
    command: str | list[str] | None = None,
    image: str | None = None,
    spec: Spec | SpecSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: bool = False,
    accept: bool = False,
    threshold: float = 0.05,
    old_command: str | list[str] | None = None,
    stored: bool = False,
    trials: int | str | None = None,
    time: float | str | None = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    until: Until = None,
    progress: Progress | None = None,
) -> Retuning:
    """Checks the config of a result.json after a change and, unless `check`, searches again.

    Where that config does not pass, nothing is replaced, unless `accept` makes the new figures the reference.
    """
    request = Request(
        path=result,
        spec=spec,
        overrides=engine_overrides(install, command, image) | dict(overrides or {}),
        trials=trials,
        time=time,
        check_only=check,
        accept=accept,
        threshold=threshold,
        old_command=old_command,
        stored=stored,
        out=None if out is None else Path(out),
    )
    context = Context(storage, ray_address, moment_of(until), stop or Event(), progress or Progress())
    return run_retune(request, context)
