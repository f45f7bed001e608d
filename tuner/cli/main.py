"""The commands. Each imports what it needs only when it runs, which keeps `--help` quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner.cli import aids, exporting, retuning, service
from tuner.cli.options import Assignments, Name, Out, RayAddress, Storage, Until, pairs
from tuner.core import errors
from tuner.core.version import __version__

app = typer.Typer(
    help="Finds the vLLM flags that serve a model best, by launching and measuring the real server.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON list of results.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None: ...


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC", help="Files, or names from `tuner specs`.")
    ] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="M", help="A hub id or a folder.")] = None,
    device: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Such as H100, or cpu.")] = None,
    install: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="Build the engine's environment from it.")
    ] = None,
    trials: Annotated[str | None, typer.Option(metavar="N", help="Launches per study, in all.")] = None,
    time: Annotated[str | None, typer.Option(metavar="8h", help="How long this run may take.")] = None,
    until: Until = None,
    assignments: Assignments = None,
    out: Out = Path(),
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Tune, or resume a study that was stopped."""
    from tuner.core.interrupts import interrupt_on_signals

    interrupt = interrupt_on_signals()
    from tuner.spec.loading import load_spec, parse_assignments

    if unknown := next((word.partition("=")[0] for word in specs or [] if word.startswith("-")), None):
        as_flag = f"--set engine.flags.{unknown.lstrip('-')}=VALUE"
        raise errors.BadInput(f"there is no option {unknown}; see --help. For a flag of vLLM, use {as_flag}")
    if not specs and not model:
        raise errors.BadInput("give a spec or --model. To try it without a GPU: tuner run smollm2-cpu")
    options = {"model": model, "device": device, "engine.install": install}
    overrides: dict[str, Any] = {key: value for key, value in options.items() if value}
    overrides |= {f"budget.{key}": v for key, v in (("trials", trials), ("time", time)) if v is not None}
    overrides |= parse_assignments(assignments or [])
    loaded = [load_spec(spec, overrides) for spec in specs] if specs else [load_spec({}, overrides)]

    from tuner.cli.live import open_progress
    from tuner.commands.run import run_specs
    from tuner.core.time_of_day import moment_of
    from tuner.exports.summary import print_results

    with open_progress() as progress:
        results = run_specs(loaded, out, storage, ray_address, interrupt, progress, ends_at=moment_of(until))
    print_results(results, as_json=as_json)
    raise typer.Exit(max(result.exit_status for result in results))


@app.command()
def status(name: Name = None, out: Out = Path(), storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a finished or running study."""
    from tuner import api
    from tuner.exports.summary import print_results

    print_results(api.status(name, out=out, storage=storage), as_json=as_json, with_trials=True)


for _command in (
    exporting.report,
    exporting.export,
    retuning.retune,
    service.serve,
    service.submit,
    service.jobs,
):
    app.command()(_command)


@app.command()
def bench(
    url: Annotated[str, typer.Argument(help="An OpenAI-compatible server, such as http://localhost:8000.")],
    model: Annotated[
        str | None, typer.Option(metavar="M", help="Its served name. Default: the first.")
    ] = None,
    input_tokens: Annotated[str | None, typer.Option(metavar="N", help="Or a range, as in 200-800.")] = None,
    output_tokens: Annotated[str | None, typer.Option(metavar="N", help="Or a range.")] = None,
    prefix_tokens: Annotated[str | None, typer.Option(metavar="N", help="Shared by all prompts.")] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="chat, code, rag, long-context, batch.")
    ] = None,
    prompts: Annotated[str | None, typer.Option(metavar="FILE", help="JSONL, ShareGPT JSON or CSV.")] = None,
    prompt_field: Annotated[str | None, typer.Option(metavar="NAME", help="Its field or column.")] = None,
    api: Annotated[str | None, typer.Option("--api", metavar="API", help="completions or chat.")] = None,
    concurrency: Annotated[
        list[str] | None, typer.Option(metavar="N", help="As in 1,8,32. Default: auto.")
    ] = None,
    request_rate: Annotated[
        list[str] | None, typer.Option(metavar="R", help="Poisson arrivals a second.")
    ] = None,
    batch: Annotated[str | None, typer.Option(metavar="N", help="Send this many at once.")] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="10s", help="Per level. Default: until steady.")
    ] = None,
    slo: Annotated[
        list[str] | None, typer.Option(metavar="METRIC=LIMIT", help="As in ttft_p95_ms=500.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="VLLM_API_KEY", help="Or VLLM_API_KEY.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, max=64, metavar="N", help="Default: as needed.")
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="10m", help="A request fails after this much silence.")
    ] = "10m",
    as_json: Annotated[bool, typer.Option("--json", help="Print the levels as JSON.")] = False,
) -> None:
    """Measure a server that is already running."""
    from tuner.cli.bench import exit_status, print_levels
    from tuner.commands.bench import bench as measure

    workload = {
        "preset": preset,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "prefix_tokens": prefix_tokens,
        "prompts": prompts,
        "prompt_field": prompt_field,
        "api": api,
        "concurrency": ",".join(concurrency or []) or None,
        "request_rate": ",".join(request_rate or []) or None,
        "batch": batch,
        "duration": duration,
    }
    limits = pairs(slo)
    levels = measure(
        url,
        workload,
        model=model,
        slo=limits,
        api_key=api_key,
        processes=processes,
        timeout=timeout,
        on_level=lambda load: print(f"measuring {load}", file=sys.stderr),
    )
    print_levels(levels, as_json=as_json)
    raise typer.Exit(exit_status(levels, has_slo=bool(limits)))


for _aid in (aids.import_, aids.plan, aids.doctor, aids.diagnose):
    app.command(_aid.__name__.rstrip("_"))(_aid)


@app.command("specs")
def list_specs(name: Annotated[str | None, typer.Argument(help="Print this one, to copy.")] = None) -> None:
    """List the shipped specs, or print one."""
    from tuner.spec.loading import shipped_specs

    shipped = shipped_specs()
    if name is None:
        for each, path in shipped.items():
            print(f"{each:<24}{path.read_text().splitlines()[0].lstrip('# ')}")
    elif name in shipped:
        print(shipped[name].read_text(), end="")
    else:
        raise errors.BadInput(f"no shipped spec is called '{name}'. {errors.suggestion(name, shipped)}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from tuner.commands.json_schema import spec_schema

    print(json.dumps(spec_schema(), indent=1))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a model's name must not crash an ASCII terminal
    try:
        app(prog_name="tuner")
    except errors.TunerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
