"""`tuner capture` and `tuner drift`."""

from pathlib import Path
from typing import Annotated

import typer

import tuner
from tuner.cli.options import AsJson, option, say, show
from tuner.core.errors import BadInput

Source = Annotated[
    str, typer.Argument(help="The URL of Prometheus or of a vLLM's /metrics, or a request log.")
]
Model = Annotated[str | None, option("NAME", "Where it has several.")]
Labels = Annotated[list[str] | None, option("NAME=VALUE", "Only the series that have it.", "--label")]
Token = Annotated[str | None, option("TOKEN", "Or PROMETHEUS_TOKEN.", envvar="PROMETHEUS_TOKEN")]
Replicas = Annotated[int | None, option("N", "That served a log. Default: 1.")]
TimeUnit = Annotated[str | None, option("UNIT", "Of a log's timestamps: s, ms, us or ns.")]
PromptField = Annotated[str | None, option("NAME", "Where a log keeps its prompt.")]


def capture(
    source: Source,
    output: Annotated[str, option("FILE", "The trace, as JSONL. It may end in .gz.", "--output", "-o")],
    window: Annotated[str | None, option("7d", "Default: 7d, 10m of /metrics, or all of a log.")] = None,
    model: Model = None,
    labels: Labels = None,
    token: Token = None,
    replicas: Replicas = None,
    time_unit: TimeUnit = None,
    prompt_field: PromptField = None,
    as_json: AsJson = False,
) -> None:
    """Write production's traffic as a trace that holds no text."""
    from tuner.report.production import capture_lines

    traffic = tuner.capture(
        source,
        output,
        window=window,
        model=model,
        labels=_by_name(labels),
        token=token and token.strip(),
        replicas=replicas,
        time_unit=time_unit,
        prompt_field=prompt_field,
        on_progress=say,
    )
    show(traffic.model_dump(mode="json"), capture_lines(traffic, output), as_json)


def drift(
    results: Annotated[
        list[str], typer.Argument(metavar="RESULT...", help="result.json files, folders or specs' names.")
    ],
    source: Source,
    window: Annotated[str | None, option("1d", "Default: 1d, 10m of /metrics, or all of a log.")] = None,
    model: Model = None,
    labels: Labels = None,
    token: Token = None,
    replicas: Replicas = None,
    time_unit: TimeUnit = None,
    prompt_field: PromptField = None,
    engine_version: Annotated[
        str | None, option("V", "Production's, which Prometheus does not know.")
    ] = None,
    summary: Annotated[Path | None, option("FILE", "Write it as Markdown too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether results still suit production's traffic. It needs no device."""
    from tuner.api.results import is_a_fleet
    from tuner.report.markup import add_to_step_summary, write_summary
    from tuner.report.production import drift_lines, drift_markdown

    write_summary(summary, None)
    found = tuner.drift(
        results if is_a_fleet(results) else results[0],
        source,
        window=window,
        model=model,
        labels=_by_name(labels),
        token=token and token.strip(),
        replicas=replicas,
        time_unit=time_unit,
        prompt_field=prompt_field,
        engine_version=engine_version,
        on_progress=say,
    )
    show(found.model_dump(mode="json"), drift_lines(found), as_json)
    write_summary(summary, drift_markdown(found))
    add_to_step_summary(drift_markdown(found))
    raise typer.Exit(found.exit_status)


def _by_name(typed: list[str] | None) -> dict[str, str]:
    parts = [each.partition("=") for each in typed or []]
    if not all(equals for _, equals, _ in parts):
        raise BadInput("--label: expected NAME=VALUE, such as namespace=llm.")
    return {name.strip(): value for name, _, value in parts}
