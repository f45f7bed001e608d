"""`tuner explain`."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, RayAddress, Storage, Until, option
from tuner.core.interrupts import interrupt_on_signals


def explain(
    name: Annotated[str | None, typer.Argument(help="A spec, its name, or a result.json.")] = None,
    model: Annotated[str | None, option("M", "Only the study of this model.")] = None,
    device: Annotated[str | None, option("NAME", "Only the study on this device.")] = None,
    time: Annotated[str | None, option("1h", "How long it may take.")] = None,
    until: Until = None,
    out: Annotated[Path | None, option("DIR", "The run's --out.")] = None,
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Measure what each change of the best config is worth."""
    stop = interrupt_on_signals()
    from tuner.cli.live import open_progress
    from tuner.report.terminal import print_results

    with open_progress() as view:
        found = tuner.explain(
            name,
            model=model,
            device=device,
            time=time,
            until=until,
            out=out,
            storage=storage,
            ray_address=ray_address,
            stop=stop,
            progress=view,
        )
    print_results([found], as_json=as_json, can_resume=False)
    raise typer.Exit(found.exit_status)
