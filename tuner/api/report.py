"""`tuner report`: writes report.html and the index."""

from pathlib import Path

from tuner.api.results import is_result_file, results_named
from tuner.core.errors import disk_errors
from tuner.core.files import Folder, write_atomically
from tuner.engines.specs import checked_keys
from tuner.report.html.index import write_index
from tuner.report.html.page import report_html
from tuner.sizing.costs import Prices

_COPY_IT = "Copy the folder to a place that can be written, and report on the copy."


def report(
    name: str | None = None, *, out: Folder = ".", storage: str | None = None, price: Prices = None
) -> list[Path]:
    """Writes report.html for the same studies and then the index, or for the result.json at `name`."""
    prices = checked_keys({"price": price}).price
    results, out = results_named(name, Path(out), storage), Path(out)
    paths = [Path(result.folder or "", "report.html") for result in results]
    for path, result in zip(paths, results, strict=True):
        with disk_errors(path.parent, _COPY_IT):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, report_html(result))
    with disk_errors(out / "reports", _COPY_IT):
        return paths if is_result_file(name) else [*paths, write_index(out, results, prices)]
