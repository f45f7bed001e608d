"""`tuner size`: how many replicas a rate takes."""

from collections.abc import Mapping
from pathlib import Path
from threading import Event
from typing import Any

from tuner.api.opening import Context
from tuner.api.results import each_result
from tuner.api.size.check import check_cheapest
from tuner.api.size.fleet import Demand, Fleet
from tuner.core import units
from tuner.core.errors import BadInput
from tuner.core.files import Folder
from tuner.results.result import Result
from tuner.sizing.costs import Prices
from tuner.study.progress import Progress


def size(
    *results: Result | Folder,
    rate: float | str,
    price: Prices = None,
    spare: int = 0,
    slo: Mapping[str, Any] | None = None,
    trial: int | None = None,
    check: bool = False,
    duration: float | str | None = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """The `options` that serve so many requests a second within the SLO, cheapest first.

    A result is a `Result`, a result.json or a spec's name. `price` is a device's for an hour. With
    `check`, one replica of the first option is launched and given its share for `duration`.
    """
    if duration is not None and not check:
        raise BadInput("--duration is how long --check holds the rate. Add --check.")
    try:
        seconds = None if duration is None else units.seconds(duration)
    except ValueError as error:
        raise BadInput(f"--duration: {error}") from None
    found = each_result(results, Path(out or "."), storage)
    fleet = Fleet(found, Demand(rate, price, spare, slo or {}, trial))
    if not check:
        return fleet.described()
    context = Context.of(None, ray_address, None, stop, progress)
    finding = check_cheapest(fleet, seconds, None if out is None else Path(out), context)
    return fleet.described() | {"check": finding}
