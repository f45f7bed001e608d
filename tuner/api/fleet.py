"""Questions across replicas and studies: how many devices, and which."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

from tuner.analysis.costs import Prices, check_names
from tuner.analysis.result import Result
from tuner.analysis.side_by_side import side_by_side
from tuner.commands.run import Context
from tuner.commands.sizing.checking import check_cheapest
from tuner.commands.sizing.size import Demand, Fleet
from tuner.commands.status import Folder, each_result
from tuner.core import units
from tuner.core.errors import BadInput
from tuner.core.own_files import with_checksum, write_chosen
from tuner.exports.fleet_tables import comparison_lines, sizing_lines, sizing_status
from tuner.exports.report.comparison import comparison_html
from tuner.spec.loading import checked_keys
from tuner.study.progress import Progress

__all__ = ["compare", "comparison_lines", "comparison_page", "size", "sizing_lines", "sizing_status"]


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
    context = Context(None, ray_address, None, stop or Event(), progress or Progress())
    finding = check_cheapest(fleet, seconds, None if out is None else Path(out), context)
    return fleet.described() | {"check": finding.model_dump()}


def comparison_page(results: Sequence[Result]) -> str:
    return comparison_html(compare(*results))


def compare(
    *results: Result | Folder,
    price: Prices = None,
    page: Folder | None = None,
    out: Folder = ".",
    storage: str | None = None,
) -> dict[str, Any]:
    """The `studies` side by side, and the `differences` in their workloads. `page` is a file to write."""
    found, prices = each_result(results, Path(out), storage), checked_keys({"price": price}).price
    if len(found) < 2:
        raise BadInput("there is only one study, so nothing to compare it with. Give two or more results.")
    if page and Path(page).suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"{page} would be overwritten with a web page. Name a file that ends in .html.")
    check_names(prices, found)
    compared = side_by_side(found, prices) | {"page": page and str(page)}
    if page:
        write_chosen(Path(page), with_checksum(comparison_html(compared), "<!-- {} -->"))
    return compared
