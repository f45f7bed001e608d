"""What a request takes of vLLM's KV cache on each device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.engines.vllm.weights import value_bytes

# vLLM keeps two copies of a sequence's state, and takes the larger group of layers if it is this near.
_STATE_COPIES = 2
_NEARLY_EQUAL = 1.5


@dataclass(frozen=True)
class CacheCosts:
    """In bytes."""

    full_token: float
    window_token: float
    window: int  # the tokens that a sliding-window layer must hold at once
    state: float

    @property
    def token(self) -> float:
        return self.full_token + self.window_token

    def of_request(self, length: int) -> float:
        return self.full_token * length + self.window_token * min(length, self.window) + self.state

    def longest_in(self, size: float) -> float:
        if size < self.of_request(self.window):
            return max(0.0, (size - self.state) / self.token) if self.token else 0.0
        beyond = size - self.of_request(self.window)
        return self.window + beyond / self.full_token if self.full_token else math.inf


def cache_costs(shape: Shape, flags: Mapping[str, Any], batched_tokens: int) -> CacheCosts:
    tensor, stages = count_in(flags, "tensor-parallel-size"), count_in(flags, "pipeline-parallel-size")

    def layer(heads: int, size: int) -> float:
        # A latent is not split, and heads are repeated once there are more devices than heads.
        values = shape.latent or 2 * max(1, heads // tensor) * size
        whole = values * _cache_bytes(shape, flags) + shape.index_bytes
        return whole / stages / count_in(flags, "decode-context-parallel-size")

    of_window = layer(shape.kv_heads, shape.head_size)
    of_full = layer(*shape.full_heads) if shape.full_heads else of_window
    full: float
    full, windowed = _padded(shape.full_layers, shape.window_layers)
    if flags.get("disable-hybrid-kv-cache-manager") or flags.get("disable-sliding-window"):
        full, windowed = shape.full_layers + shape.window_layers * of_window / of_full, 0
    state = _STATE_COPIES * shape.state_bytes / tensor / stages
    return CacheCosts(
        full * of_full, windowed * of_window, shape.window + batched_tokens if windowed else 0, state
    )


def state_block_bytes(shape: Shape, flags: Mapping[str, Any]) -> float:
    """A block of a hybrid model's cache holds one sequence's state for a group of layers."""
    if not shape.state_layers:
        return 0
    devices = count_in(flags, "tensor-parallel-size") * count_in(flags, "pipeline-parallel-size")
    is_halved = "16" in str(flags.get("mamba-ssm-cache-dtype") or flags.get("mamba-cache-dtype"))
    group = _group(shape.full_layers or shape.state_layers, shape.state_layers)
    return shape.state_bytes / shape.state_layers * group / devices / (2 if is_halved else 1)


def _cache_bytes(shape: Shape, flags: Mapping[str, Any]) -> float:
    name = str(flags.get("kv-cache-dtype", "auto"))
    sizes = {"fp4": 0.5, "8": 1, "4": 0.5, "bit": 0.5, "16": 2}
    return next(
        (size for word, size in sizes.items() if word in name),
        1 if shape.has_fp8_cache else value_bytes(flags),
    )


def _padded(full: int, windowed: int) -> tuple[int, int]:
    """Layers are managed in groups of one size, and the last of each kind is filled up."""
    if not (full and windowed):
        return full, windowed
    group = _group(full, windowed)
    return math.ceil(full / group) * group, math.ceil(windowed / group) * group


def _group(*counts: int) -> int:
    return max(counts) if max(counts) < _NEARLY_EQUAL * min(counts) else min(counts)
