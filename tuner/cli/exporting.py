"""The commands that write a study's files, and launch nothing."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Out, Storage, pairs
from tuner.core.errors import BadInput

Source = Annotated[
    str | None,
    typer.Argument(help="A spec's name or file, or a result.json. Default: all.", show_default=False),
]


def report(
    name: Source = None,
    price: Annotated[
        list[str] | None, typer.Option(metavar="[DEVICE=]P", help="A device's price an hour, for the index.")
    ] = None,
    out: Out = Path(),
    storage: Storage = None,
) -> None:
    """Write report.html for a finished or running study, and the index."""
    from tuner import api
    from tuner.commands.status import is_result_file

    if price and is_result_file(name):
        raise BadInput("--price is for the index, which one result.json does not have. Give the run's --out.")
    is_for_all = price and len(price) == 1 and "=" not in price[0]
    prices = price[0] if price and is_for_all else pairs(price) or None
    print(*api.report(name, out=out, storage=storage, price=prices), sep="\n")  # type: ignore[arg-type]


def export(
    name: Source = None,
    prefer: Annotated[
        str | None, typer.Option(metavar="WHAT", help="throughput, latency, balanced or context.")
    ] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="This trial's config.")] = None,
    load: Annotated[
        float | None,
        typer.Option("--load", "--concurrency", metavar="N", help="At these users, or this rate."),
    ] = None,
    slo: Annotated[
        list[str] | None, typer.Option(metavar="METRIC=LIMIT", help="Change a limit; =none drops it.")
    ] = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="F", help="yaml, shell, compose, kubernetes or result.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="The container's image.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="Which of several studies.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Which of several studies.")] = None,
    out: Out = Path(),
    storage: Storage = None,
) -> None:
    """Print any measured point in a form to deploy. With no such option, write a study's files again."""
    from tuner import api
    from tuner.commands.status import is_result_file, only_one, results_named
    from tuner.core.files import write_chosen
    from tuner.exports.formats import export_point, format_named
    from tuner.exports.loading import result_file
    from tuner.exports.summary import print_files

    options = (prefer, trial, load, slo, form, image, output, model, device)
    if all(option is None for option in options) and not is_result_file(name):
        print_files(api.export(name, out=out, storage=storage))
        return
    by_suffix = {".sh": "shell", ".json": "result"}.get(output.suffix if output else "", "yaml")
    form = format_named(form or ("compose" if output and output.stem.endswith("compose") else by_suffix))
    is_its_source = name and output and output.exists() and output.resolve() == result_file(name).resolve()
    if is_its_source and form != "result":
        raise BadInput(f"{output} is what this is read from. Name another file to write.")
    result = only_one(results_named(name, out, storage), model, device)
    text = export_point(result, form, prefer=prefer, slo=pairs(slo), trial=trial, load=load, image=image)
    if output and str(output) != "-":
        write_chosen(output, text, executable=form == "shell")
        print(output)
    else:
        print(text, end="")
