"""`tuner plan`."""

from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Assignments, option, say, show
from tuner.core.errors import BadInput


def plan(
    specs: Annotated[
        list[str], typer.Argument(metavar="SPEC...", help="Files, or names from `tuner specs`.")
    ],
    device: Annotated[str | None, option("NAME", "Plan for this device instead.")] = None,
    device_memory: Annotated[float | None, option("GIB", "The memory of one.")] = None,
    device_count: Annotated[int | None, option("N", "How many there are.")] = None,
    devices_per_node: Annotated[int | None, option("N", "The most that a node holds. Default: 8.")] = None,
    time: Annotated[str | None, option("8h", "How long the run may take.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Show what fits, what would be searched and how long it takes."""
    from tuner.engines.specs import load_spec
    from tuner.report.plan import plans_lines
    from tuner.spec.overrides import parse_assignments

    overrides = parse_assignments(assignments or []) | ({"budget.time": time} if time else {})
    loaded, mistakes = [], []
    for spec in specs:
        try:
            loaded.append(load_spec(spec, overrides))
        except BadInput as error:  # the others are still worth a plan
            mistakes.append(error)
    if not loaded:
        raise BadInput("\n".join(map(str, mistakes)))
    studies = tuner.plan(
        *loaded,
        device=device,
        device_memory=device_memory,
        device_count=device_count,
        devices_per_node=devices_per_node,
        on_progress=say,
    )
    show({"studies": studies}, plans_lines(studies), as_json)
    if mistakes:
        raise BadInput("\n".join(map(str, mistakes)))
