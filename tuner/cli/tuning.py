"""The commands that launch servers."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import tuner
from tuner.cli.options import AsJson, Assignments, Out, RayAddress, Storage, Until, option, share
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
    from tuner.spec.loading import parse_assignments

    if unknown := next((word.partition("=")[0] for word in specs or [] if word.startswith("-")), None):
        as_flag = f"--set engine.flags.{unknown.lstrip('-')}=VALUE"
        raise BadInput(f"there is no option {unknown}; see --help. For a flag of vLLM, use {as_flag}")
    if not specs and not model:
        raise BadInput("give a spec or --model. To try it without a GPU: tuner run smollm2-cpu")
    if install and image:
        raise BadInput("--install and --image both name the engine. Keep one of the two.")
    options = {"model": model, "device": device, "engine.install": install, "engine.image": image}
    overrides: dict[str, Any] = {key: value for key, value in options.items() if value}
    overrides |= {f"budget.{key}": v for key, v in (("trials", trials), ("time", time)) if v is not None}
    overrides |= parse_assignments(assignments or [])
    sources: list[Any] = specs or [{}]
    loaded = [load_with_tries(spec, overrides, tries or ()) for spec in sources]

    from tuner.cli.live import open_progress
    from tuner.report.terminal import print_results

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
    print_results(found, as_json=as_json)
    raise typer.Exit(max(result.exit_status for result in found))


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
    from tuner.spec.loading import parse_assignments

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
