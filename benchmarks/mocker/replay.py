"""A config's true throughput, from the mocker on a virtual clock. It runs in the mocker's own Python.

It reads a scene's name, a model's folder and a list of configs as JSON, and prints a figure for each. Neither
the tuner's load client nor its load search has a part in them.
"""

import json
import math
import random
import sys
import tempfile
from collections.abc import Iterator
from statistics import fmean, quantiles
from typing import Any

from dynamo.mocker.args import parse_args
from dynamo.mocker.config import build_mocker_engine_args
from dynamo.replay.api import run_trace_replay

from benchmarks.mocker.flags import mocker_words
from benchmarks.mocker.scenes import SCENES, Flags, Scene

_WAVES, _ARRIVALS, _MOST_USERS = 8, 600, 256
_BLOCK = 400  # tokens that each hash of a trace stands for


def trace(load: dict[str, int], users: int) -> Iterator[dict[str, Any]]:
    """The first answers differ in length. Users who stayed in step would never stall each other."""
    rng, now_ms = random.Random(0), 0.0
    shared, blocks = load.get("prefix_tokens", 0) // _BLOCK, math.ceil(load["input_tokens"] / _BLOCK)
    for number in range(_WAVES * users or _ARRIVALS):
        share = (number + 1) / users if number < users else 1
        now_ms += 0 if users else 1000 * rng.expovariate(load["request_rate"])
        yield {
            "timestamp": round(now_ms),
            "input_length": load["input_tokens"],
            "output_length": math.ceil(share * load["output_tokens"]),
            "hash_ids": [
                block if block < shared else (number + 1) * blocks + block for block in range(blocks)
            ],
        }


def measure(scene: Scene, engine: dict[str, Any], users: int) -> float:
    """The server's tokens per second, or 0 where the SLO breaks. With no users, at the scene's rate."""
    load = scene.workload
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, trace(load, users)), sep="\n", file=file, flush=True)
        report = run_trace_replay(
            [file.name],
            extra_engine_args=engine,
            replay_concurrency=users or None,
            trace_block_size=_BLOCK,
            capture_per_request=True,
        )
    if any(each["terminal_status"] != "completed" for each in report.per_request):
        return 0
    requests = sorted(report.per_request, key=lambda each: each["arrival_time_ms"])
    steady = requests[2 * users : len(requests) - users]  # its users all start at once

    def p95(name: str) -> float:
        return quantiles((each[name] for each in steady), n=20, method="inclusive")[-1]

    metrics = {
        "ttft_p95_ms": p95("ttft_ms"),
        "tpot_p95_ms": p95("itl_ms"),
        "e2e_p95_ms": p95("e2e_latency_ms"),
    }
    metrics["itl_p99_ms"] = report.summary["p99_itl_ms"]
    if any(metrics[name] > limit for name, limit in scene.slo.items()):
        return 0
    rate = 1000 * users / fmean(each["e2e_latency_ms"] for each in steady) if users else load["request_rate"]
    return rate * load["output_tokens"]


def throughput(scene: Scene, model: str, flags: Flags) -> float:
    """Per device, at the best number of users."""
    try:
        engine = build_mocker_engine_args(parse_args(mocker_words(model, flags)))
    except ValueError:  # no room for a cache
        return 0
    devices = flags.get("tensor-parallel-size", 1)
    if "request_rate" in scene.workload:
        return measure(scene, engine, 0) / devices
    best, within, beyond = 0.0, 0, _MOST_USERS
    while beyond - within > 1:
        users = min(4 * within or 4, (within + beyond) // 2)
        found = measure(scene, engine, users)
        within, beyond = (users, beyond) if found else (within, users)
        best = max(best, found)
    return best / devices


if __name__ == "__main__":
    name, folder, configs = json.load(sys.stdin)
    print(json.dumps([round(throughput(SCENES[name], folder, flags), 1) for flags in configs]))
