"""What `capture` found, and what `drift` made of it."""

import json
from collections.abc import Iterator

from tuner.core.metrics import figure
from tuner.core.units import duration_text
from tuner.production.drift import Check, Drift, FleetDrift
from tuner.production.observed import Traffic
from tuner.report.markup import markdown_code, markdown_table, markdown_text, printable
from tuner.report.phrases import counted
from tuner.report.several import folder_of, mark_of_status, said_once, tally
from tuner.report.tables import table

_TITLES = {
    "input_tokens": "Prompts, mean tokens",
    "output_tokens": "Answers, mean tokens",
    "prefix_hit_rate": "Prefix hits",
    "peak_rate": "Capacity and peak, requests/s",
    "engine_version": "Engine",
}


def capture_lines(traffic: Traffic, output: str) -> list[str]:
    hits = traffic.prefix_hit_rate
    limits = ", ".join(f"{name}: {value:.10g}" for name, value in traffic.latencies.items())
    facts = [
        ("Read", _what_was_read(traffic)),
        (
            "Rate",
            f"{figure(traffic.rate)} a second for one replica, and {figure(traffic.peak_rate)} at the peak",
        ),
        ("Lengths", f"{traffic.input_tokens:,} tokens in and {traffic.output_tokens:,} out, on average"),
        (
            "Shared",
            "not known, so only the turns of a session share text"
            if hits is None
            else f"{hits:.0%} of prompt tokens",
        ),
        *(("Note", note) for note in traffic.notes),
    ]
    lines = [f"{label + ':':<9}{printable(text)}" for label, text in facts]
    lines += [
        "",
        "For your spec:",
        f"  workload: {{trace: {json.dumps(output, ensure_ascii=False)}, speed: auto}}",
    ]
    return [*lines, f"  slo: {{{limits}}}   # what production has today"] if limits else lines


def drift_lines(drift: Drift | FleetDrift) -> list[str]:
    if isinstance(drift, FleetDrift):
        lines = [_fleet_verdict(drift), "", *table(_fleet_rows(drift), "left")]
        lines += ["", *notes] if (notes := _fleet_notes(drift)) else []
        lines += ["", "To retune:", *(f"  {c}" for c in commands)] if (commands := _commands(drift)) else []
        return list(map(printable, lines))
    lines = [_verdict(drift), *_summary(drift), "", *table(_rows(drift), "left")]
    lines += ["", *(f"Note: {note}" for note in drift.traffic.notes)] if drift.traffic.notes else []
    lines += ["", "To retune:", *(f"  {command}" for command in drift.commands)] if drift.commands else []
    return list(map(printable, lines))


def drift_markdown(drift: Drift | FleetDrift) -> str:
    if isinstance(drift, FleetDrift):
        return _fleet_markdown(drift)
    blocks = [
        f"## {'❌' if drift.is_due else '✅'} {markdown_text(_verdict(drift))}",
        markdown_text(" ".join(_summary(drift))),
        markdown_table(_rows(drift)),
        "\n".join(f"- {markdown_text(note)}" for note in drift.traffic.notes),
        *(["To retune:", markdown_code(drift.commands)] if drift.commands else []),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _fleet_markdown(fleet: FleetDrift) -> str:
    commands = _commands(fleet)
    blocks = [
        f"## {mark_of_status(fleet.exit_status)} {_fleet_verdict(fleet)}",
        markdown_table(_fleet_rows(fleet)),
        "\n".join(f"- {markdown_text(note)}" for note in _fleet_notes(fleet)),
        *(["To retune:", markdown_code(commands)] if commands else []),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _fleet_verdict(fleet: FleetDrift) -> str:
    return tally(_standing(row.drift) for row in fleet.results)


def _standing(drift: Drift | None) -> str:
    return "not checked" if drift is None else "due for a retune" if drift.is_due else "still suited"


def _fleet_rows(fleet: FleetDrift) -> list[list[str]]:
    rows = [["Result", "Model", "Device", "Verdict", "Headroom", "What moved"]]
    for row in fleet.results:
        if (own := row.drift) is None:
            rows.append([folder_of(row.path), row.model or "-", row.device or "-", _standing(own), "-", "-"])
            continue
        moved = (each for each in own.checks if each.state == "moved")
        changes = (
            f"{_TITLES.get(c.name, c.name)}: {_shown(c, c.tuned)} → {_shown(c, c.today)}" for c in moved
        )
        headroom = "-" if own.headroom is None else f"{own.headroom:.0%}"
        about = [folder_of(row.path), own.model, own.device]
        rows.append([*about, _standing(own), headroom, "; ".join(changes) or "nothing"])
    return [list(map(printable, row)) for row in rows]


def _fleet_notes(fleet: FleetDrift) -> list[str]:
    return said_once(
        {
            folder_of(row.path): row.drift.traffic.notes if row.drift else [str(row.error)]
            for row in fleet.results
        }
    )


def _commands(fleet: FleetDrift) -> list[str]:
    return [command for row in fleet.results if row.drift for command in row.drift.commands]


def _what_was_read(traffic: Traffic) -> str:
    to = f" to {traffic.model}" if traffic.model else ""
    replicas = "one replica" if traffic.replicas == 1 else f"{figure(traffic.replicas)} replicas"
    over = f"{duration_text(traffic.seconds)}, on {replicas}"
    return f"{counted(traffic.requests, 'request')}{to} in {over}"


def _verdict(drift: Drift) -> str:
    return (
        f"{drift.model} on {drift.device}: {'a retune is due' if drift.is_due else 'the config still suits'}"
    )


def _summary(drift: Drift) -> Iterator[str]:
    yield f"It read {_what_was_read(drift.traffic)}."
    if drift.headroom is not None and drift.headroom >= 0:
        yield f"At the tuned lengths, the peak can grow by {drift.headroom:.0%}."
    elif drift.headroom is not None and not any(
        c.name == "peak_rate" and c.state == "moved" for c in drift.checks
    ):
        yield "There is no headroom: the peak is at the capacity, as far as so few requests can tell."
    elif drift.headroom is not None:
        yield f"There is no headroom: the peak is {1 / (1 + drift.headroom) - 1:.0%} past the capacity."


def _rows(drift: Drift) -> list[list[str]]:
    rows = (
        [_TITLES.get(c.name, c.name), _shown(c, c.tuned), _shown(c, c.today), _state(c)] for c in drift.checks
    )
    return [["Check", "Tuned for", "Today", "State"], *rows]


def _shown(check: Check, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:.0%}" if check.name == "prefix_hit_rate" else figure(value)


def _state(check: Check) -> str:
    if check.state == "unknown":
        is_version = check.name == "engine_version"
        return "unknown; give --engine-version" if is_version else "unclear" if check.today else "unknown"
    is_a_limit = check.name.endswith("_ms") or check.name == "peak_rate"
    return "exceeded" if check.state == "moved" and is_a_limit else check.state
