"""Scenes whose speeds and memory are aiconfigurator's predictions. Only the queue is added here."""

import functools
import json
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.search.predicting import BATCHED_TOKENS, BATCHES, PREDICTIONS
from benchmarks.search.scenes import FP8, LLAMA_8B, QWEN3_32B, Scene
from benchmarks.search.simulator import Card, Flags, Level, Model, Simulator, Start, Traffic
from tests.support import shapes

_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB."
_TAIL = 1.05  # it predicts means, and a p95 is taken to be this much more


@functools.cache
def _curves() -> dict[tuple, list[list[float]]]:
    """TTFT, TPOT and a device's GiB at each batch size, up to the last that fits."""
    rows = map(json.loads, PREDICTIONS.read_text().splitlines())
    return {(row["scene"], *row["key"]): row["curve"] for row in rows}


@dataclass(frozen=True, eq=False)
class Predicted(Simulator):
    def _curve(self, on: Flags) -> list[list[float]]:
        switches = (name in on for name in ("kv-cache-dtype", "quantization", "enable-expert-parallel"))
        return _curves()[(self.seed, on["tensor-parallel-size"], on["max-num-batched-tokens"], *switches)]

    def start(self, flags: Flags) -> Start:
        on, traffic = self.settings(flags), self.traffic
        if len(curve := self._curve(on)) < 2:
            return Start(_OOM, 0, 0, 0, 60)
        each = (curve[-1][2] - curve[0][2]) / (BATCHES[len(curve) - 1] - 1)
        weights = curve[0][2] - each
        kv_gib = self.card.gib * on["gpu-memory-utilization"] - weights
        tokens = int(max(0, kv_gib) / each * (traffic.input_tokens + traffic.output_tokens))
        error = "ValueError: No available memory for the cache blocks." * (tokens < on["max-model-len"])
        return Start(error or None, weights, kv_gib, tokens, 120)

    def level(self, flags: Flags, start: Start, users: int) -> Level:
        on, traffic = self.settings(flags), self.traffic
        curve, held = self._curve(on), start.kv_tokens / (traffic.input_tokens + traffic.output_tokens)
        running = max(1.0, min(users, on["max-num-seqs"], held))
        sizes, logs = np.log(BATCHES[: len(curve)]), np.log(curve)
        # Between its last batch that fits and the cache's size, its last stretch goes on.
        beyond = max(0.0, math.log(running) - sizes[-1]) / math.log(2) * (logs[-1] - logs[-2])
        first, tpot = (math.exp(np.interp(math.log(running), sizes, logs[:, n]) + beyond[n]) for n in (0, 1))
        service = first + tpot * (traffic.output_tokens - 1)
        total = service * users / running
        metrics = {
            "throughput": 1000 * users * traffic.output_tokens / total / self.devices(flags),
            "requests_per_s": 1000 * users / total,
            "error_rate": 0.0,
            "ttft_p95_ms": _TAIL * (first + total - service),
            "tpot_p95_ms": _TAIL * tpot,
            "e2e_mean_ms": total,
            "e2e_p95_ms": _TAIL * total,
        }
        return Level(metrics, round(running), users - round(running), min(1.0, running / held), False)


_SPACE = FP8 | {
    "quantization": [None, "fp8"],
    "max-num-seqs": [None, 16, 64, 128, 512],
    "max-num-batched-tokens": [None, *(count for count in BATCHED_TOKENS if count != 2048)],
    "gpu-memory-utilization": [None, 0.8, 0.95],
}
_H100 = Card(80, 3350, 989)
PREDICTED_SCENES = {
    "aic-h100-32b": Scene(
        Predicted("aic-h100-32b", QWEN3_32B, _H100, Traffic(2000, 300)),
        shapes.QWEN3_32B,
        "H100",
        8,
        {"tensor-parallel-size": 8, "max-model-len": 8192},
        _SPACE | {"tensor-parallel-size": [1, 2, 4, 8]},
        "auto",
        {"ttft_p95_ms": 2000, "tpot_p95_ms": 50},
    ),
    "aic-h200-moe": Scene(
        Predicted(
            "aic-h200-moe",
            Model(56.9, 0.1, 3.3, 48, 98304, 4, 151936),
            Card(141, 4800, 989),
            Traffic(4000, 200),
        ),
        shapes.QWEN3_30B,
        "H200",
        4,
        {"tensor-parallel-size": 2, "max-model-len": 8192, "max-num-seqs": 16},
        _SPACE | {"tensor-parallel-size": [1, 2, 4], "enable-expert-parallel": [None, True]},
        [1, 8, 32, 128],
        {"ttft_p95_ms": 3000},
    ),
    "aic-h100-8b": Scene(
        Predicted("aic-h100-8b", LLAMA_8B, _H100, Traffic(500, 150)),
        shapes.LLAMA_8B,
        "H100",
        2,
        {"max-model-len": 8192, "max-num-seqs": 64},
        _SPACE | {"tensor-parallel-size": [1, 2]},
        [1, 16, 64, 256],
        {},
    ),
}
