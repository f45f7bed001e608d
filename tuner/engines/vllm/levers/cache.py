"""How large the KV cache is, and what it keeps."""

import math
import re
from functools import partial
from typing import Any

from tuner.core.files import GIB
from tuner.core.flags import Bound, Flag, Prior
from tuner.core.secrets import references
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS
from tuner.engines.vllm.kv_cache import cache_costs
from tuner.engines.vllm.levers.common import Settings, has_own, tunable
from tuner.engines.vllm.weights import amount, per_device_gib

_size = partial(
    tunable,
    keeps_kernels=True,
    frees=-1,
    is_limit=True,
    sizes_cache=True,
    prior=Prior(spread=0.006, risk=0.02),
)
_LEAST_SHARED, _LEAST_OFFLOAD_GIB = 0.05, 4
_ADMISSION_WINDOW = 32  # requests
_FREE_AT_START = re.compile(
    r"\((?P<free>\d+(\.\d+)?)/(?P<total>\d+(\.\d+)?) GiB\) on startup is less than desired"
)


def _free_share(error: str) -> Bound | None:
    found = _FREE_AT_START.search(error)
    if not found or not float(found["total"]):
        return None
    return {"max": math.floor(100 * float(found["free"]) / float(found["total"])) / 100}


def shares_the_device(utilization: Any) -> bool:
    """A higher one is more likely a habit, as vLLM takes it too. One behind a reference may be either."""
    return bool(references(utilization)) or 0 < amount(utilization) <= 0.7


def _utilizations(study: TuningProblem) -> list[float]:
    """Where the default takes all that is left, any value could only shrink the cache."""
    takes_all = (study.defaults.of("gpu-memory-utilization") or 0) >= 1
    return [] if takes_all or study.device.is_cpu else [0.85, 0.9, 0.95]


def _admission_windows(study: TuningProblem) -> list[int]:
    """It lets a queue's requests whose prefix is cached go first, before others evict it."""
    can_queue = study.most_users >= _ADMISSION_WINDOW and not study.device.is_cpu
    return [_ADMISSION_WINDOW] if can_queue and study.shared_prefix >= _LEAST_SHARED else []


def _encoder_caches(study: TuningProblem) -> list[int]:
    """Later turns send their images again. By default, only one step's worth of them is kept."""
    usual = study.defaults.of("encoder-cache-size")
    return [4 * usual] if usual and study.sends_images and study.shared_prefix >= _LEAST_SHARED else []


def _caches_prefixes(study: TuningProblem, settings: Settings) -> bool:
    return settings.get("enable-prefix-caching") is not False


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
        choices=_utilizations,
        is_a_need=shares_the_device,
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
        keeps_kernels=True,
        is_submittable=True,
        prior=Prior(-0.03, -0.12, 0.1, risk=0.2, weight=lambda study: 0.1 + 2 * study.shared_prefix),
    ),
    tunable("enable-extensible-kv-cache", keeps_kernels=True, changes_memory=True),
    tunable(
        "cache-aware-admission-window",
        takes="integer",
        needs="kv_cache",
        choices=_admission_windows,
        only_if=_caches_prefixes,
        keeps_kernels=True,
        prior=Prior(0.0, -0.05, 0.05, risk=0.1),
        relieves="evictions",
    ),
    tunable("cache-aware-admission-threshold", keeps_kernels=True),
    tunable(
        "encoder-cache-size",
        takes="count",
        choices=_encoder_caches,
        keeps_kernels=True,
        frees=-0.5,
        prior=Prior(0.0, -0.02, 0.03, risk=0.1),
    ),
    Flag(
        "kv-offloading-size",
        needs="kv_cache",
        choices=_offload_sizes,
        only_if=_caches_prefixes,
        is_submittable=True,
        prior=Prior(-0.1, -0.3, 0.25),
        relieves="evictions",
    ),
)
