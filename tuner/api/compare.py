"""`tuner compare`: several studies side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.api.results import each_result
from tuner.core.errors import BadInput
from tuner.core.files import Folder
from tuner.core.own_files import with_checksum, write_chosen
from tuner.engines.specs import checked_keys
from tuner.report.html.comparison import comparison_html
from tuner.report.side_by_side import side_by_side
from tuner.results.result import Result
from tuner.sizing.costs import Prices, check_names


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
