"""The commands that help before and after a run, and launch no server."""

import json
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from tuner.cli.options import Assignments, RayAddress

AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]


def import_(
    file: Annotated[
        str, typer.Argument(help="Commands, Compose or Kubernetes YAML, or a vLLM config. - is stdin.")
    ],
    pick: Annotated[int, typer.Option(metavar="N", help="Which of several commands to take.")] = 1,
) -> None:
    """Print a spec made from a launch command. Nothing is executed."""
    from tuner.commands.importing.reading import launches_in_file
    from tuner.commands.importing.writing import picked, spec_text

    launches = launches_in_file(file)
    print(spec_text(picked(launches, pick)), end="")
    if len(launches) > 1:
        print(
            f"There are {len(launches)} commands, and this is number {pick}. --pick takes another:",
            file=sys.stderr,
        )
        for number, launch in enumerate(launches, 1):
            print(f"{'*' if number == pick else ' '}{number:>3}  {launch.summary}", file=sys.stderr)


def diagnose(
    log: Annotated[str, typer.Argument(help="An engine's log, gzipped or not. - is standard input.")],
    as_json: AsJson = False,
) -> None:
    """Find the root cause in an engine's log."""
    from tuner.cli.reports import diagnosis_lines
    from tuner.commands.diagnose import diagnose as read

    found = read(log)
    _show(found, diagnosis_lines(found), as_json)


def plan(
    spec: Annotated[str, typer.Argument(help="A file, or a name from `tuner specs`.")],
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Plan for this device instead.")] = None,
    device_memory: Annotated[float | None, typer.Option(metavar="GIB", help="The memory of one.")] = None,
    device_count: Annotated[int | None, typer.Option(metavar="N", help="How many a node has.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Show what fits, what would be searched and how long it takes."""
    from tuner.cli.reports import plan_lines
    from tuner.commands.plan.plan import plan as make
    from tuner.spec.loading import load_spec, parse_assignments

    loaded = load_spec(spec, parse_assignments(assignments or []))
    studies = make(loaded, device=device, device_memory=device_memory, device_count=device_count)
    _show({"studies": studies}, ["\n\n".join("\n".join(plan_lines(study)) for study in studies)], as_json)


def doctor(
    spec: Annotated[str | None, typer.Argument(help="Check this spec's engine, flags and devices.")] = None,
    assignments: Assignments = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Show the devices, engines and cluster, and what is wrong."""
    from tuner.cli.reports import doctor_lines
    from tuner.commands.doctor.doctor import doctor as examine
    from tuner.spec.loading import load_spec, parse_assignments

    report = examine(load_spec(spec, parse_assignments(assignments or [])) if spec else None, ray_address)
    _show(report, doctor_lines(report), as_json)


def _show(value: Any, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(value, indent=1) if as_json else "\n".join(lines))
