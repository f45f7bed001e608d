"""`tuner export`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import tuner
from tuner.cli.options import Out, Source, Storage, option, pairs
from tuner.cli.streams import print_as_a_file

_FORMATS = "yaml, shell, compose, kubernetes, deployment, leaderworkerset or result."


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
    into: Annotated[
        Path | None, option("FILE", "Your Compose file, manifest or Helm values, to edit.")
    ] = None,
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
    render = partial(
        export_point,
        result,
        prefer=prefer,
        slo=pairs(slo),
        trial=trial,
        load=load,
        replicas=replicas,
        rank=rank,
        image=image,
        into=into,
        service=service,
        on_note=partial(print, file=sys.stderr),
    )
    if output and str(output) != "-":
        export_to(output, render, form or ("yaml" if into else None), source=name, into=into)
        print(output)
    else:
        print_as_a_file(render(form or "yaml"))
