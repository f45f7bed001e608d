"""A made-up vLLM: a roofline model of speed, with memory cliffs and seeded quirks.

It shares no code with the tuner's memory arithmetic, and its sizes are off by 15 to 25% on purpose.
"""

import functools
import json
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

GIB = 2**30
Flags = Mapping[str, Any]
# How far each value of these is from the default's speed, at most. Which way is seeded.
QUIRKS = {
    "attention-backend": 0.14,
    "compilation-config": 0.08,
    "enable-expert-parallel": 0.15,
    "quantization": 0.2,
    "disable-custom-all-reduce": 0.05,
    "vendor-fusion": 0.12,
}


@dataclass(frozen=True)
class Model:
    gib: float
    active_share: float  # of the weights, that one token passes
    billions: float  # of parameters that one token passes
    layers: int
    token_bytes: int
    kv_heads: int
    vocabulary: int


@dataclass(frozen=True)
class Card:
    gib: float
    gb_per_s: float
    teraflops: float
    link_us: float = 15  # of one all-reduce
    taken_gib: float = 0.6  # by the driver, or a desktop


@dataclass(frozen=True)
class Traffic:
    input_tokens: int
    output_tokens: int
    prefix_tokens: int = 0
    repeats: float = 0.0  # the share of n-gram drafts that is accepted


@dataclass(frozen=True)
class Start:
    error: str | None
    weights_gib: float
    kv_gib: float
    kv_tokens: int
    seconds: float


@dataclass(frozen=True)
class Level:
    metrics: dict[str, float]
    running: int
    waiting: int
    cache_usage: float
    is_preempting: bool
    prefix_hit_rate: float | None = None


@dataclass(frozen=True, eq=False)
class Simulator:
    seed: str
    model: Model
    card: Card
    traffic: Traffic
    # Settings that don't go together, each with its error. Some errors name no flag.
    unsupported: tuple[tuple[Flags, str], ...] = ()
    quirks_only_hurt: bool = False
    defaults: Flags = field(default_factory=dict)
    # A later version works in a quarter more memory, and each quirk moves by half of a fresh draw.
    is_upgraded: bool = False

    @functools.cached_property
    def errors(self) -> dict[str, float]:
        rng = random.Random(self.seed)
        return {
            part: 1 + rng.choice((-1, 1)) * rng.uniform(0.15, 0.25) for part in ("weights", "token", "work")
        }

    def settings(self, flags: Flags) -> dict[str, Any]:
        usual = {"max-num-seqs": 256, "max-num-batched-tokens": 2048, "gpu-memory-utilization": 0.9}
        widths = dict.fromkeys(("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"), 1)
        return usual | widths | dict(self.defaults) | dict(flags)

    def devices(self, flags: Flags) -> int:
        return math.prod(flags.get(f"{way}-parallel-size", 1) for way in ("tensor", "pipeline", "data"))

    def start(self, flags: Flags) -> Start:
        on = self.settings(flags)
        seqs, batched, share = on["max-num-seqs"], on["max-num-batched-tokens"], on["gpu-memory-utilization"]
        weights, card = self._weights_gib(on) - on.get("cpu-offload-gb", 0), self.card
        work = self.errors["work"] * (0.5 + batched / 7000 + seqs * self.model.vocabulary * 1.2e-8)
        work += 1.4 * (on["tensor-parallel-size"] > 1) + 0.4 * ("speculative-config" in on)
        work *= 1.25 if self.is_upgraded else 1
        kv_gib = card.gib * share - weights - work
        if blocks := on.get("num-gpu-blocks-override"):
            kv_gib = blocks * 16 * self._token_bytes(on) / GIB
        # Graphs and the sampler's warm-up come on top of the budget.
        graphs = 0 if on.get("enforce-eager") else self.errors["work"] * card.gib**0.5 * (0.06 + seqs / 2500)
        peak = card.taken_gib + weights + work + kv_gib + graphs + seqs * self.model.vocabulary * 0.5e-8
        tokens = int(max(0, kv_gib) * GIB / self._token_bytes(on))
        error, seconds = self._error(on, weights, kv_gib, peak), 40 + 1.5 * self.model.gib
        seconds += 0 if on.get("enforce-eager") else 150
        return Start(error, weights, kv_gib, tokens, seconds * (0.6 if error else 1))

    def level(self, flags: Flags, start: Start, users: int) -> Level:
        on, traffic = self.settings(flags), self.traffic
        replicas, outputs = on["data-parallel-size"], traffic.output_tokens
        shared = traffic.prefix_tokens * on.get("enable-prefix-caching", True)
        held = (start.kv_tokens - shared) / (traffic.input_tokens - shared + 0.6 * outputs)
        asking = max(1.0, users / replicas)
        running = max(1.0, min(asking, on["max-num-seqs"], held))
        is_preempting = held < min(asking, on["max-num-seqs"])
        step, prefill = self._step_s(on, running), self._prefill_s(on, traffic.input_tokens - shared, running)
        prefill *= 1.35 if is_preempting else 1
        slowness = self._slowness(on, running)
        tpot = (step + (running - 1) * prefill / outputs) * slowness
        chunks = (traffic.input_tokens - shared) / on["max-num-batched-tokens"]
        first = (prefill * (1 + 0.25 * math.log(running)) + step * (1 + chunks)) * slowness
        service = prefill * slowness + outputs * tpot
        queued = service * (asking / running - 1)
        burst = 1 + 0.025 * math.log2(on["max-num-batched-tokens"] / 256) * min(1, running / 16)
        metrics = {
            "throughput": users * outputs / (service + queued) / self.devices(flags),
            "requests_per_s": users / (service + queued),
            "error_rate": 0.0,
            "ttft_p95_ms": 1000 * (1.3 * first + 1.1 * queued),
            "tpot_p95_ms": 1000 * tpot * burst,
            "e2e_mean_ms": 1000 * (service + queued),
            "e2e_p95_ms": 1000 * (service * (1.05 + 0.5 * (burst - 1)) + 1.1 * queued),
        }
        busy = min(users, round(running * replicas))
        return Level(metrics, busy, users - busy, min(1.0, running / held), is_preempting)

    def _weights_gib(self, on: Flags) -> float:
        experts_split = on["data-parallel-size"] if self.model.active_share < 1 else 1
        whole = self.model.gib * self.errors["weights"] * (0.08 + 0.92 / experts_split)
        return whole / on["tensor-parallel-size"] / on["pipeline-parallel-size"]

    def _token_bytes(self, on: Flags) -> float:
        split = min(on["tensor-parallel-size"], self.model.kv_heads) * on["pipeline-parallel-size"]
        return self.model.token_bytes * self.errors["token"] / split / (2 if "kv-cache-dtype" in on else 1)

    def _error(self, on: Flags, weights: float, kv_gib: float, peak: float) -> str | None:
        card, length, share = self.card, on["max-model-len"], on["gpu-memory-utilization"]
        free, needed = card.gib - card.taken_gib, length * self._token_bytes(on) / GIB
        if on["max-num-batched-tokens"] < on["max-num-seqs"]:
            sizes = on["max-num-batched-tokens"], on["max-num-seqs"]
            return (
                "Value error, max_num_batched_tokens ({}) must be greater than or equal to max_num_seqs ({})."
            ).format(*sizes)
        if card.gib * share > free:
            return (
                f"ValueError: Free memory on device ({free:.2f}/{card.gib:.2f} GiB) on startup is less than "
                f"desired GPU memory utilization ({share})."
            )
        for settings, error in self.unsupported:
            if all(on.get(name) == value for name, value in settings.items()):
                return error
        if weights > free:
            return "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB."
        if kv_gib <= 0:
            return "ValueError: No available memory for the cache blocks."
        if kv_gib < needed:
            return (
                f"ValueError: To serve at least one request with the model's max seq len ({length}), "
                f"({needed:.2f} GiB KV cache is needed, which is larger than the available KV cache memory "
                f"({kv_gib:.2f} GiB)."
            )
        return (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 0.50 GiB."
            if peak > card.gib
            else None
        )

    def _step_s(self, on: Flags, running: float) -> float:
        """Per token of each running request."""
        model, card, traffic = self.model, self.card, self.traffic
        tensor, stages = on["tensor-parallel-size"], on["pipeline-parallel-size"]
        drafts = on.get("speculative-config", {}).get("num_speculative_tokens", 0)
        batch = running / min(stages, running)
        touched = 1 - (1 - model.active_share) ** (batch * on["data-parallel-size"] * (1 + drafts))
        context = traffic.input_tokens + traffic.output_tokens / 2
        read = stages * (self._weights_gib(on) * GIB * touched + batch * context * self._token_bytes(on))
        compute = batch * (1 + drafts) * 2e9 * model.billions / (tensor * card.teraflops * 0.5e12)
        device = math.hypot(read / (card.gb_per_s * 0.75e9), compute) * (
            1.03 if "kv-cache-dtype" in on else 1
        )
        device += on.get("cpu-offload-gb", 0) * GIB * touched**0.5 / 24e9
        device += (
            2e-6
            * model.layers
            * card.link_us
            * math.log2(tensor * on["data-parallel-size"])
            * (1 + batch / 48)
        )
        device += 1.5e-3 * (stages - 1)
        launching = model.layers * (2.2e-4 if on.get("enforce-eager") else 1.5e-5)
        scheduling = (1e-3 + 2.5e-5 * batch + 4e-4 * bool(drafts) * batch**0.5) / on.get(
            "num-scheduler-steps", 1
        ) ** 0.7
        step = math.hypot(device, launching) + scheduling * (0.2 if on.get("async-scheduling") else 1)
        return step / sum(traffic.repeats**n for n in range(drafts + 1))

    def _prefill_s(self, on: Flags, tokens: int, running: float) -> float:
        chunk = max(32.0, on["max-num-batched-tokens"] - running)
        efficiency = (
            0.6
            * chunk
            / (chunk + 350 / self.model.active_share**0.4)
            / (1 + 0.12 * math.log2(on["tensor-parallel-size"]))
        )
        width = on["tensor-parallel-size"] * min(on["pipeline-parallel-size"], running) ** 0.85
        seconds = tokens * 2e9 * self.model.billions / (width * self.card.teraflops * 1e12 * efficiency)
        return seconds + on.get("cpu-offload-gb", 0) * GIB / 24e9 * tokens / chunk

    def _slowness(self, on: Flags, running: float) -> float:
        load, total = min(1.0, math.log(running) / math.log(128)), 0.0
        for name, reach in QUIRKS.items():
            if name in on and not (name == "compilation-config" and on.get("enforce-eager")):
                effect = 0.0
                for seed, share in ((self.seed, 1), (f"{self.seed}/upgraded", 0.5 * self.is_upgraded)):
                    alone, crowded, by_width = _quirk(
                        seed, name, json.dumps(on[name]), on["tensor-parallel-size"]
                    )
                    effect += share * reach * (alone * (1 - load) + crowded * load + 0.3 * by_width)
                total += abs(effect) if self.quirks_only_hurt else effect
        return math.exp(total)


@functools.cache
def _quirk(seed: str, name: str, value: str, width: int) -> tuple[float, float, float]:
    rng = random.Random(f"{seed}/{name}/{value}")
    common = rng.uniform(-0.7, 0.7)
    by_width = random.Random(f"{seed}/{name}/{value}/{width}").uniform(-1, 1)
    return common + rng.uniform(-0.4, 0.4), common + rng.uniform(-0.4, 0.4), by_width
