"""`tuner retune`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Assignments, RayAddress, Storage, Until, option, share
from tuner.core.errors import BadInput
from tuner.core.interrupts import interrupt_on_signals


def retune(
    result: Annotated[Path, typer.Argument(metavar="RESULT_JSON", help="Trust it as you trust code.")],
    install: Annotated[list[str] | None, option("REQUIREMENT", "The new engine, as in vllm==0.32.0.")] = None,
    command: Annotated[str | None, option("CMD", "The new engine's command.")] = None,
    image: Annotated[str | None, option("NAME", "The new engine's container image.")] = None,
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
    summary: Annotated[Path | None, option("FILE", "Write the Markdown here too.")] = None,
    junit: Annotated[Path | None, option("FILE", "Write the JUnit XML here too.")] = None,
    out: Annotated[Path | None, option("DIR", "Export under it, and not beside RESULT_JSON.")] = None,
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Check an exported config after an upgrade, and search again."""
    stop = interrupt_on_signals()
    from tuner.cli.live import open_progress
    from tuner.report.retune import copy_summaries
    from tuner.report.terminal import print_retuning
    from tuner.spec.overrides import parse_assignments

    copy_summaries(None, summary, junit)
    with open_progress() as view:
        found = tuner.retune(
            result,
            install=install,
            command=command,
            image=image,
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
    print_retuning(found, as_json=as_json)
    try:
        copy_summaries(found, summary, junit)
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(found.exit_status or error.exit_status) from None  # the verdict's outranks it
    raise typer.Exit(found.exit_status)
