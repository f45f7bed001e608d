"""`tuner size`."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, Price, RayAddress, Results, Storage, option, pairs, prices, show
from tuner.core.interrupts import interrupt_on_signals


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
