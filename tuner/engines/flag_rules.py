"""What the tuner knows about the engines' flags and variables. No name means two things."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from tuner.core.records import Config
from tuner.core.secrets import references

SHORT_NAMES = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "ep": "enable-expert-parallel",
    "q": "quantization",
    "O": "optimization-level",
    "cc": "compilation-config",
    "sc": "speculative-config",
    "ac": "attention-config",
    "ub": "ubatch-size",
    "np": "parallel",
    "fa": "flash-attn",
    "ngl": "n-gpu-layers",
    "gpu-layers": "n-gpu-layers",
    "ctk": "cache-type-k",
    "ctv": "cache-type-v",
}
REFUSED = {
    "model": "belongs at the top level of the spec, as 'model'.",
    "hf-repo": "belongs at the top level of the spec, as 'model'.",
    "config": "would hide flags from the search. Copy that file's entries into engine.flags.",
    "headless": "starts no API server, so there would be nothing to measure. Remove it.",
}
PARALLEL_FLAGS = (
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "data-parallel-size",
    "prefill-context-parallel-size",
)
# Where a spec searches over checkpoints, a config names its own under this flag.
CHECKPOINT = "model"
CACHE_TYPES = ("kv-cache-dtype", "cache-type-k", "cache-type-v")

# These change speed and memory but not what is served, so a default space may change or drop them.
PERFORMANCE_FLAGS = (
    *PARALLEL_FLAGS,
    "async-scheduling",
    "attention-backend",
    "block-size",
    "compilation-config",
    "cpu-offload-gb",
    "disable-custom-all-reduce",
    "distributed-executor-backend",
    "enable-chunked-prefill",
    "enable-expert-parallel",
    "enforce-eager",
    "gpu-memory-utilization",
    "kv-cache-dtype",
    "kv-cache-memory-bytes",
    "max-num-batched-tokens",
    "max-num-seqs",
    "max-seq-len-to-capture",
    "num-gpu-blocks-override",
    "num-scheduler-steps",
    "optimization-level",
    "swap-space",
    # llama.cpp
    "batch-size",
    "cache-type-k",
    "cache-type-v",
    "cpu-moe",
    "flash-attn",
    "mlock",
    "mmap",
    "n-cpu-moe",
    "n-gpu-layers",
    "parallel",
    "threads",
    "threads-batch",
    "ubatch-size",
)
PERFORMANCE_VARIABLES = (
    "OMP_NUM_THREADS",
    "VLLM_ATTENTION_BACKEND",
    "VLLM_CPU_KVCACHE_SPACE",
    "VLLM_CPU_NUM_OF_RESERVED_CPU",
    "VLLM_CPU_OMP_THREADS_BIND",
    "VLLM_ENABLE_V1_MULTIPROCESSING",
)

# Off by default in every version, and some have no `--no-` form: false means leaving them out.
_OFF_BY_DEFAULT = (
    "aggregate-engine-logging",
    "calculate-kv-scales",
    "cpu-moe",
    "disable-custom-all-reduce",
    "disable-log-requests",
    "disable-log-stats",
    "disable-sliding-window",
    "disable-uvicorn-access-log",
    "enable-auto-tool-choice",
    "enable-expert-parallel",
    "enable-lora",
    "enforce-eager",
    "mlock",
    "no-host",
    "trust-remote-code",
)
_DEFAULTS = {
    **dict.fromkeys(_OFF_BY_DEFAULT, False),
    **dict.fromkeys(PARALLEL_FLAGS, 1),
    "dtype": "auto",
    "kv-cache-dtype": "auto",
    "cpu-offload-gb": 0,
    "cache-type-k": "f16",
    "cache-type-v": "f16",
    "batch-size": 2048,
}
_COUNTS = (
    *PARALLEL_FLAGS,
    "block-size",
    "kv-cache-memory-bytes",
    "max-num-batched-tokens",
    "max-num-seqs",
    "num-gpu-blocks-override",
)
_LONGER_CONTEXT = ("hf-overrides", "rope-scaling", "rope-scale", "VLLM_ALLOW_LONG_MAX_MODEL_LEN")
_UNQUANTIZED = (None, "auto", "bfloat16", "float16", "bf16", "f16", "f32")
_NUMERICS = re.compile(
    r"dtype|quant|attention|attn|^spec|kv-scales|load-format|model-impl|moe.backend|linear.backend|hf-overrides"
    r"|rope|^tokenizer|flashinfer|fp[48]|marlin|aiter|deep_gemm|^model$|cache-type|custom_(ops|quant)",
    re.IGNORECASE,
)
_TEXT = re.compile(r"(^|-)(name|revision|template|dir|path|tokenizer|host|role|model|alias|tensor-split)$")
_WORD = re.compile(
    r"(^|-)(mode|backend|format|policy|strategy|level|dtype|parser|method|effort|flash-attn)$|^(fit|reasoning|log-colors)$"
)
_SWITCH = re.compile(r"(no|enable|disable|enforce|trust|use|skip|allow)-|async-scheduling$")
_SERVING_FLAG = re.compile(
    r"host|port|uds|root-path|ssl-.*|enable-ssl-refresh|disable-log-stats|otlp-.*"
    r"|api-prefix|log-(disable|file|colors)"
)
_SERVING_VARIABLE = re.compile(
    r"(CUDA|HIP|ROCR|ASCEND_RT|TOPS)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|(GLOO|NCCL)_SOCKET_IFNAME|(HF_HUB|TRANSFORMERS)_OFFLINE"
    r"|VLLM_(HOST_IP|PORT|NO_USAGE_STATS|DO_NOT_TRACK|CONFIGURE_LOGGING|LOGGING_\w+|CACHE_ROOT)"
    r"|(TORCHINDUCTOR|TRITON)_CACHE_DIR|LLAMA_ARG_(HOST|PORT)"
)
_TUNING_VARIABLE = re.compile(
    r"VLLM_\w+|OMP_NUM_THREADS|LD_PRELOAD|PYTORCH_(\w+_)?ALLOC_CONF|TASK_QUEUE_ENABLE|HCCL_OP_EXPANSION_MODE"
    r"|(GGML|LLAMA_ARG)_\w+"
)
# Kubernetes describes a service named vllm in such variables; the others say where, not how, it runs.
_BYSTANDER_VARIABLE = re.compile(r"VLLM_(\w+_)?(PORT|SERVICE)(_\w+)?|VLLM_CONFIG_ROOT")


def is_switch(name: str) -> bool:
    return _SWITCH.match(name) is not None and not name.endswith("-endpoints")


def is_negation(name: str) -> bool:
    return name.startswith("no-") and name != "no-host"  # which has nothing to do with --host


def takes_text(name: str) -> bool:
    """Whether `007` or `no` is a name here, not a number or a boolean."""
    return not is_switch(name) and _TEXT.search(name) is not None


def takes_word(name: str) -> bool:
    """Whether `on` and `off` are choices here, not booleans."""
    return not is_switch(name) and _WORD.search(name.replace("_", "-").rpartition(".")[2]) is not None


def takes_whole_number(name: str) -> bool:
    return name in (*_COUNTS, "max-model-len", "ctx-size", "batch-size", "parallel", "threads")


def takes_number(name: str) -> bool:
    return takes_whole_number(name) or name == "gpu-memory-utilization"


def value_problem(name: str, value: Any) -> str | None:
    """What a well-known flag expects, if `value` surely isn't that."""
    if references(value) and name not in PARALLEL_FLAGS:
        return None
    whole = type(value) is int
    if name in _COUNTS and not (whole and value > 0):
        return "expected a whole number of 1 or more"
    if name == "max-model-len" and not ((whole and value > 0) or value in (-1, "auto")):
        return "expected a number of tokens, such as 8192 or 8K, or auto"
    if takes_whole_number(name) and name != "max-model-len" and not whole:
        return "expected a whole number"
    if name == "gpu-memory-utilization" and not (type(value) in (int, float) and 0 < value <= 1):
        return "expected a share above 0 and up to 1, such as 0.9"
    if name in _OFF_BY_DEFAULT and not isinstance(value, bool):
        return "expected true or false"
    if name in ("distributed-executor-backend", "data-parallel-backend") and value == "ray":
        return "expected mp or uni: a trial runs on one node, and must not start a Ray cluster of its own"
    return None


def is_serving_flag(name: str) -> bool:
    """Whether it says where to listen or what to log. Trials override it and exports restore it."""
    return _SERVING_FLAG.fullmatch(name) is not None


def is_serving_variable(name: str) -> bool:
    return _SERVING_VARIABLE.fullmatch(name) is not None


def is_tuning_variable(name: str) -> bool:
    """Whether a variable of the surrounding shell changes what is measured, and so must be recorded."""
    ignored = is_serving_variable(name) or _BYSTANDER_VARIABLE.fullmatch(name)
    return not ignored and _TUNING_VARIABLE.fullmatch(name) is not None


def measured_part(config: Config) -> Config:
    return Config(
        flags={name: value for name, value in config.flags.items() if not is_serving_flag(name)},
        env={name: value for name, value in config.env.items() if not is_serving_variable(name)},
    )


def default_of(name: str) -> Any:
    """A flag's default, where that is the same in all versions; else None."""
    return _DEFAULTS.get(name)


def identity(config: Config) -> str:
    """Equal for two configs that the engine can't tell apart."""
    flags = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in config.flags.items()
        if value != default_of(name)
    }
    return json.dumps([flags, config.env], sort_keys=True)


def device_count(config: Config) -> int:
    return math.prod(int(config.flags.get(name, 1)) for name in PARALLEL_FLAGS)


def surely_refused(config: Config) -> bool:
    """Whether every version rejects this combination or cuts it down, so that a launch would be wasted."""
    flags = config.flags

    def is_below(one: str, other: str) -> bool:
        return (
            isinstance(flags.get(one), int)
            and isinstance(flags.get(other), int)
            and flags[one] < flags[other]
        )

    needs_flash_attention = flags.get("cache-type-v") not in _UNQUANTIZED and flags.get("flash-attn") == "off"
    return (
        is_below("max-num-batched-tokens", "max-num-seqs")
        or is_below("batch-size", "ubatch-size")
        or needs_flash_attention
    )


def is_lossy(config: Config, baseline: Config) -> bool:
    """Whether it quantizes something that the baseline does not. Another checkpoint is taken to."""
    return any(
        config.flags.get(name) not in (*_UNQUANTIZED, baseline.flags.get(name))
        for name in (*CACHE_TYPES, "quantization", CHECKPOINT)
    )


def stated_context(flags: Mapping[str, Any]) -> int | None:
    """The longest request that the flags allow, if they say. llama.cpp splits its context over its slots."""
    length, slots = flags.get("max-model-len", flags.get("ctx-size")), flags.get("parallel")
    if not isinstance(length, int) or length <= 0:
        return None
    return length // slots if isinstance(slots, int) and slots > 0 and not flags.get("kv-unified") else length


def extends_context(config: Config) -> bool:
    """Whether it may reach past the context that the model states."""
    return any(name.partition(".")[0] in _LONGER_CONTEXT for name in (*config.flags, *config.env))


def numerics(config: Config) -> dict[str, Any]:
    """The settings that can change what the model says."""
    settings = {**config.flags, **config.env}
    return {
        name: value
        for name, value in settings.items()
        if _NUMERICS.search(name) and value != default_of(name)
    }


def changed_settings(config: Config, baseline: Config) -> int:
    new, old = (
        {**flags, **env} for flags, env in (json.loads(identity(each)) for each in (config, baseline))
    )
    return sum(new.get(name) != old.get(name) for name in new | old)


def positive_form(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags with no false in them, since some versions drop a false in a config file silently."""
    positive = {}
    for name, value in flags.items():
        if value is not False or "." in name:
            positive[name] = value
        elif name not in _OFF_BY_DEFAULT:
            positive[f"no-{name}"] = True
    return positive
