"""The made-up vLLM, with the levers of the default space. It too shares no code with the tuner."""

import functools
import json
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.search.simulator import GIB, Flags, Level, Simulator, Start

# How far each value of these is from the default's speed, at most. Which way is seeded.
_QUIRKS = {"moe-backend": 0.12, "linear-backend": 0.05, "block-size": 0.02, "performance-mode": 0.02}
_HOST_BYTES_PER_S = 40e9
_API_SERVER_S = 4e-5  # to send one chunk
_FP8 = 0.52


@dataclass(frozen=True, eq=False)
class LeverSimulator(Simulator):
    # By name, a checkpoint's size as a share of the model's, and how fast it computes beside it.
    checkpoints: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fp8_speed: float = 0.8  # of weights that are quantized at load
    accepted: Mapping[str, float] = field(default_factory=dict)  # of each method's drafts
    # Each user comes back to this many conversations, whose history is that share of a prompt.
    conversations: int = 0
    history: float = 0.0

    def settings(self, flags: Flags) -> dict[str, Any]:
        on = super().settings(flags)
        if on.get("performance-mode") == "throughput":
            on |= {
                name: 2 * on[name] for name in ("max-num-seqs", "max-num-batched-tokens") if name not in flags
            }
        if "max-num-seqs" not in flags:
            on["max-num-seqs"] = min(on["max-num-seqs"], on["max-num-batched-tokens"])
        return on

    def level(self, flags: Flags, start: Start, users: int) -> Level:
        on = self.settings(flags)
        wanted = users * self.conversations * self.traffic.input_tokens
        if not wanted or on.get("enable-prefix-caching") is False:
            return super().level(flags, start, users)
        ranks = min(on["tensor-parallel-size"], self.model.kv_heads)
        on_host = on.get("kv-offloading-size", 0) * GIB / (self._token_bytes(on) * ranks)
        hits, kept = (
            self.history * min(1, held / wanted) for held in (start.kv_tokens, max(start.kv_tokens, on_host))
        )
        found = super().level({**flags, "hits": hits, "reloaded": kept - hits}, start, users)
        return replace(found, prefix_hit_rate=hits)

    def _weights(self, on: Flags) -> tuple[float, float]:
        return (
            (_FP8, self.fp8_speed) if "quantization" in on else self.checkpoints.get(on.get("model"), (1, 1))
        )

    def _weights_gib(self, on: Flags) -> float:
        has_draft = on.get("speculative-config", {}).get("method") in ("mtp", "eagle3")
        return super()._weights_gib(on) * self._weights(on)[0] * (1.05 if has_draft else 1)

    def _token_bytes(self, on: Flags) -> float:
        return super()._token_bytes(on) / on.get("decode-context-parallel-size", 1)

    def _step_s(self, on: Flags, running: float) -> float:
        speculation = on.get("speculative-config", {})
        method, drafts = speculation.get("method"), speculation.get("num_speculative_tokens", 0)
        accepted = self.accepted.get(method, 0)
        step = Simulator._step_s(_computing(self, self._weights(on)[1], accepted), on, running)
        step *= 1 + 0.07 * drafts * (method != "ngram")
        step *= 1 + 0.05 * math.log2(on.get("decode-context-parallel-size", 1))
        step *= 1.06 if running * (1 + drafts) > on.get("max-cudagraph-capture-size", 512) else 1
        streaming = running * _API_SERVER_S / on.get("stream-interval", 1) / on.get("api-server-count", 1)
        return (step**4 + streaming**4) ** 0.25

    def _prefill_s(self, on: Flags, tokens: int, running: float) -> float:
        computed = tokens * (1 - on.get("hits", 0) - on.get("reloaded", 0))
        seconds = super()._prefill_s(on, round(computed), running) / self._weights(on)[1]
        reloading = tokens * on.get("reloaded", 0) * self._token_bytes(on) / _HOST_BYTES_PER_S
        return seconds * (1.03 if "kv-offloading-size" in on else 1) + reloading

    def _slowness(self, on: Flags, running: float) -> float:
        quirks = (
            reach * _quirk(self.seed, name, json.dumps(on[name]))
            for name, reach in _QUIRKS.items()
            if name in on
        )
        usual = {name: value for name, value in on.items() if name != "quantization"}
        return super()._slowness(usual, running) * math.exp(sum(quirks))


@functools.cache
def _computing(simulator: LeverSimulator, speed: float, accepted: float) -> LeverSimulator:
    card = replace(simulator.card, teraflops=simulator.card.teraflops * speed)
    return replace(simulator, card=card, traffic=replace(simulator.traffic, repeats=accepted))


@functools.cache
def _quirk(seed: str, name: str, value: str) -> float:
    return random.Random(f"{seed}/{name}/{value}").uniform(-1, 1)
