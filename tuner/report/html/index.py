"""reports/index.html: every study under an output folder, side by side."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tuner.core.errors import BadInput
from tuner.core.files import write_atomically
from tuner.report.html.page import headline
from tuner.report.html.rendering import render
from tuner.report.result_text import with_text
from tuner.results.reading import read_result
from tuner.results.result import Result
from tuner.sizing.costs import Prices, check_names, cost_of_best, hourly_price, offered_throughput


def write_index(out: Path, results: Sequence[Result], price: Prices = None) -> Path:
    """`results` are newer than their files, or have none."""
    reports = out / "reports"
    known = {os.path.abspath(result.folder) for result in results if result.folder}
    others = []
    for path in reports.glob("*/*/result.json"):
        with contextlib.suppress(BadInput):  # one damaged file must not hide the rest
            others += [] if os.path.abspath(path.parent) in known else [with_text(read_result(path))]
    check_names(price, [*results, *others])
    rows = [_row(result, reports, price) for result in (*results, *others)]
    rows.sort(key=lambda row: (row["result"].model, row["workload"], -(row["throughput"] or 0)))
    reports.mkdir(parents=True, exist_ok=True)
    write_atomically(reports / "index.html", render("index.html", rows=rows))
    return reports / "index.html"


def _row(result: Result, reports: Path, price: Prices) -> dict[str, Any]:
    throughput = offered_throughput(result, result.best) if result.best else None
    hourly, report = hourly_price(result, price), Path(result.folder or "", "report.html")
    return {
        "result": result,
        "headline": headline(result),
        "link": quote(os.path.relpath(report, reports)) if result.folder and report.exists() else None,
        "device": str(result.device) if result.device else "",
        "workload": str(result.workload) if result.workload else "",
        "throughput": throughput,
        "hourly": hourly,
        "cost": cost_of_best(result, price) if hourly else None,
    }
