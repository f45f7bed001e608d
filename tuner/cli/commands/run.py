"""`tuner run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tuner
from tuner.cli.options import AsJson, Assignments, Out, RayAddress, Storage, Until, option
from tuner.core.errors import BadInput
from tuner.core.interrupts import interrupt_on_signals


def run(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC", help="Files, or names from `tuner specs`.")
    ] = None,
    model: Annotated[list[str] | None, option("M", "A hub id or a folder.")] = None,
    device: Annotated[list[str] | None, option("NAME", "Such as H100, or cpu.")] = None,
    install: Annotated[list[str] | None, option("REQUIREMENT", "Install the engine from it.")] = None,
    image: Annotated[str | None, option("NAME", "Run the engine from this container image.")] = None,
    trials: Annotated[str | None, option("N", "Launches per study, in all.")] = None,
    time: Annotated[str | None, option("8h", "How long this run may take.")] = None,
    until: Until = None,
    tries: Annotated[
        list[str] | None, option("'FLAG=VALUE ...'", "Measure this config first.", "--try")
    ] = None,
    assignments: Assignments = None,
    out: Out = Path(),
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Tune, or resume a study that was stopped."""
    stop = interrupt_on_signals()
    from tuner.api.run import load_with_tries
    from tuner.spec.overrides import parse_assignments

    for word in specs or []:
        if word.startswith("-"):
            unknown = word.partition("=")[0]
            as_flag = f"--set engine.flags.{unknown.lstrip('-')}=VALUE"
            raise BadInput(
                f"there is no option {unknown}; see --help. For a flag of the engine, use {as_flag}"
            )
    if not specs and not model:
        raise BadInput("give a spec or --model. To try it without a GPU: tuner run smollm2-cpu")
    if install and image:
        raise BadInput("--install and --image both name the engine. Keep one of the two.")
    options = {"model": model, "device": device, "engine.install": install, "engine.image": image}
    overrides: dict[str, Any] = {key: value for key, value in options.items() if value}
    budget = {"budget.trials": trials, "budget.time": time}
    overrides |= {key: value for key, value in budget.items() if value is not None}
    overrides |= parse_assignments(assignments or [])
    sources: list[Any] = specs or [{}]
    loaded = [load_with_tries(spec, overrides, tries or ()) for spec in sources]

    from tuner.cli.live import open_progress
    from tuner.report.terminal import print_closing

    with open_progress() as view:
        found = tuner.run(
            *loaded,
            out=out,
            storage=storage,
            ray_address=ray_address,
            stop=stop,
            until=until,
            progress=view,
        )
    print_closing(found, as_json=as_json)
    raise typer.Exit(max(result.exit_status for result in found))
