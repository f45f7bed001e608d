"""Simulated scenes made from a seed, with effects that the sampler's priors don't know or have backwards."""

import functools
import json
import math
import random
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.search.scenes import LLAMA_8B, QWEN3_32B, Scene
from benchmarks.search.simulator import Card, Flags, Level, Model, Simulator, Start, Traffic
from tests.support import shapes

_MODELS = (
    (LLAMA_8B, shapes.LLAMA_8B),
    (QWEN3_32B, shapes.QWEN3_32B),
    (Model(56.9, 0.11, 3.3, 48, 98304, 4, 151936), shapes.QWEN3_30B),
)
_CARDS = {
    "H100": Card(79.2, 3350, 989, link_us=10),
    "A100": Card(79.2, 2039, 312),
    "L40S": Card(44.4, 864, 362, link_us=60),
}
_SPACE: dict[str, list[Any]] = {
    "max-num-seqs": [None, 16, 64, 128, 512],
    "max-num-batched-tokens": [None, 512, 1024, 4096, 8192, 16384],
    "gpu-memory-utilization": [None, 0.85, 0.95],
    "enforce-eager": [None, True],
    "async-scheduling": [None, True],
    "block-size": [None, 32, 64],
    "attention-backend": [None, "FLASHINFER", "TRITON_ATTN"],
    "compilation-config": [None, {"cudagraph_mode": "PIECEWISE"}, {"cudagraph_mode": "FULL_DECODE_ONLY"}],
    "performance-mode": [None, "interactivity"],
    "vendor-fusion": [None, True],
}
# Their effects are computed. Any other setting may hold a surprise.
_LIMITS = ("max-num-seqs", "gpu-memory-utilization", "tensor-parallel-size", "max-model-len")
_SURPRISING, _LARGEST_SURPRISE = 0.25, 0.2  # the share of values, and a logarithm
_LIMITED = ("itl_p99_ms", "ttft_p95_ms", "tpot_p95_ms", "e2e_p95_ms", None)


@dataclass(frozen=True, eq=False)
class Surprising(Simulator):
    """It also has the gaps between tokens, which a prompt that is read in the same step stretches."""

    pair: tuple[tuple[str, Any], ...] = ()  # two settings that gain only together

    def settings(self, flags: Flags) -> dict[str, Any]:
        on = super().settings(flags)
        if "max-num-seqs" not in flags:  # vLLM lowers its own default to fit
            on["max-num-seqs"] = min(on["max-num-seqs"], on["max-num-batched-tokens"])
        return on

    def level(self, flags: Flags, start: Start, users: int) -> Level:
        level, on = super().level(flags, start, users), self.settings(flags)
        running, prompt = level.running, self.traffic.input_tokens - self.traffic.prefix_tokens
        chunk = min(prompt, max(32, on["max-num-batched-tokens"] - running))
        stalled_steps = (running - 1) * math.ceil(prompt / chunk) / self.traffic.output_tokens
        stall_s = self._prefill_s(on, chunk, running) if stalled_steps >= 0.01 else 0
        gap_ms = 1000 * (self._step_s(on, running) + stall_s) * self._slowness(on, running)
        return replace(level, metrics=level.metrics | {"itl_p99_ms": gap_ms})

    def _slowness(self, on: Flags, running: float) -> float:
        changed = ((name, v) for name, v in on.items() if name not in _LIMITS and v != self._usual.get(name))
        surprise = sum(_surprise(self.seed, name, json.dumps(value)) for name, value in changed)
        if self.pair and all(on.get(name) == value for name, value in self.pair):
            surprise -= _LARGEST_SURPRISE / 2
        return super()._slowness(on, running) * math.exp(surprise)

    @functools.cached_property
    def _usual(self) -> dict[str, Any]:
        return self.settings({})


@functools.cache
def _surprise(seed: str, name: str, value: str) -> float:
    rng = random.Random(f"{seed}/surprise/{name}/{value}")
    size = rng.choice((-1, 1)) * rng.uniform(0.25, 1) * _LARGEST_SURPRISE
    return size if rng.random() < _SURPRISING else 0.0


@functools.cache
def generated(seed: int) -> Scene:
    rng = random.Random(f"scene {seed}")
    (model, config), device = rng.choice(_MODELS), rng.choice(list(_CARDS))
    card = _CARDS[device]
    narrowest = next(width for width in (1, 2, 4) if 1.3 * model.gib / width < 0.8 * card.gib)
    prompt = rng.choice((300, 1000, 2000, 4000))
    traffic = Traffic(prompt, rng.choice((100, 250, 700)))
    choices = [(name, rng.choice(values[1:])) for name, values in _SPACE.items() if name not in _LIMITS]
    is_large = device == "H100"
    simulator = Surprising(
        f"generated {seed}",
        model,
        card,
        traffic,
        defaults={"max-num-seqs": 1024, "max-num-batched-tokens": 8192} if is_large else {},
        pair=tuple(rng.sample(choices, 2)) if rng.random() < 0.3 else (),
    )
    baseline: dict[str, Any] = {"max-model-len": 8192}
    if narrowest > 1:
        baseline["tensor-parallel-size"] = narrowest
    space = _SPACE | {"tensor-parallel-size": [width for width in (1, 2, 4) if width >= narrowest]}
    if is_large:
        space["max-num-batched-tokens"] = [None, 512, 1024, 2048, 4096, 16384]
    scene = Scene(
        simulator, config, device, 4, baseline, space, "auto", {}, noise=rng.choice((0.02, 0.03, 0.05))
    )
    return _with_a_limit(scene, rng)


def _with_a_limit(scene: Scene, rng: random.Random) -> Scene:
    """One that the baseline reaches at a moderate load, or else fixed numbers of users."""
    metric, simulator = rng.choice(_LIMITED), scene.simulator
    start = simulator.start(scene.baseline)
    if metric is None or start.error:
        return replace(scene, concurrency=[1, 8, 32, rng.choice((64, 128))])
    reached = simulator.level(scene.baseline, start, rng.choice((4, 8, 16, 32))).metrics[metric]
    # A prompt stalls the streams from two users on, so a limit that is any use lies below that stall.
    share = rng.uniform(0.4, 0.8) if metric == "itl_p99_ms" else 1
    alone = simulator.level(scene.baseline, start, 1).metrics[metric]
    return replace(scene, slo={metric: round(max(share * reached, 1.3 * alone), 1)})
