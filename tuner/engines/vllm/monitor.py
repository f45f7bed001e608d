"""What a running vLLM says about itself, in its log and at /metrics."""

import asyncio
import re

from tuner.core.records import Load, Point
from tuner.core.units import number_in
from tuner.load.client import Client
from tuner.load.tester import LoadTester

_FIGURE = re.compile(
    r"^vllm:(?:gpu_|kv_)?(num_preemptions|prefix_cache_queries|prefix_cache_hits|num_requests_running"
    r"|num_requests_waiting|cache_usage_perc)(?:_total)?(?:\{.*\})? ([\d.e+-]+)$",
    re.MULTILINE,
)
_GAUGES = {
    "num_requests_running": "most_running",
    "num_requests_waiting": "most_waiting",
    "cache_usage_perc": "cache_usage",
}
# Each reading costs the server some milliseconds, so they get rarer.
_FIRST_READING_S, _RAREST_READING_S = 0.5, 5.0
_MEMORY_IN_LOG = {
    "weights_gib": re.compile(r"(?:Model loading|Loading model weights) took ([\d.]+) Gi?B"),
    "kv_gib": re.compile(r"Available KV cache memory: ([\d.]+) GiB"),
}
_CACHE_IN_LOG = re.compile(r"KV cache size: ([\d,]+) tokens")


def cache_tokens_in_line(line: str) -> int | None:
    found = _CACHE_IN_LOG.search(line)
    return int(found[1].replace(",", "")) if found else None


def cache_labels(metrics: str) -> dict[str, str]:
    info = re.search(r"^vllm:cache_config_info\{(.*)\}", metrics, re.MULTILINE)
    return dict(re.findall(r'(\w+)="([^"]*)"', info[1])) if info else {}


async def read_metrics(client: Client) -> str:
    response = await client.get("/metrics")
    return response.text if response and response.is_success else ""


def memory_in_line(line: str) -> dict[str, float]:
    found = {name: pattern.search(line) for name, pattern in _MEMORY_IN_LOG.items()}
    return {name: gib for name, match in found.items() if match and (gib := number_in(match[1])) is not None}


async def _figures(client: Client) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, text in _FIGURE.findall(await read_metrics(client)):  # one line per data-parallel engine
        value, earlier = number_in(text) or 0, totals.get(name, 0)
        totals[name] = max(earlier, value) if name == "cache_usage_perc" else earlier + value
    return totals


async def _watch_gauges(client: Client, peaks: dict[str, float]) -> None:
    pause_s = _FIRST_READING_S
    while True:
        await asyncio.sleep(pause_s)
        pause_s = min(1.5 * pause_s, _RAREST_READING_S)
        for name, value in (await _figures(client)).items():
            if field := _GAUGES.get(name):
                peaks[field] = max(
                    peaks.get(field, 0), round(value, 4) if field == "cache_usage" else int(value)
                )


async def measure_with_signals(tester: LoadTester, client: Client, load: Load) -> Point:
    before, signals = await _figures(client), dict[str, float]()
    watching = [asyncio.ensure_future(_watch_gauges(client, signals))] if before.keys() & _GAUGES else []
    try:
        point = await tester.measure(load)
    finally:
        for task in watching:
            task.cancel()
        await asyncio.gather(*watching, return_exceptions=True)
    change = {name: value - before.get(name, 0) for name, value in (await _figures(client)).items()}
    if "num_preemptions" in change:
        signals["preemptions"] = int(change["num_preemptions"])
    if queries := change.get("prefix_cache_queries"):
        signals["prefix_hit_rate"] = round(change.get("prefix_cache_hits", 0) / queries, 4)
    return point.model_copy(update=signals)
