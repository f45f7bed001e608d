"""The commands that answer across replicas and studies."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Out, Price, RayAddress, Storage, option, pairs, prices, show
from tuner.core.interrupts import interrupt_on_signals

Results = Annotated[
    list[str] | None,
    typer.Argument(metavar="RESULT...", help="result.json files, or specs' names or files. Default: all."),
]


def size(
    rate: Annotated[str, option("R", "Requests a second, over all replicas.")],
    results: Results = None,
    price: Price = None,
    spare: Annotated[int, option("N", "Replicas that may be lost.")] = 0,
    slo: Annotated[list[str] | None, option("METRIC=LIMIT", "Change a limit; =none drops it.")] = None,
    trial: Annotated[int | None, option("N", "Only this trial's config.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Launch one replica of the first option.")] = False,
    duration: Annotated[str | None, option("10m", "Of the check. Default: 30s to 3m.")] = None,
    out: Annotated[Path | None, option("DIR", "Holds trials/ and reports/.")] = None,
    storage: Storage = None,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """List the ways to serve a request rate within the SLO, cheapest first."""
    stop = interrupt_on_signals() if check else None
    from tuner.cli.live import open_progress
    from tuner.report.size import sizing_lines, sizing_status

    with open_progress() as view:
        found = tuner.size(
            *results or [],
            rate=rate,
            price=prices(price),
            spare=spare,
            slo=pairs(slo),
            trial=trial,
            check=check,
            duration=duration,
            out=out,
            storage=storage,
            ray_address=ray_address,
            stop=stop,
            progress=view,
        )
    show(found, sizing_lines(found), as_json)
    raise typer.Exit(sizing_status(found))


def compare(
    results: Results = None,
    price: Price = None,
    output: Annotated[
        Path | None, option("FILE", "The page. Default: reports/compare.html.", "--output", "-o")
    ] = None,
    out: Out = Path(),
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Set studies side by side, here and on a page with their fronts on one plot."""
    from tuner.report.compare import comparison_lines

    page = output or out / "reports" / "compare.html"
    found = tuner.compare(*results or [], price=prices(price), page=page, out=out, storage=storage)
    show(found, comparison_lines(found), as_json)
