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
_NEARLY_EQUAL = 1.25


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
    # A latent is not split, and heads are repeated once there are more devices than heads.
    values = shape.latent or 2 * max(1, shape.kv_heads // tensor) * shape.head_size
    layer = values * _cache_bytes(flags) / stages / count_in(flags, "decode-context-parallel-size")
    full, windowed = _padded(shape.full_layers, shape.window_layers)
    if flags.get("disable-hybrid-kv-cache-manager") or flags.get("disable-sliding-window"):
        full, windowed = shape.full_layers + shape.window_layers, 0
    state = _STATE_COPIES * shape.state_bytes / tensor / stages
    return CacheCosts(full * layer, windowed * layer, shape.window + batched_tokens if windowed else 0, state)


def _cache_bytes(flags: Mapping[str, Any]) -> float:
    name = str(flags.get("kv-cache-dtype", "auto"))
    sizes = {"8": 1, "4": 0.5, "bit": 0.5, "16": 2}
    return next((size for word, size in sizes.items() if word in name), value_bytes(flags))


def _padded(full: int, windowed: int) -> tuple[int, int]:
    """Layers are managed in groups of one size, and the last of each kind is filled up."""
    fewer, more = sorted((full, windowed))
    if not fewer:
        return full, windowed
    group = more if more < _NEARLY_EQUAL * fewer else fewer
    return math.ceil(full / group) * group, math.ceil(windowed / group) * group
