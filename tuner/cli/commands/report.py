"""`tuner report`."""

from pathlib import Path

import tuner
from tuner.cli.options import Out, Price, Source, Storage, prices
from tuner.core.errors import BadInput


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
