"""Deployments in which different limits hold the load down."""

import itertools
from dataclasses import dataclass, field
from typing import Any

Flags = dict[str, Any]
# What config.json has apart from Qwen3-8B's.
MODELS = {
    "Qwen3-8B": {},
    "Qwen3-32B": {
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_attention_heads": 64,
        "num_hidden_layers": 64,
    },
}


@dataclass(frozen=True)
class Scene:
    model: str
    devices: int
    workload: dict[str, int]
    slo: dict[str, float]
    baseline: Flags = field(default_factory=dict)

    def grid(self) -> list[Flags]:
        """At a number of users, a lower `max-num-seqs` could only make some of them wait."""
        choices: dict[str, list[Any]] = {
            "max-num-batched-tokens": [512, 1024, 2048, 4096, 8192, 16384, 65536],
            "gpu-memory-utilization": [0.9, 0.95],
            "tensor-parallel-size": list(range(1, self.devices + 1)),
        }
        if "prefix_tokens" in self.workload:
            choices["enable-prefix-caching"] = [True, False]
        rows = itertools.product(*choices.values())
        return [self.baseline | dict(zip(choices, row, strict=True)) for row in rows]


SCENES = {
    "itl": Scene(
        "Qwen3-8B", 1, {"input_tokens": 2000, "output_tokens": 100}, {"ttft_p95_ms": 1500, "itl_p99_ms": 30}
    ),
    "ttft": Scene(
        "Qwen3-8B",
        1,
        {"input_tokens": 6000, "output_tokens": 50},
        {"ttft_p95_ms": 400},
        {"max-num-batched-tokens": 512},
    ),
    "tpot": Scene("Qwen3-32B", 2, {"input_tokens": 1000, "output_tokens": 100}, {"tpot_p95_ms": 30}),
    "cache": Scene(
        "Qwen3-32B",
        1,
        {"input_tokens": 2000, "output_tokens": 150},
        {"ttft_p95_ms": 2000},
        {"max-model-len": 4096},
    ),
    "reuse": Scene(
        "Qwen3-8B",
        1,
        {"input_tokens": 4000, "prefix_tokens": 3200, "output_tokens": 60},
        {"e2e_p95_ms": 1500},
        {"enable-prefix-caching": False},
    ),
    "rate": Scene(
        "Qwen3-8B",
        2,
        {"input_tokens": 2000, "output_tokens": 100, "request_rate": 5},
        {"ttft_p95_ms": 1500, "itl_p99_ms": 40},
        {"tensor-parallel-size": 2},
    ),
}
