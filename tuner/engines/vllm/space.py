"""The flags and variables that are worth searching on vLLM."""

import copy
import math
import re
from typing import Any

from tuner.core.records import Config
from tuner.devices.device import DeviceKind
from tuner.devices.vendors import support_of
from tuner.engines.situation import Choices, Offering, Situation
from tuner.spec.workload import Workload, bounds

# The share of a device's memory that weights can take and leave room to serve.
_WEIGHTS_SHARE = 0.9
_USUAL_PROMPT, _LARGE_BATCH = 4000, 16384
# The versions of vLLM that brought these.
_GRAPH_MODES, _ASYNC_BY_DEFAULT = (0, 12), (0, 14)


def offer(situation: Situation) -> Offering:
    found = (
        _for_cpu(situation.baseline, situation.kind) if situation.kind.is_cpu else _for_accelerator(situation)
    )
    found.flags |= _for_real_prompts(situation)
    _fit_to_workload(found.flags, situation.workload)
    return found


def _for_real_prompts(situation: Situation) -> Choices:
    """Synthetic prompts share only the prefix that is stated, and repeat nothing that a draft could guess."""
    workload, own = situation.workload, situation.baseline.flags
    flags: Choices = {}
    if workload.prompts or workload.prefix_tokens:
        flags["enable-prefix-caching"] = [own.get("enable-prefix-caching") is False]
    can_speculate = situation.kind.vendor in ("nvidia", "amd") and not any(
        name.startswith("spec") for name in own
    )
    if workload.prompts and can_speculate:
        drafts = ({"method": "ngram", "num_speculative_tokens": n, "prompt_lookup_max": 4} for n in (2, 5))
        flags["speculative-config"] = list(drafts)
    return flags


def _fit_to_workload(flags: Choices, workload: Workload) -> None:
    """Of limits that the load never reaches, one is enough."""
    users = max((load.concurrency or math.inf for load in workload.levels), default=math.inf)
    prompt = bounds(workload.input_tokens)[1] if workload.input_tokens else _USUAL_PROMPT
    for name, needed in (("max-num-seqs", users), ("max-num-batched-tokens", users * prompt)):
        enough = min((choice for choice in flags[name] if choice >= needed), default=math.inf)
        flags[name] = [choice for choice in flags[name] if choice <= enough]
    if prompt > max(flags["max-num-batched-tokens"]) >= _LARGE_BATCH:
        flags["max-num-batched-tokens"].append(2 * _LARGE_BATCH)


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
    support = support_of(situation.kind)
    flags: Choices = {
        "max-num-seqs": [4, 16, 32, 64, 128, 256, 512, 1024],
        "max-num-batched-tokens": [512, 1024, 2048, 4096, 8192, _LARGE_BATCH],
        "gpu-memory-utilization": [0.85, 0.9, 0.95],
        "enforce-eager": [True],
        "async-scheduling": [not _is_at_least(situation, _ASYNC_BY_DEFAULT)],
        **_layouts(situation, support.widest_tensor_parallel),
        **_kernels(situation),
    }
    guesses: list[dict[str, Any]] = [
        {"enforce-eager": None},
        {"gpu-memory-utilization": 0.95, "max-num-batched-tokens": 8192},
        {f"env.{name}": choices[0] for name, choices in support.env.items()},
    ]
    if situation.allow_lossy and support.fp8_cache:
        flags["kv-cache-dtype"] = ["fp8"]
        guesses.append({"kv-cache-dtype": "fp8"})
    return Offering(flags | copy.deepcopy(support.flags), dict(support.env), guesses)


def _layouts(situation: Situation, widest_tensor_parallel: int) -> Choices:
    devices, heads = situation.max_devices, situation.checkpoint.attention_heads
    widths = [
        n for n in (1, 2, 4, 8, 16) if n <= min(devices, widest_tensor_parallel) and not (heads or n) % n
    ]
    fewest = situation.lightest_gib / (situation.kind.memory_gib * _WEIGHTS_SHARE or math.inf)
    flags: Choices = {}
    if devices > 1 and fewest > 1:  # where one device holds the model, stages only add latency
        flags["pipeline-parallel-size"] = [2]
    if devices > 1 and situation.checkpoint.experts:
        flags["enable-expert-parallel"] = [True]
        # Replicas of a dense model are separate servers, which per-device figures already cover.
        flags["data-parallel-size"] = [n for n in (2, 4, 8) if n <= devices]
    spread = max(max(flags.get(f"{way}-parallel-size", [1])) for way in ("pipeline", "data"))
    return flags | {"tensor-parallel-size": [n for n in widths if n * spread >= fewest] or widths}


def _kernels(situation: Situation) -> Choices:
    vendor, shape = situation.kind.vendor, situation.checkpoint.shape
    if vendor not in ("nvidia", "amd"):
        return {}
    flags: Choices = {"attention-backend": ["TRITON_MLA"]}
    if not (shape and shape.latent):
        has_flashinfer = "flashinfer-python" in situation.build.packages or not situation.build.packages
        second = ["ROCM_AITER_FA"] if vendor == "amd" else ["FLASHINFER"] * has_flashinfer
        flags["attention-backend"] = [*second, "TRITON_ATTN"]
    is_set_by_hand = any(name.startswith("compilation-config") for name in situation.baseline.flags)
    if _is_at_least(situation, _GRAPH_MODES) and not is_set_by_hand:
        flags["compilation-config"] = [
            {"cudagraph_mode": "PIECEWISE"},
            {"cudagraph_mode": "FULL_DECODE_ONLY"},
            {"cudagraph_mode": "FULL_DECODE_ONLY", "mode": 0},  # graphs without compiling
        ]
    return flags


def _is_at_least(situation: Situation, version: tuple[int, int]) -> bool:
    """A version that is not known is taken to be recent."""
    found = re.match(r"(\d+)\.(\d+)", situation.build.version)
    return found is None or (int(found[1]), int(found[2])) >= version
