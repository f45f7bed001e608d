"""What `capture` found, and what `drift` made of it."""

import json
from collections.abc import Iterator

from tuner.core.metrics import figure
from tuner.core.units import duration_text
from tuner.production.drift import Check, Drift
from tuner.production.observed import Traffic
from tuner.report.markup import markdown_code, markdown_table, markdown_text, printable
from tuner.report.phrases import counted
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
        ("Shared", "not known, so the trace shares none" if hits is None else f"{hits:.0%} of prompt tokens"),
        *(("Note", note) for note in traffic.notes),
    ]
    lines = [f"{label + ':':<9}{printable(text)}" for label, text in facts]
    lines += [
        "",
        "For your spec:",
        f"  workload: {{trace: {json.dumps(output, ensure_ascii=False)}, speed: auto}}",
    ]
    return [*lines, f"  slo: {{{limits}}}   # what production has today"] if limits else lines


def drift_lines(drift: Drift) -> list[str]:
    lines = [_verdict(drift), *_summary(drift), "", *table(_rows(drift), "left")]
    lines += ["", *(f"Note: {note}" for note in drift.traffic.notes)] if drift.traffic.notes else []
    lines += ["", "To retune:", *(f"  {command}" for command in drift.commands)] if drift.commands else []
    return list(map(printable, lines))


def drift_markdown(drift: Drift) -> str:
    blocks = [
        f"## {'❌' if drift.is_due else '✅'} {markdown_text(_verdict(drift))}",
        markdown_text(" ".join(_summary(drift))),
        markdown_table(_rows(drift)),
        "\n".join(f"- {markdown_text(note)}" for note in drift.traffic.notes),
        *(["To retune:", markdown_code(drift.commands)] if drift.commands else []),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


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
