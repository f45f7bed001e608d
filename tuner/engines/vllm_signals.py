"""What a running vLLM says about itself, in its log and at /metrics."""

import re

from tuner.load.client import Client
from tuner.load.tester import LoadTester
from tuner.records import Load, Point

_COUNTER = re.compile(
    r"^vllm:(?:gpu_)?(num_preemptions|prefix_cache_queries|prefix_cache_hits)"
    r"(?:_total)?(?:\{.*\})? ([\d.e+]+)$",
    re.MULTILINE,
)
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


def _counters(text: str) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, value in _COUNTER.findall(text):  # one line per data-parallel engine
        totals[name] = totals.get(name, 0) + float(value)
    return totals


async def measure_with_signals(tester: LoadTester, client: Client, load: Load) -> Point:
    before = _counters(await read_metrics(client))
    point = await tester.measure(load)
    change = {
        name: value - before.get(name, 0) for name, value in _counters(await read_metrics(client)).items()
    }
    signals: dict[str, float] = {}
    if "num_preemptions" in change:
        signals["preemptions"] = int(change["num_preemptions"])
    if queries := change.get("prefix_cache_queries"):
        signals["prefix_hit_rate"] = round(change.get("prefix_cache_hits", 0) / queries, 4)
    return point.model_copy(update=signals)
