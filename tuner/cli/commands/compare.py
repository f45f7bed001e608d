"""`tuner compare`."""

from pathlib import Path
from typing import Annotated

import tuner
from tuner.cli.options import AsJson, Out, Price, Results, Storage, option, prices, show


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
