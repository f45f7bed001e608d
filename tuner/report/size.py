"""What `tuner size` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas

from tuner.core.errors import DONE, NO_VERDICT, NOTHING_WORKS
from tuner.core.metrics import figure, latency_limits
from tuner.report.differences import difference_text, differences, labels
from tuner.report.notices import sentence
from tuner.report.phrases import counted, money
from tuner.report.tables import rows_of, table
from tuner.sizing.options import Option, Sizing

_SHOWN_PER_WIDTH = 3
_BASES = {"measured": "measured", "searched": "measured, less a margin", "estimated": "estimated"}


def sizing_lines(found: dict[str, Any]) -> Iterator[str]:
    options, spare = found["options"], found["spare"]
    losing = f", even with {counted(spare, 'replica')} lost" if spare else ""
    yield f"To serve {found['rate']:g} requests/s within the SLO{losing}, cheapest first:\n"
    shown = _leading(pandas.DataFrame(options))
    yield from table(rows_of(_columns(shown)))
    yield ""
    for number, option in enumerate(shown.to_dict("records"), 1):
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
        if check["log"] and not check["holds"]:
            yield f"Log: {check['log']}"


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
        yield f"Without a price for {', '.join(unpriced)}, those options are listed {order}."
    for name, goal, rates in zip(names, sizing.goals, sizing.rates, strict=True):
        if not rates:
            yield f"{name} is left out: none of its measured points meets the SLO."
        elif not latency_limits(goal.slo):
            yield f"{name}: with no SLO on latency, it is sized only to keep up."
    first = options[0]
    yield from (sentence(each) for each in results[first.result].notices if each.trial == first.trial)
    if len({result.model for result in results}) > 1:
        yield "The results are of different models."
    for each in differences(results):
        yield f"The results differ in {difference_text(each, names)}."


def sizing_status(found: dict[str, Any]) -> int:
    verdict = found["check"]["verdict"] if found.get("check") else "holds"
    return {"holds": DONE, "inconclusive": NO_VERDICT}.get(verdict, NOTHING_WORKS)


def _leading(options: pandas.DataFrame) -> pandas.DataFrame:
    """The first few of each study and width, and each baseline."""
    place = options.groupby(["study", "devices_per_replica"]).cumcount()
    return options[(place < _SHOWN_PER_WIDTH) | (options["changes"] == "the baseline")]


def _columns(options: pandas.DataFrame) -> pandas.DataFrame:
    columns = pandas.DataFrame(
        {
            "replicas": options["replicas"],
            "devices": options["devices"],
            "headroom": options["headroom"].map("{:.0%}".format),
            "per hour": options["cost_per_hour"].map(money, na_action="ignore"),
            "per 1M tokens": options["cost_per_million_tokens"].map(money, na_action="ignore"),
            "requests/s each": options["capacity_per_replica"].map(lambda rate: f"up to {figure(rate)}"),
            "that figure is": options["basis"].map(_BASES),
            "launches": options["confirmed"].map({True: "several", False: "one"}),
        }
    )
    numbers = [f"{number}." for number in range(1, len(options) + 1)]
    return columns.dropna(axis="columns", how="all").set_axis(numbers)
