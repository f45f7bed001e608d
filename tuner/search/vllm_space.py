"""The flags and variables that are worth searching on vLLM."""

from typing import Any

from tuner.devices.device import DeviceKind
from tuner.devices.vendors import support_of
from tuner.records import Config
from tuner.search.situation import Choices, Offering, Situation

# The share of a device's memory that weights can take and leave room to serve.
_WEIGHTS_SHARE = 0.9


def offer(situation: Situation) -> Offering:
    return (
        _for_cpu(situation.baseline, situation.kind) if situation.kind.is_cpu else _for_accelerator(situation)
    )


def _for_cpu(baseline: Config, kind: DeviceKind) -> Offering:
    flags: Choices = {
        "dtype": ["float32"],  # wider than any checkpoint, so it loses nothing
        "max-num-seqs": [16, 64, 256],
        "max-num-batched-tokens": [512, 1024, 4096, 8192],
        "block-size": [32, 64],
        "enforce-eager": [True],
    }
    env: Choices = {"VLLM_CPU_NUM_OF_RESERVED_CPU": ["0"], "VLLM_ENABLE_V1_MULTIPROCESSING": ["0"]}
    # Left alone the cache takes most of the host's memory, which is slow to claim and often not free.
    if "kv-cache-memory-bytes" not in baseline.flags and "gpu-memory-utilization" not in baseline.flags:
        env["VLLM_CPU_KVCACHE_SPACE"] = [str(max(1, round(kind.memory_gib * share))) for share in (0.15, 0.4)]
    all_cores: dict[str, Any] = {"env.VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
    if "VLLM_CPU_KVCACHE_SPACE" in env and "VLLM_CPU_KVCACHE_SPACE" not in baseline.env:
        all_cores["env.VLLM_CPU_KVCACHE_SPACE"] = env["VLLM_CPU_KVCACHE_SPACE"][0]
    # Without native bfloat16, the processor emulates it at a fraction of float32's speed.
    first = all_cores if kind.native_bfloat16 else all_cores | {"dtype": "float32"}
    return Offering(flags, env, [first, {"env.VLLM_ENABLE_V1_MULTIPROCESSING": "0"}])


def _for_accelerator(situation: Situation) -> Offering:
    support, heads = support_of(situation.kind), situation.checkpoint.attention_heads
    widest = min(situation.max_devices, support.widest_tensor_parallel)
    widths = [n for n in (1, 2, 4, 8, 16) if n <= widest and (heads is None or heads % n == 0)]
    holding = [n for n in widths if situation.lightest_gib <= n * situation.kind.memory_gib * _WEIGHTS_SHARE]
    flags: Choices = {
        "max-num-seqs": [16, 32, 64, 128, 256, 512],
        "max-num-batched-tokens": [1024, 2048, 4096, 8192, 16384],
        "gpu-memory-utilization": [0.85, 0.9, 0.95],
        "tensor-parallel-size": holding or widths,
        "enforce-eager": [True],
    }
    if situation.checkpoint.experts and situation.max_devices > 1:
        flags["enable-expert-parallel"] = [True]
    guesses: list[dict[str, Any]] = [
        {"enforce-eager": None},
        {"gpu-memory-utilization": 0.95, "max-num-batched-tokens": 8192},
        {f"env.{name}": choices[0] for name, choices in support.env.items()},
    ]
    if situation.allow_lossy and support.fp8_cache:
        flags["kv-cache-dtype"] = ["fp8"]
        guesses.append({"kv-cache-dtype": "fp8"})
    return Offering(flags | support.flags, dict(support.env), guesses)
