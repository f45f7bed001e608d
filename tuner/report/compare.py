"""What `tuner compare` prints."""

from collections.abc import Iterator
from typing import Any

import pandas

from tuner.core.metrics import figure, latency_limits
from tuner.core.units import plain
from tuner.report.differences import condition_name
from tuner.report.phrases import money, verdict_words
from tuner.report.tables import rows_of, table
from tuner.report.workload import throughput_unit

_USUAL_LATENCIES = ("ttft_p95_ms", "tpot_p95_ms", "e2e_p95_ms")


def comparison_rows(found: dict[str, Any]) -> list[list[str]]:
    """A column for each study, and a row for each thing that one of them has."""
    studies = found["studies"]
    limited = [name for study in studies for name in latency_limits(study["slo"])]
    latencies = list(dict.fromkeys([*_USUAL_LATENCIES, *limited]))
    columns = pandas.DataFrame(
        [_column(study, latencies) for study in studies], index=[s["label"] for s in studies]
    )
    return rows_of(columns.dropna(axis="columns", how="all").transpose())


def _column(study: dict[str, Any], latencies: list[str]) -> dict[str, str | None]:
    best, ratio, cost = (
        study["best"] or {"metrics": {}},
        study["ratio_to_first"],
        study["cost_per_million_tokens"],
    )
    capacity = _figure(study["capacity_per_replica"])
    return {
        **{key: study[key] for key in ("model", "device", "engine")},
        "measured": study["measured"] or None,
        "verdict": verdict_words(study["verdict"]),
        "devices per replica": _figure(best.get("devices")),
        "best at": best.get("load"),
        "launches": _figure(best.get("launches")),
        "tokens/s per device": _figure(study["throughput"]),
        "against the first": f"{ratio:.2f}x" if ratio else None,
        **{name: _figure(best["metrics"].get(name)) for name in latencies},
        "requests/s per replica": f"{capacity} (estimated)" if study["basis"] == "estimated" else capacity,
        "cost per 1M tokens": money(cost) if cost else None,
    }


def difference_rows(found: dict[str, Any]) -> list[list[str]]:
    """A row for each condition and each setting of the baseline that is not the same in all."""
    named = [(condition_name(each["what"]), each["values"]) for each in found["differences"]]
    named += [(f"the baseline's {each['what']}", each["values"]) for each in found["baselines"]]
    rows = [[name, *("-" if value is None else plain(value) for value in values)] for name, values in named]
    return [["what differs", *(study["label"] for study in found["studies"])], *rows] if rows else []


def comparison_notes(found: dict[str, Any]) -> Iterator[str]:
    studies = found["studies"]
    names = [study["label"] for study in studies]
    if found["differences"]:
        yield "They are not like for like: their workloads or SLOs differ."
    else:
        yield "They had the same workload and SLO, but did not run in turns, so a few percent may be noise."
    for unit in dict.fromkeys(throughput_unit(study["api"]) for study in studies):
        own = [study["label"] for study in studies if throughput_unit(study["api"]) == unit]
        yield f"Throughput is {unit}." if own == names else f"Throughput is {unit} for {'; '.join(own)}."
    if any(study["best"] and study["best"].get("request_rate") for study in studies):
        yield "At a rate, the table counts the tokens that the rate brings, whatever happened to arrive."
    yield from (f"{study['label']}: {study['shortfall']}" for study in studies if study["shortfall"])
    if warned := [study["label"] for study in studies if study["warnings"]]:
        yield f"Read the warnings in the report of: {'; '.join(warned)}."


def comparison_lines(found: dict[str, Any]) -> Iterator[str]:
    yield from table(comparison_rows(found))
    yield ""
    if rows := difference_rows(found):
        yield from [*table(rows), ""]
    yield from (f"{s['label']}: {s['changes'] or 'no config meets the SLO'}" for s in found["studies"])
    yield from comparison_notes(found)
    if found["page"]:
        yield f"Page: {found['page']}"


def _figure(value: float | None) -> str | None:
    return None if value is None else figure(value)
