"""reports/index.html: every study under an output folder, side by side."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tuner.analysis import unpack
from tuner.analysis.result import Result
from tuner.core.errors import BadInput
from tuner.core.files import write_atomically
from tuner.devices.naming import is_called
from tuner.exports.loading import load_result
from tuner.exports.report.page import headline
from tuner.exports.report.templating import render

Prices = float | Mapping[str, float] | None


def write_index(out: Path, results: Sequence[Result], price: Prices = None) -> Path:
    """`results` are newer than their files, or have none."""
    reports = out / "reports"
    known = {os.path.abspath(result.folder) for result in results if result.folder}
    others = []
    for path in reports.glob("*/*/result.json"):
        with contextlib.suppress(BadInput):  # one damaged file must not hide the rest
            others += [] if os.path.abspath(path.parent) in known else [load_result(path)]
    kinds = [unpack.kind_of(result) for result in (*results, *others) if result.device]
    for name in price if isinstance(price, Mapping) else ():
        if not any(is_called(kind, name) for kind in kinds):
            devices = ", ".join(sorted(set(map(str, kinds))))
            raise BadInput(f"price: no study ran on a '{name}'. They ran on: {devices}.")
    rows = [_row(result, reports, price) for result in (*results, *others)]
    rows.sort(key=lambda row: (row["result"].model, row["workload"], -(row["throughput"] or 0)))
    reports.mkdir(parents=True, exist_ok=True)
    write_atomically(reports / "index.html", render("index.html", rows=rows))
    return reports / "index.html"


def hourly_price(result: Result, price: Prices) -> float | None:
    """Of one device. Where several names fit it, the longest counts."""
    for prices in (price, result.spec.get("price")):
        if isinstance(prices, int | float):
            return prices
        fitting = [name for name in prices or () if result.device and is_called(unpack.kind_of(result), name)]
        if prices and fitting:
            return float(prices[max(fitting, key=len)])
    return None


def _row(result: Result, reports: Path, price: Prices) -> dict[str, Any]:
    throughput = result.best.metrics["throughput"] if result.best else None
    hourly, report = hourly_price(result, price), Path(result.folder or "", "report.html")
    return {
        "result": result,
        "headline": headline(result),
        "link": quote(os.path.relpath(report, reports)) if result.folder and report.exists() else None,
        "device": str(unpack.kind_of(result)) if result.device else "",
        "workload": str(unpack.workload_of(result)) if result.workload else "",
        "throughput": throughput,
        "hourly": hourly,
        "cost": hourly / (throughput * 3600) * 1e6 if hourly and throughput else None,
    }
