"""The space that a study gets where its spec gives none."""

from typing import Any

from tuner.devices.device import DeviceKind
from tuner.engines import vllm_flags
from tuner.models.checkpoint import Checkpoint
from tuner.records import Config
from tuner.search.definition import SearchSpace
from tuner.spec.schema import Spec

Choices = dict[str, list[Any]]
# The share of a device's memory that weights can take and leave room to serve.
_WEIGHTS_SHARE = 0.9


def default_space(
    spec: Spec, baseline: Config, kind: DeviceKind, checkpoint: Checkpoint, max_devices: int
) -> SearchSpace:
    if kind.is_cpu:
        flags, env, guesses = _for_cpu(baseline, kind)
    else:
        flags, env, guesses = _for_gpu(kind, checkpoint, max_devices, spec.allow_lossy)
    flags = _around(baseline.flags, flags, vllm_flags.PERFORMANCE_FLAGS, spec.engine.pin)
    env = _around(baseline.env, env, vllm_flags.PERFORMANCE_VARIABLES, spec.engine.pin)
    offered = flags | {f"env.{name}": choices for name, choices in env.items()}
    guesses = [
        {key: value for key, value in guess.items() if value in offered.get(key, [])} for guess in guesses
    ]
    return SearchSpace(flags=dict(flags), env=dict(env), first_guesses=[guess for guess in guesses if guess])


def _around(own: dict[str, Any], offered: Choices, droppable: tuple[str, ...], pinned: list[str]) -> Choices:
    """Adds the baseline's own value to each choice, and lets its other performance settings be dropped."""
    space = {}
    for name in dict.fromkeys([*offered, *(name for name in own if name in droppable)]):
        default = vllm_flags.default_of(name)
        choices: list[Any] = []
        for choice in [own.get(name), *offered.get(name, []), *[None] * (name in droppable)]:
            if (None if choice == default else choice) not in choices:
                choices.append(None if choice == default else choice)
        if name not in pinned and len(choices) > 1:
            space[name] = choices
    return space


def _for_cpu(baseline: Config, kind: DeviceKind) -> tuple[Choices, Choices, list[dict[str, Any]]]:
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
    return flags, env, [first, {"env.VLLM_ENABLE_V1_MULTIPROCESSING": "0"}]


def _for_gpu(
    kind: DeviceKind, checkpoint: Checkpoint, max_devices: int, allow_lossy: bool
) -> tuple[Choices, Choices, list[dict[str, Any]]]:
    heads = checkpoint.attention_heads
    widths = [n for n in (1, 2, 4, 8, 16) if n <= max_devices and (heads is None or heads % n == 0)]
    holding = [n for n in widths if checkpoint.weights_gib <= n * kind.memory_gib * _WEIGHTS_SHARE]
    flags: Choices = {
        "max-num-seqs": [16, 32, 64, 128, 256, 512],
        "max-num-batched-tokens": [1024, 2048, 4096, 8192, 16384],
        "gpu-memory-utilization": [0.85, 0.9, 0.95],
        "tensor-parallel-size": holding or widths,
        "enforce-eager": [True],
    }
    if checkpoint.experts and max_devices > 1:
        flags["enable-expert-parallel"] = [True]
    guesses: list[dict[str, Any]] = [
        {"enforce-eager": None},
        {"gpu-memory-utilization": 0.95, "max-num-batched-tokens": 8192},
    ]
    if allow_lossy:
        flags["kv-cache-dtype"] = ["fp8"]
        guesses.append({"kv-cache-dtype": "fp8"})
    return flags, {}, guesses
