"""How large the KV cache is, and what it keeps."""

import math
import re
from functools import partial

from tuner.core.files import GIB
from tuner.core.flags import Bound, Flag, Prior
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.kv_cache import cache_costs
from tuner.engines.vllm.levers.common import UPSTREAM_GPUS, by_device, has_own, tunable
from tuner.engines.vllm.weights import per_device_gib

_size = partial(tunable, frees=-1, is_limit=True, sizes_cache=True, prior=Prior(spread=0.006, risk=0.02))
_LEAST_SHARED, _LEAST_OFFLOAD_GIB = 0.05, 4
_FREE_AT_START = re.compile(r"\((?P<free>\d+(\.\d+)?)/(?P<total>\d+(\.\d+)?) GiB\) on startup")


def _free_share(error: str) -> Bound | None:
    found = _FREE_AT_START.search(error)
    if not found or not float(found["total"]):
        return None
    return {"max": math.floor(100 * float(found["free"]) / float(found["total"])) / 100}


def _prefix_caching(study: TuningProblem) -> list[bool]:
    """Made-up prompts share only a prefix that is stated, their earlier turns, or a trace's hashes."""
    is_shared = study.has_real_prompts or study.shared_prefix
    return [study.baseline.flags.get("enable-prefix-caching") is False] if is_shared else []


def _overflows(study: TuningProblem) -> bool:
    """Whether a fixed number of users needs more cache than the baseline has."""
    shape, flags = study.checkpoint.shape, study.baseline.flags
    if shape is None or study.most_users == math.inf:
        return False
    needed = study.most_users * cache_costs(shape, flags, 0).of_request(study.longest_request) / GIB
    return needed > study.device.memory_gib - per_device_gib(study.checkpoint, flags)


def _offload_sizes(study: TuningProblem) -> list[int]:
    """A power of two, so that it stays the same when the host reports a little less memory."""
    has_room = study.offload_gib >= _LEAST_OFFLOAD_GIB and study.device.vendor in UPSTREAM_GPUS
    can_pay = study.shared_prefix >= _LEAST_SHARED or _overflows(study)
    is_free = not has_own(study, "kv-transfer-config")
    return [2 ** int(math.log2(study.offload_gib))] if has_room and can_pay and is_free else []


def _cpu_sizes(study: TuningProblem) -> list[str]:
    """Left alone the cache takes most of the host's memory, which is slow to claim and often not free."""
    if has_own(study, "kv-cache-memory-bytes", "gpu-memory-utilization") or not study.device.is_cpu:
        return []
    if not study.has_kv_cache:  # vLLM still refuses to start unless that much is free
        return ["1"]
    return [str(max(1, round(study.device.memory_gib * share))) for share in (0.15, 0.4)]


LEVERS = (
    _size(
        "gpu-memory-utilization",
        needs="kv_cache",
        takes="share",
        bound_in_error=_free_share,
        choices=by_device(accelerator=[0.85, 0.9, 0.95]),
        prior=Prior(-0.1, -0.3, 0.006, risk=0.02),
        relieves="evictions",
    ),
    _size("kv-cache-memory-bytes", synonyms=("kv-cache-memory",), takes="count"),
    _size("num-gpu-blocks-override", takes="count"),
    _size("VLLM_CPU_KVCACHE_SPACE", needs="cpu", choices=_cpu_sizes),
    Flag(
        "enable-prefix-caching",
        needs="kv_cache",
        choices=_prefix_caching,
        is_submittable=True,
        prior=Prior(-0.03, -0.12, 0.1, risk=0.2, weight=lambda study: 0.1 + 2 * study.shared_prefix),
    ),
    Flag(
        "kv-offloading-size",
        needs="kv_cache",
        choices=_offload_sizes,
        only_if=lambda _, on: on.get("enable-prefix-caching") is not False,
        is_submittable=True,
        prior=Prior(-0.1, -0.3, 0.25),
        relieves="evictions",
    ),
)
