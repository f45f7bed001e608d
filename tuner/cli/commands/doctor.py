"""`tuner doctor`."""

from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Assignments, RayAddress, show


def doctor(
    spec: Annotated[str | None, typer.Argument(help="Check this spec's engine, flags and devices.")] = None,
    assignments: Assignments = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Show the devices, engines and cluster, and what is wrong."""
    from tuner.engines.specs import load_spec
    from tuner.report.doctor import doctor_lines
    from tuner.spec.overrides import parse_assignments

    loaded = load_spec(spec, parse_assignments(assignments or [])) if spec else None
    report = tuner.doctor(loaded, ray_address=ray_address)
    show(report, doctor_lines(report), as_json)
