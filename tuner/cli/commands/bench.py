"""`tuner bench`."""

from typing import Annotated, Any

import typer

import tuner
from tuner.cli.options import AsJson, option, pairs, say


def bench(
    url: Annotated[str, typer.Argument(help="An OpenAI-compatible server, such as http://localhost:8000.")],
    model: Annotated[str | None, option("M", "Its served name. Default: the first.")] = None,
    input_tokens: Annotated[str | None, option("N", "Or a range, as in 200-800.")] = None,
    output_tokens: Annotated[str | None, option("N", "Or a range.")] = None,
    prefix_tokens: Annotated[str | None, option("N", "Shared by all prompts.")] = None,
    preset: Annotated[str | None, option("NAME", "chat, code, rag, long-context, batch, agent.")] = None,
    prompts: Annotated[
        str | None, option("FILE", "Prompts or a log: JSONL, JSON, CSV, Parquet, text.")
    ] = None,
    prompt_field: Annotated[str | None, option("NAME", "Its field or column.")] = None,
    ignore_fields: Annotated[str | None, option("NAMES", "Its fields that are not to be used.")] = None,
    trace: Annotated[str | None, option("FILE", "Replay its requests at their arrival times.")] = None,
    speed: Annotated[list[str] | None, option("X", "Of the trace, as in 2, 1,2,4 or auto.")] = None,
    time_unit: Annotated[str | None, option("UNIT", "Of its timestamps: s, ms, us or ns.")] = None,
    api: Annotated[str | None, option("API", "completions, chat, embeddings or rerank.", "--api")] = None,
    sampling: Annotated[list[str] | None, option("NAME=VALUE", "As in temperature=0.7.")] = None,
    turns: Annotated[str | None, option("N", "Of a session, or a range.")] = None,
    turn_tokens: Annotated[str | None, option("N", "What each later turn adds.")] = None,
    think_time: Annotated[str | None, option("2s", "Between an answer and the next turn.")] = None,
    images: Annotated[str | None, option("N", "In each chat request.")] = None,
    image_size: Annotated[str | None, option("WxH", "Default: 512x512.")] = None,
    inputs_per_request: Annotated[str | None, option("N", "Texts to embed or rank.")] = None,
    concurrency: Annotated[list[str] | None, option("N", "As in 1,8,32. Default: auto.")] = None,
    request_rate: Annotated[list[str] | None, option("R", "Poisson arrivals a second, or auto.")] = None,
    batch: Annotated[str | None, option("N", "Send this many at once.")] = None,
    duration: Annotated[str | None, option("10s", "Per level. Default: until steady.")] = None,
    slo: Annotated[list[str] | None, option("METRIC=LIMIT", "As in ttft_p95_ms=500.")] = None,
    api_key: Annotated[str | None, option("KEY", "Or VLLM_API_KEY.", envvar="VLLM_API_KEY")] = None,
    processes: Annotated[int | None, option("N", "Default: as needed.", min=1, max=64)] = None,
    timeout: Annotated[str, option("10m", "A request fails after this much silence.")] = "10m",
    as_json: AsJson = False,
) -> None:
    """Measure a server that is already running."""
    from tuner.report.bench import exit_status, print_levels, print_traffic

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
        "ignore_fields": ignore_fields,
        "trace": trace,
        "speed": ",".join(speed or []) or None,
        "time_unit": time_unit,
        "sampling": pairs(sampling) or None,
        "turns": turns,
        "turn_tokens": turn_tokens,
        "think_time": think_time,
        "images": images,
        "image_size": image_size,
        "inputs_per_request": inputs_per_request,
    }
    limits = pairs(slo)
    traffic: dict[str, Any] = {}

    def on_traffic(figures: dict[str, Any]) -> None:
        traffic.update(figures)
        print_traffic(figures)

    levels = tuner.bench(
        url,
        workload,
        model=model,
        slo=limits,
        api_key=api_key,
        processes=processes,
        timeout=timeout,
        on_level=lambda load: say(f"measuring {load}"),
        on_traffic=on_traffic,
        on_progress=say,
    )
    print_levels(levels, traffic, as_json=as_json, has_slo=bool(limits))
    raise typer.Exit(exit_status(levels, has_slo=bool(limits)))
