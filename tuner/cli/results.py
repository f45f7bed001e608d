"""The commands that show a study or write its files, and launch nothing."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Out, Price, Storage, option, pairs, prices
from tuner.core.errors import BadInput

Name = Annotated[str | None, typer.Argument(help="A spec's name or file. Default: all.")]
Source = Annotated[str | None, typer.Argument(help="A spec's name or file, or a result.json. Default: all.")]
_FORMATS = "yaml, shell, compose, kubernetes, deployment, leaderworkerset or result."


def status(name: Source = None, out: Out = Path(), storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a finished or running study."""
    from tuner.api.results import results_named
    from tuner.report.terminal import print_results

    print_results(results_named(name, out, storage), as_json=as_json, with_trials=True)


def report(
    name: Source = None,
    price: Price = None,
    out: Out = Path(),
    storage: Storage = None,
) -> None:
    """Write report.html for a finished or running study, and the index."""
    from tuner.api.results import is_result_file

    if price and is_result_file(name):
        raise BadInput("--price is for the index, which one result.json does not have. Give the run's --out.")
    print(*tuner.report(name, out=out, storage=storage, price=prices(price)), sep="\n")


def export(
    name: Source = None,
    prefer: Annotated[str | None, option("WHAT", "throughput, latency, balanced or context.")] = None,
    trial: Annotated[int | None, option("N", "This trial's config.")] = None,
    load: Annotated[float | None, option("N", "Users, or a rate.", "--load", "--concurrency")] = None,
    slo: Annotated[list[str] | None, option("METRIC=LIMIT", "Change a limit; =none drops it.")] = None,
    form: Annotated[str | None, option("F", _FORMATS, "--format")] = None,
    replicas: Annotated[int | None, option("N", "How many to run; see `tuner size`.")] = None,
    rank: Annotated[int | None, option("N", "One node of a config that spans several.")] = None,
    image: Annotated[str | None, option("NAME", "The container's image.")] = None,
    into: Annotated[Path | None, option("FILE", "Your Compose or Kubernetes file, to put it in.")] = None,
    service: Annotated[str | None, option("NAME", "Which of that file's containers.")] = None,
    output: Annotated[Path | None, option("FILE", "Default: standard output.", "--output", "-o")] = None,
    model: Annotated[str | None, option("M", "Which of several studies.")] = None,
    device: Annotated[str | None, option("NAME", "Which of several studies.")] = None,
    out: Out = Path(),
    storage: Storage = None,
) -> None:
    """Print any measured point in a form to deploy. With no such option, write a study's files again."""
    from tuner.api.export import export_point, export_to
    from tuner.api.results import is_result_file, one_result
    from tuner.report.terminal import print_files

    options = (prefer, trial, load, slo, form, replicas, rank, image, into, service, output, model, device)
    if all(option is None for option in options) and not is_result_file(name):
        print_files(tuner.export(name, out=out, storage=storage))
        return
    result = one_result(name, out, storage, model, device)
    render = partial(export_point, result, prefer=prefer, slo=pairs(slo), trial=trial, load=load)
    render = partial(render, replicas=replicas, rank=rank)
    render = partial(render, image=image, into=into, service=service, on_note=partial(print, file=sys.stderr))
    if output and str(output) != "-":
        export_to(output, render, form or ("yaml" if into else None), source=name, into=into)
        print(output)
    else:
        sys.stdout.buffer.write(
            render(form or "yaml").encode(errors="replace")
        )  # a file, whatever the locale
        sys.stdout.flush()
