"""`tuner retune`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Assignments, RayAddress, Storage, Until, share
from tuner.core.errors import BadInput


def retune(
    result: Annotated[Path, typer.Argument(metavar="RESULT_JSON", help="Trust it as you trust code.")],
    install: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="The new engine, as in vllm==0.32.0.")
    ] = None,
    command: Annotated[str | None, typer.Option(metavar="CMD", help="The new engine's command.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only judge: no search, no export.")] = False,
    spec: Annotated[str | None, typer.Option(metavar="FILE", help="A newer spec.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Another kind of device.")] = None,
    assignments: Assignments = None,
    threshold: Annotated[str, typer.Option(metavar="5%", help="A smaller loss is no regression.")] = "5%",
    old_command: Annotated[
        str | None, typer.Option(metavar="CMD", help="Where the old engine is now.")
    ] = None,
    stored: Annotated[bool, typer.Option("--stored", help="Don't run the old engine.")] = False,
    trials: Annotated[str | None, typer.Option(metavar="N", help="Of the search. Default: up to 8.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="2h", help="Of the search. Default: the spec's.")
    ] = None,
    until: Until = None,
    summary: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the Markdown here too.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the JUnit XML here too.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Export under it, and not beside RESULT_JSON.")
    ] = None,
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Check an exported config after an upgrade, and search again."""
    from tuner.core.interrupts import interrupt_on_signals

    interrupt = interrupt_on_signals()
    from tuner.cli.live import open_progress
    from tuner.commands.retune.retune import Request, run_retune
    from tuner.commands.retune.specs import engine_overrides
    from tuner.core.files import write_chosen
    from tuner.core.time_of_day import moment_of
    from tuner.exports import retune_summaries
    from tuner.spec.loading import parse_assignments

    for path in filter(None, (summary, junit)):
        if path.is_dir():
            raise BadInput(f"{path} is a folder. Name a file to write.")
        if path.is_file():
            write_chosen(path, "")  # an earlier pass must not stand for this one
    overrides = engine_overrides(install, command) | ({"device": device} if device else {})
    request = Request(
        path=result,
        spec=spec,
        overrides=overrides | parse_assignments(assignments or []),
        trials=trials,
        time=time,
        check_only=check,
        threshold=share(threshold),
        old_command=old_command,
        stored=stored,
        ends_at=moment_of(until),
        out=out,
        storage=storage,
        ray_address=ray_address,
    )
    with open_progress() as progress:
        found = run_retune(request, interrupt, progress)
    print(found.model_dump_json(indent=1) if as_json else f"\n{retune_summaries.plain_text(found)}")
    print(f"Summaries: {Path(found.folder or '', 'retune')}.md, .xml and .json", file=sys.stderr)
    # The verdict's exit status outranks a copy that could not be written.
    try:
        for copy, write in ((summary, retune_summaries.markdown), (junit, retune_summaries.junit)):
            if copy:
                write_chosen(copy, write(found))
        retune_summaries.add_to_step_summary(found)
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(found.exit_status or BadInput.exit_status) from None
    raise typer.Exit(found.exit_status)
