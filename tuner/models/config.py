"""Reading a config.json, whose keys differ from family to family."""

from collections.abc import Mapping
from typing import Any

ModelConfig = Mapping[str, Any]
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")
# What Gemma 3's published configs leave to the library's defaults, by hidden size.
_GEMMA3 = {
    2560: {"num_attention_heads": 8, "num_key_value_heads": 4},
    None: {
        "head_dim": 256,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window_pattern": 6,
    },
}


def text_config(config: ModelConfig) -> dict[str, Any]:
    """The language model's keys, wherever a multimodal config keeps them."""
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    merged = {**config, **next((part for part in nested if isinstance(part, dict)), {})}
    merged = {key: value for key, value in merged.items() if value is not None}
    if merged.get("model_type") in ("gemma3", "gemma3_text"):
        return _GEMMA3[None] | _GEMMA3.get(whole(merged, "hidden_size"), {}) | merged
    return merged


def whole(config: ModelConfig, *keys: str) -> int:
    """The first of `keys` that holds a whole number above 0, or else 0."""
    return next((config[key] for key in keys if type(config.get(key)) is int and 0 < config[key] < 2**31), 0)


def section(config: ModelConfig, key: str) -> ModelConfig:
    return value if isinstance(value := config.get(key), dict) else {}


def items(config: ModelConfig, key: str) -> list[Any]:
    return value if isinstance(value := config.get(key), list) else []


def family_of(text: ModelConfig) -> str:
    return str(text.get("model_type")).removesuffix("_text")
