"""`tuner retune`."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import (
    AsJson,
    Assignments,
    Junit,
    RayAddress,
    Save,
    Storage,
    Summary,
    Until,
    by_device,
    option,
    share,
)
from tuner.core.interrupts import interrupt_on_signals


def retune(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="result.json files or folders. Trust them as code."),
    ],
    install: Annotated[list[str] | None, option("REQUIREMENT", "The new engine, as in vllm==0.32.0.")] = None,
    command: Annotated[str | None, option("CMD", "The new engine's command.")] = None,
    image: Annotated[list[str] | None, option("[DEVICE=]NAME", "The new engine's container image.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only judge: no search, no export.")] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Make the new figures the reference, also after a regression.")
    ] = False,
    spec: Annotated[str | None, option("FILE", "A newer spec.")] = None,
    device: Annotated[str | None, option("NAME", "Another kind of device.")] = None,
    assignments: Assignments = None,
    threshold: Annotated[str, option("5%", "A smaller loss is no regression.")] = "5%",
    old_command: Annotated[str | None, option("CMD", "Where the old engine is now.")] = None,
    stored: Annotated[bool, typer.Option("--stored", help="Don't run the old engine.")] = False,
    trials: Annotated[str | None, option("N", "Of the search. Default: up to 8.")] = None,
    time: Annotated[str | None, option("2h", "Of the search. Default: the spec's.")] = None,
    until: Until = None,
    summary: Summary = None,
    junit: Junit = None,
    save: Save = None,
    out: Annotated[Path | None, option("DIR", "Export under it, and not beside each result.")] = None,
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Check exported configs after an upgrade, and search again."""
    stop = interrupt_on_signals()
    from tuner.api.results import is_a_fleet
    from tuner.cli.live import open_progress
    from tuner.cli.summaries import Summaries
    from tuner.results.fleet import Fleet, FleetRow
    from tuner.results.reading import result_file
    from tuner.spec.overrides import parse_assignments

    summaries, several = Summaries(summary, junit, save), is_a_fleet(paths, out)
    summaries.clear()
    with open_progress() as view:
        found = tuner.retune(
            paths if several else paths[0],
            install=install,
            command=command,
            image=by_device("--image", image, "H100=vllm/vllm-openai:v0.36.0"),
            spec=spec,
            overrides=({"device": device} if device else {}) | parse_assignments(assignments or []),
            check=check,
            accept=accept,
            threshold=share(threshold),
            old_command=old_command,
            stored=stored,
            trials=trials,
            time=time,
            out=out,
            storage=storage,
            ray_address=ray_address,
            stop=stop,
            until=until,
            progress=view,
        )
    if not isinstance(found, Fleet):
        found = Fleet(results=[FleetRow.of(result_file(paths[0]), None, found)])
    summaries.show(found, is_a_fleet=several, as_json=as_json)
    raise typer.Exit(summaries.write(found, is_a_fleet=several))
