"""`tuner bench`."""

import sys
from typing import Annotated

import typer

from tuner.cli.options import AsJson, option, pairs


def bench(
    url: Annotated[str, typer.Argument(help="An OpenAI-compatible server, such as http://localhost:8000.")],
    model: Annotated[str | None, option("M", "Its served name. Default: the first.")] = None,
    input_tokens: Annotated[str | None, option("N", "Or a range, as in 200-800.")] = None,
    output_tokens: Annotated[str | None, option("N", "Or a range.")] = None,
    prefix_tokens: Annotated[str | None, option("N", "Shared by all prompts.")] = None,
    preset: Annotated[str | None, option("NAME", "chat, code, rag, long-context, batch.")] = None,
    prompts: Annotated[str | None, option("FILE", "JSONL, ShareGPT JSON or CSV.")] = None,
    prompt_field: Annotated[str | None, option("NAME", "Its field or column.")] = None,
    api: Annotated[str | None, option("API", "completions or chat.", "--api")] = None,
    concurrency: Annotated[list[str] | None, option("N", "As in 1,8,32. Default: auto.")] = None,
    request_rate: Annotated[list[str] | None, option("R", "Poisson arrivals a second.")] = None,
    batch: Annotated[str | None, option("N", "Send this many at once.")] = None,
    duration: Annotated[str | None, option("10s", "Per level. Default: until steady.")] = None,
    slo: Annotated[list[str] | None, option("METRIC=LIMIT", "As in ttft_p95_ms=500.")] = None,
    api_key: Annotated[str | None, option("KEY", "Or VLLM_API_KEY.", envvar="VLLM_API_KEY")] = None,
    processes: Annotated[int | None, option("N", "Default: as needed.", min=1, max=64)] = None,
    timeout: Annotated[str, option("10m", "A request fails after this much silence.")] = "10m",
    as_json: AsJson = False,
) -> None:
    """Measure a server that is already running."""
    from tuner.api import bench as measuring

    workload = {
        "preset": preset,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "prefix_tokens": prefix_tokens,
        "prompts": prompts,
        "prompt_field": prompt_field,
        "api": api,
        "concurrency": ",".join(concurrency or []) or None,
        "request_rate": ",".join(request_rate or []) or None,
        "batch": batch,
        "duration": duration,
    }
    limits = pairs(slo)
    levels = measuring.bench(
        url,
        workload,
        model=model,
        slo=limits,
        api_key=api_key,
        processes=processes,
        timeout=timeout,
        on_level=lambda load: print(f"measuring {load}", file=sys.stderr),
    )
    measuring.print_levels(levels, as_json=as_json)
    raise typer.Exit(measuring.exit_status(levels, has_slo=bool(limits)))
