"""The commands that look for trouble before and after a run, and launch no server."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from tuner.cli.options import AsJson, Assignments, RayAddress, option


def diagnose(
    log: Annotated[str, typer.Argument(help="An engine's log, gzipped or not. - is standard input.")],
    as_json: AsJson = False,
) -> None:
    """Find the root cause in an engine's log."""
    from tuner.api import logs

    found = logs.diagnose(log)
    _show(found, logs.diagnosis_lines(found), as_json)


def plan(
    spec: Annotated[str, typer.Argument(help="A file, or a name from `tuner specs`.")],
    device: Annotated[str | None, option("NAME", "Plan for this device instead.")] = None,
    device_memory: Annotated[float | None, option("GIB", "The memory of one.")] = None,
    device_count: Annotated[int | None, option("N", "How many a node has.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Show what fits, what would be searched and how long it takes."""
    from tuner.api import specs, tuning

    loaded = specs.load_spec(spec, specs.parse_assignments(assignments or []))
    studies = tuning.plan(loaded, device=device, device_memory=device_memory, device_count=device_count)
    paragraphs = ("\n".join(tuning.plan_lines(study)) for study in studies)
    _show({"studies": studies}, ["\n\n".join(paragraphs)], as_json)


def doctor(
    spec: Annotated[str | None, typer.Argument(help="Check this spec's engine, flags and devices.")] = None,
    assignments: Assignments = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Show the devices, engines and cluster, and what is wrong."""
    from tuner.api import specs, tuning

    loaded = specs.load_spec(spec, specs.parse_assignments(assignments or [])) if spec else None
    report = tuning.doctor(loaded, ray_address=ray_address)
    _show(report, tuning.doctor_lines(report), as_json)


def _show(value: Any, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(value, indent=1) if as_json else "\n".join(lines))
