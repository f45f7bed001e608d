"""What `size` and `compare` print for a reader."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.core.errors import DONE, NO_VERDICT, NOTHING_WORKS
from tuner.core.metrics import figure, latency_limits
from tuner.report.differences import difference_text, differences, labels
from tuner.report.notices import sentence
from tuner.report.tables import table
from tuner.report.workload import throughput_unit
from tuner.sizing.options import Option, Sizing

_SHOWN_PER_WIDTH = 3
_USUAL_LATENCIES = ("ttft_p95_ms", "tpot_p95_ms", "e2e_p95_ms")
_BASES = {"measured": "measured", "searched": "measured, less a margin", "estimated": "estimated"}


def sizing_lines(found: dict[str, Any]) -> Iterator[str]:
    options, spare = found["options"], found["spare"]
    losing = f", even with {spare} replica{'s' * (spare > 1)} lost" * bool(spare)
    yield f"To serve {found['rate']:g} requests/s within the SLO{losing}, cheapest first:\n"
    shown = list(_leading(options))
    costs = ["per hour", "per 1M tokens"] * any(option["cost_per_hour"] for option in options)
    rows = [["", "replicas", "devices", "headroom", *costs, "requests/s each", "that figure is", "launches"]]
    for number, option in enumerate(shown, 1):
        cost = [_money(option["cost_per_hour"]), _money(option["cost_per_million_tokens"])][: len(costs)]
        size = [str(option["replicas"]), str(option["devices"]), f"{option['headroom']:.0%}"]
        each = [f"up to {figure(option['capacity_per_replica'])}", _BASES[option["basis"]]]
        rows.append([f"{number}.", *size, *cost, *each, "several" if option["confirmed"] else "one"])
    yield from table(rows)
    yield ""
    for number, option in enumerate(shown, 1):
        replica = f"{option['devices_per_replica']} x {option['device']}"
        yield f"{number}. {option['study']}, trial {option['trial']}, on {replica}: {option['changes']}"
    if left := len(options) - len(shown):
        yield f"--json lists {left} more, none cheaper than those shown."
    yield f"\nExport the first with:\n  {options[0]['export']}"
    yield "Note: Replicas were measured one at a time, and are taken to share the rate evenly."
    yield from (f"Note: {note}" for note in found["notes"])
    if check := found.get("check"):
        yield f"\nCheck of the first: {check['verdict']}. {check['reason']}"
        yield from (f"Warning: {caveat}" for caveat in check["caveats"])
        yield from [f"Log: {check['log']}"] * bool(check["log"] and not check["holds"])


def sizing_notes(sizing: Sizing, options: Sequence[Option]) -> Iterator[str]:
    results, names = sizing.results, labels(sizing.results)
    if any(option.estimated for option in options):
        yield (
            "Estimated options come from users who waited their turn, which hides the queues of random "
            "arrivals, so they err on the safe side. Tune with request_rate: auto for a tighter figure."
        )
    if any(option.basis == "measured" for option in options):
        yield "Measured options use the highest given rate that held. request_rate: auto may find more."
    if any(sizing.reuses_prefixes(option) for option in options):
        yield "Prompts reuse cached prefixes, so this assumes a router that keeps sessions together."
    if unpriced := sorted({option.device for option in options if option.cost_per_hour is None}):
        order = "last" if any(option.cost_per_hour for option in options) else "by their number of devices"
        yield f"Without a --price for {', '.join(unpriced)}, those options are listed {order}."
    for name, goal, rates in zip(names, sizing.goals, sizing.rates, strict=True):
        if not rates:
            yield f"{name} is left out: none of its measured points meets the SLO."
        elif not latency_limits(goal.slo):
            yield f"{name}: with no SLO on latency, it is sized only to keep up. Add one with --slo."
    first = options[0]
    yield from (sentence(each) for each in results[first.result].notices if each.trial == first.trial)
    if len({result.model for result in results}) > 1:
        yield "The results are of different models."
    for each in differences(results):
        yield f"The results differ in {difference_text(each, names)}."


def sizing_status(found: dict[str, Any]) -> int:
    verdict = found["check"]["verdict"] if found.get("check") else "holds"
    return {"holds": DONE, "inconclusive": NO_VERDICT}.get(verdict, NOTHING_WORKS)


def _leading(options: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The first few of each study and width, and each baseline."""
    widths = []
    for option in options:
        widths.append((option["study"], option["devices_per_replica"]))
        if widths.count(widths[-1]) <= _SHOWN_PER_WIDTH or option["changes"] == "the baseline":
            yield option


def comparison_rows(found: dict[str, Any]) -> list[list[str]]:
    """A column for each study, and a row for each thing that one of them has."""
    studies = found["studies"]
    bests = [study["best"] or {"metrics": {}} for study in studies]
    latencies = dict.fromkeys([*_USUAL_LATENCIES, *(n for s in studies for n in latency_limits(s["slo"]))])
    rows = {
        **{key: [study[key] for study in studies] for key in ("model", "device", "engine", "verdict")},
        "devices per replica": [best.get("devices") for best in bests],
        "best at": [best.get("load") for best in bests],
        "launches": [best.get("launches") for best in bests],
        "tokens/s per device": [study["throughput"] for study in studies],
        "against the first": [s["ratio_to_first"] and f"{s['ratio_to_first']:.2f}x" for s in studies],
        **{name: [best["metrics"].get(name) for best in bests] for name in latencies},
        "requests/s per replica": [
            study["basis"]
            and figure(study["capacity_per_replica"]) + " (estimated)" * (study["basis"] == "estimated")
            for study in studies
        ],
        "cost per 1M tokens": [
            _money(s["cost_per_million_tokens"]) if s["cost_per_million_tokens"] else None for s in studies
        ],
    }
    cells = ([name, *map(_cell, row)] for name, row in rows.items() if any(v is not None for v in row))
    return [["", *(study["label"] for study in studies)], *cells]


def comparison_notes(found: dict[str, Any]) -> Iterator[str]:
    studies = found["studies"]
    names = [study["label"] for study in studies]
    if found["differences"]:
        listed = ", and in ".join(difference_text(each, names) for each in found["differences"])
        yield f"They are not like for like: they differ in {listed}."
    if not found["differences"]:
        yield "They had the same workload and SLO, but did not run in turns, so a few percent may be noise."
    if found["baselines"]:
        listed = ", and in ".join(difference_text(each, names) for each in found["baselines"])
        yield f"Their baselines differ in {listed}."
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
    yield from (f"{s['label']}: {s['changes'] or 'no config meets the SLO'}" for s in found["studies"])
    yield from comparison_notes(found)
    if found["page"]:
        yield f"Page: {found['page']}"


def _money(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def _cell(value: Any) -> str:
    return "-" if value is None else value if isinstance(value, str) else figure(value)
