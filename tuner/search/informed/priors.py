"""What each flag usually does. These are only priors: a few launches outweigh them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lore:
    """Effects are on the logarithm of a request's time: per doubling of a size, or else for setting it."""

    alone: float = 0.0
    crowded: float = 0.0
    spread: float = 0.2
    risk: float = 0.7  # how readily it is blamed for a failure other than of memory
    frees: int = 0  # 1 if more of it frees a device's memory, -1 if it takes more
    idle_under: str = ""  # a switch that makes it do nothing
    is_cache_size: bool = False
    is_limit: bool = False  # it acts only by capping the requests that run at once


_LIMIT = Lore(spread=0.006, risk=0.02, frees=-1, is_limit=True)
_CACHE = Lore(spread=0.006, risk=0.02, frees=-1, is_cache_size=True, is_limit=True)
_LORE = {
    "tensor-parallel-size": Lore(-0.45, -0.7, 0.14, risk=0.4, frees=1),
    "pipeline-parallel-size": Lore(0.03, -0.5, 0.14, risk=0.7, frees=1),
    "data-parallel-size": Lore(0.0, 0.0, 0.12, risk=0.7, frees=1),
    "enable-expert-parallel": Lore(spread=0.1, risk=1),
    "disable-custom-all-reduce": Lore(0.02, 0.01, 0.04, risk=0.2),
    "max-num-batched-tokens": Lore(-0.005, -0.025, 0.035, risk=0.05, frees=-1),
    "enable-chunked-prefill": Lore(spread=0.06, risk=0.4),
    "enforce-eager": Lore(0.25, 0.05, 0.15, risk=0.3, frees=1),
    "compilation-config": Lore(spread=0.06, risk=1, idle_under="enforce-eager"),
    "optimization-level": Lore(spread=0.06, risk=0.5, idle_under="enforce-eager"),
    "attention-backend": Lore(spread=0.09, risk=1),
    "VLLM_ATTENTION_BACKEND": Lore(spread=0.09, risk=1),
    "async-scheduling": Lore(-0.05, -0.04, 0.04, risk=0.5),
    "num-scheduler-steps": Lore(-0.02, -0.02, 0.03, risk=0.5),
    "enable-prefix-caching": Lore(-0.03, -0.12, 0.1, risk=0.2),
    "speculative-config": Lore(-0.1, 0.08, 0.18, risk=1),
    "kv-cache-dtype": Lore(0.0, -0.08, 0.08, risk=1),
    "cpu-offload-gb": Lore(0.5, 0.4, 0.25, risk=0.1, frees=1),
    "block-size": Lore(spread=0.02, risk=0.4),
    "swap-space": Lore(spread=0.004, risk=0.02),
    "dtype": Lore(spread=0.4, risk=1),
    "quantization": Lore(spread=0.2, risk=1.5),
    "model": Lore(spread=0.35, risk=1.5),
    "max-num-seqs": _LIMIT,
    "max-model-len": Lore(spread=0.01, risk=0.05, frees=-1),
    "gpu-memory-utilization": _CACHE,
    "kv-cache-memory-bytes": _CACHE,
    "num-gpu-blocks-override": _CACHE,
    "VLLM_CPU_KVCACHE_SPACE": _CACHE,
    # llama.cpp
    "parallel": Lore(spread=0.03, risk=0.05, frees=-1, is_limit=True),
    "ctx-size": Lore(spread=0.02, risk=0.05, frees=-1),
    "n-gpu-layers": Lore(-0.3, -0.3, 0.3, risk=0.1, frees=-1),
    "n-cpu-moe": Lore(0.2, 0.2, 0.2, risk=0.1, frees=1),
    "threads": Lore(-0.2, -0.3, 0.3, risk=0.05),
    "batch-size": Lore(spread=0.03, risk=0.05),
    "ubatch-size": Lore(0.0, -0.03, 0.06, risk=0.05, frees=-1),
    "mmap": Lore(spread=0.02, risk=0.1),
    "mlock": Lore(spread=0.02, risk=0.2),
}
_UNKNOWN = Lore()


def lore_of(name: str) -> Lore:
    return _LORE.get(name.partition(".")[0], _UNKNOWN)
