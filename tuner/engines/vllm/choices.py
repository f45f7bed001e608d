"""When each of vLLM's levers can pay, and which of its values are then worth a launch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tuner.devices.vendors import support_of
from tuner.engines.situation import Situation
from tuner.engines.vllm.versions import is_at_least

# The share of a device's memory that weights can take and leave room to serve.
_WEIGHTS_SHARE = 0.9
# The versions of vLLM that brought these.
_GRAPH_MODES, _ASYNC_BY_DEFAULT = (0, 12), (0, 14)
_UPSTREAM_GPUS = ("nvidia", "amd")
_CORES_PER_API_SERVER = 2


def by_device(
    *, cpu: Sequence[Any] = (), accelerator: Sequence[Any] = ()
) -> Callable[[Situation], list[Any]]:
    return lambda study: list(cpu if study.device.is_cpu else accelerator)


def scheduling(study: Situation) -> list[bool]:
    return [] if study.device.is_cpu else [not is_at_least(study.build.version, _ASYNC_BY_DEFAULT)]


def stages(study: Situation) -> list[int]:
    """Where one device holds the model, they only add latency."""
    return [2] if study.max_devices > 1 and _fewest_devices(study) > 1 else []


def expert_parallel(study: Situation) -> list[bool]:
    return [True] if study.max_devices > 1 and study.checkpoint.experts else []


def replicas(study: Situation) -> list[int]:
    """Replicas of a dense model are separate servers, which per-device figures already cover."""
    return [n for n in (2, 4, 8) if n <= study.max_devices and study.checkpoint.experts]


def tensor_widths(study: Situation) -> list[int]:
    widest = min(study.max_devices, support_of(study.device).widest_tensor_parallel)
    widths = [n for n in (1, 2, 4, 8, 16) if n <= widest and not (study.checkpoint.attention_heads or n) % n]
    spread = max([1, *stages(study), *replicas(study)])
    fitting = [n for n in widths if n * spread >= _fewest_devices(study)]
    is_too_small = study.checkpoint.is_encoder and 1 in fitting  # to gain from being split
    return [] if study.device.is_cpu or is_too_small else fitting or widths


def attention_backends(study: Situation) -> list[str]:
    vendor, shape, packages = study.device.vendor, study.checkpoint.shape, study.build.packages
    if vendor not in _UPSTREAM_GPUS:
        return []
    if shape and shape.latent:
        return ["TRITON_MLA"]
    has_flashinfer = not packages or "flashinfer-python" in packages.keys() - study.build.unusable
    return [*(["ROCM_AITER_FA"] if vendor == "amd" else ["FLASHINFER"] * has_flashinfer), "TRITON_ATTN"]


def graph_modes(study: Situation) -> list[dict[str, Any]]:
    is_set_by_hand = any(name.startswith("compilation-config") for name in study.baseline.flags)
    if (
        study.device.vendor not in _UPSTREAM_GPUS
        or is_set_by_hand
        or not is_at_least(study.build.version, _GRAPH_MODES)
    ):
        return []
    decode_only = {"cudagraph_mode": "FULL_DECODE_ONLY"}
    return [{"cudagraph_mode": "PIECEWISE"}, decode_only, decode_only | {"mode": 0}]  # 0 does not compile


def cache_types(study: Situation) -> list[str]:
    return ["fp8"] if study.allow_lossy and support_of(study.device).fp8_cache else []


def prefix_caching(study: Situation) -> list[bool]:
    """Made-up prompts share only a prefix that is stated, their earlier turns, or a trace's hashes."""
    traffic = study.traffic
    is_shared = traffic and (traffic.has_text or traffic.shared_prefix)
    return [study.baseline.flags.get("enable-prefix-caching") is False] if is_shared else []


def drafts(study: Situation) -> list[dict[str, Any]]:
    """Synthetic prompts repeat nothing that a draft could guess."""
    has_its_own = any(name.startswith("spec") for name in study.baseline.flags)
    if (
        has_its_own
        or not (study.traffic and study.traffic.has_text)
        or study.device.vendor not in _UPSTREAM_GPUS
    ):
        return []
    return [{"method": "ngram", "num_speculative_tokens": n, "prompt_lookup_max": 4} for n in (2, 5)]


def api_servers(study: Situation) -> list[int]:
    """A small embedding model waits for the process that tokenizes its inputs and encodes its vectors."""
    is_wanted = study.workload.is_pooling and not study.device.is_cpu
    return [n for n in (2, 4) if is_wanted and _CORES_PER_API_SERVER * n <= study.host_cores]


def cpu_cache_sizes(study: Situation) -> list[str]:
    """Left alone the cache takes most of the host's memory, which is slow to claim and often not free."""
    is_sized = study.baseline.flags.keys() & {"kv-cache-memory-bytes", "gpu-memory-utilization"}
    if is_sized or not study.device.is_cpu:
        return []
    if not study.has_kv_cache:  # vLLM still refuses to start unless that much is free
        return ["1"]
    return [str(max(1, round(study.device.memory_gib * share))) for share in (0.15, 0.4)]


def _fewest_devices(study: Situation) -> float:
    lightest_gib = min(each.weights_gib for each in (study.checkpoint, *study.alternatives.values()))
    return lightest_gib / (study.device.memory_gib * _WEIGHTS_SHARE or math.inf)
