"""Prints the levels that `tuner bench` measured."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.core.errors import DONE, NO_VERDICT, NOTHING_WORKS
from tuner.core.metrics import figure
from tuner.core.point import Load
from tuner.core.traffic import POOLING_APIS, TrafficSummary
from tuner.report.tables import table
from tuner.report.workload import throughput_unit, traffic_lines

_STREAMED = ("ttft_p50_ms", "ttft_p95_ms", "tpot_p50_ms", "tpot_p95_ms", "e2e_p95_ms")
_POOLED = ("inputs_per_s", "e2e_p50_ms", "e2e_p95_ms")


def print_traffic(figures: dict[str, Any]) -> None:
    traffic = TrafficSummary.model_validate(figures)
    print(
        *traffic_lines(traffic), *(f"warning: {text}" for text in traffic.warnings), sep="\n", file=sys.stderr
    )


def print_levels(
    levels: Sequence[dict[str, Any]], traffic: dict[str, Any], *, as_json: bool, has_slo: bool
) -> None:
    loads = [Load.model_validate(level) for level in levels]
    if as_json:
        print(json.dumps({"levels": levels, "traffic": traffic}, indent=1))
    else:
        print("\n".join(_table_lines(loads, levels, traffic["api"], has_slo=has_slo)))
    has_choice = any(level.get("chosen") for level in levels)
    for load, level in zip(loads, levels, strict=True):
        if has_choice and not (level["chosen"] or "server_failed" in level["caveats"]):
            continue  # a step of the search
        missed = [f"It misses the limit on {name}." for name in level["broken_limits"]]
        for text in (*missed, *level["caveats"].values()):
            print(f"warning: {load}: {text}", file=sys.stderr)


def _table_lines(
    loads: Sequence[Load], levels: Sequence[dict[str, Any]], api: str, *, has_slo: bool
) -> Iterator[str]:
    rates = ("throughput", "requests_per_s", "goodput") if has_slo else ("throughput", "requests_per_s")
    columns = (*rates, *(_POOLED if api in POOLING_APIS else _STREAMED), "error_rate")
    rows = [["", "load", *(name.removesuffix("_ms") for name in columns), "requests"]]
    for load, level in zip(loads, levels, strict=True):
        figures = ["-" if level[name] is None else figure(level[name]) for name in columns]
        rows.append(["*" if level.get("chosen") else "", str(load), *figures, str(level["requests"])])
    yield from table(rows)
    yield f"Throughput is the server's {throughput_unit(api)}, and latencies are in ms."
    if not any("chosen" in level for level in levels):
        return
    if loads[0].is_open_loop:
        yield "* is the highest load within the SLO that the server keeps up with."
    else:
        yield "* is the highest load within the SLO or, where none limits a latency, the knee."


def exit_status(levels: Sequence[dict[str, Any]], *, has_slo: bool) -> int:
    if any("server_failed" in level["caveats"] for level in levels):
        return NO_VERDICT
    return NOTHING_WORKS if has_slo and all(level["broken_limits"] for level in levels) else DONE
