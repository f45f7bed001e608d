"""Reads a model's shape from its config.json."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.core.shape import Shape, WeightFormat

# Families whose layers are all described by the keys that are read here.
_KNOWN_FAMILIES = (
    *("llama", "mistral", "mixtral", "phi3", "gemma2", "gemma3_text", "glm4_moe"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "deepseek_v2", "deepseek_v3"),
)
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
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_FULL, _WINDOW, _STATE, _NONE = "full", "window", "state", "none"


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The language model's keys, wherever a multimodal config keeps them."""
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    merged = {**config, **next((part for part in nested if isinstance(part, dict)), {})}
    merged = {key: value for key, value in merged.items() if value is not None}
    if merged.get("model_type") in ("gemma3", "gemma3_text"):
        return _GEMMA3[None] | _GEMMA3.get(whole(merged, "hidden_size"), {}) | merged
    return merged


def whole(config: Mapping[str, Any], *keys: str) -> int:
    """The first of `keys` that holds a whole number above 0, or else 0."""
    return next((config[key] for key in keys if type(config.get(key)) is int and 0 < config[key] < 2**31), 0)


def shape_of(config: Mapping[str, Any]) -> Shape | None:
    """None where the config does not state the essentials."""
    text = text_config(config)
    layers = whole(text, "num_hidden_layers", "n_layer", "num_layers")
    hidden = whole(text, "hidden_size", "n_embd")
    heads = whole(text, *HEADS)
    vocabulary = whole(text, "vocab_size", "padded_vocab_size")
    if not (0 < layers < 10_000 and hidden >= heads > 0 and vocabulary):
        return None
    kv_heads = whole(text, "num_key_value_heads", "multi_query_group_num", "num_kv_heads")
    kv_heads = kv_heads or (1 if text.get("multi_query") is True else heads)
    head_size = whole(text, "head_dim", "kv_channels") or hidden // heads
    ffn = whole(text, "intermediate_size", "ffn_hidden_size", "n_inner")
    kinds, (state_parameters, state_bytes) = _layer_kinds(text, layers), _state_layer(text, hidden)
    attention = _latent_attention(text, hidden, heads) or 2 * hidden * head_size * (heads + kv_heads)
    dense, experts = _feed_forward(text, layers, hidden, ffn)
    attending = kinds.count(_FULL) + kinds.count(_WINDOW)
    method, bits = _quantization(text.get("quantization_config"))
    family = str(text.get("model_type"))
    return Shape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        latent=(rank := whole(text, "kv_lora_rank")) and rank + whole(text, "qk_rope_head_dim"),
        ffn=ffn or whole(text, "moe_intermediate_size") or 4 * hidden,
        vocabulary=vocabulary,
        full_layers=kinds.count(_FULL),
        window_layers=kinds.count(_WINDOW),
        window=whole(text, "sliding_window", "attention_chunk_size"),
        state_bytes=kinds.count(_STATE) * state_bytes,
        tied_embeddings=bool(text.get("tie_word_embeddings", family.startswith(("gemma", "gpt2")))),
        layer_parameters=attending * attention + kinds.count(_STATE) * state_parameters + dense + experts,
        expert_parameters=experts,
        vision_parameters=_vision(config.get("vision_config")),
        stored_bytes=4 if text.get("torch_dtype", text.get("dtype")) == "float32" else 2,
        quantization=method,
        quantized_bits=bits,
        is_known_family=family in _KNOWN_FAMILIES,
    )


def _layer_kinds(text: Mapping[str, Any], layers: int) -> list[str]:
    listed = text.get("layer_types") or text.get("layers_block_type")
    if isinstance(listed, list) and len(listed) == layers:
        words = {"sliding": _WINDOW, "chunked": _WINDOW, "linear": _STATE, "mamba": _STATE, "conv": _STATE}
        return [next((kind for word, kind in words.items() if word in str(name)), _FULL) for name in listed]
    if isinstance(pattern := text.get("hybrid_override_pattern"), str):
        return [{"*": _FULL, "M": _STATE}.get(letter, _NONE) for letter in pattern]
    if period := whole(text, "full_attention_interval", "attn_layer_period"):
        return [_STATE if (layer + 1) % period else _FULL for layer in range(layers)]
    family = str(text.get("model_type"))
    if not whole(text, "sliding_window") or text.get("use_sliding_window", "qwen" not in family) is False:
        return [_FULL] * layers
    period = whole(text, "sliding_window_pattern") or (2 if family == "gemma2" else layers + 1)
    return [_WINDOW if (layer + 1) % period else _FULL for layer in range(layers)]


def _latent_attention(text: Mapping[str, Any], hidden: int, heads: int) -> int:
    rank, query_rank = whole(text, "kv_lora_rank"), whole(text, "q_lora_rank")
    plain, rotary, value = (whole(text, f"{name}_head_dim") for name in ("qk_nope", "qk_rope", "v"))
    queries = heads * (plain + rotary)
    query = query_rank * (hidden + queries) if query_rank else hidden * queries
    return rank and query + hidden * (rank + rotary) + heads * (rank * (plain + value) + value * hidden)


def _state_layer(text: Mapping[str, Any], hidden: int) -> tuple[int, int]:
    """A layer's parameters, and its bytes per sequence: a float32 state and a convolution's."""
    if value_heads := whole(text, "linear_num_value_heads"):
        key_size = whole(text, "linear_key_head_dim")
        keys = whole(text, "linear_num_key_heads") * key_size
        values = value_heads * whole(text, "linear_value_head_dim")
        convolution = (2 * keys + values) * max(0, whole(text, "linear_conv_kernel_dim") - 1)
        return hidden * (2 * keys + 3 * values), 4 * values * key_size + 2 * convolution
    inner = whole(text, "mamba_num_heads") * whole(text, "mamba_head_dim")
    inner = inner or (whole(text, "mamba_expand") or 2) * hidden
    return 3 * hidden * inner, inner * (4 * whole(text, "mamba_d_state", "ssm_state_size") + 6)


def _feed_forward(text: Mapping[str, Any], layers: int, hidden: int, ffn: int) -> tuple[int, int]:
    """The parameters that every token passes, and those of the routed experts."""
    matrices = 3 if ffn and "n_embd" not in text else 2  # older models have no gate
    experts = whole(text, "num_experts", "num_local_experts", "n_routed_experts")
    if not experts:
        return layers * matrices * hidden * (ffn or 4 * hidden), 0
    size = whole(text, "moe_intermediate_size") or ffn
    only_dense = text.get("mlp_only_layers")
    dense = whole(text, "first_k_dense_replace") + (len(only_dense) if isinstance(only_dense, list) else 0)
    sparse = max(0, layers - dense) // (whole(text, "decoder_sparse_step", "interleave_moe_layer_step") or 1)
    shared = whole(text, "shared_expert_intermediate_size") or whole(text, "n_shared_experts") * size
    passed = 3 * hidden * ((layers - sparse) * ffn + sparse * shared) + sparse * hidden * experts
    return passed, 3 * hidden * size * experts * sparse


def _vision(vision: Any) -> int:
    if not isinstance(vision, dict):
        return 0
    hidden = whole(vision, "embed_dim", "hidden_size")
    layer = 4 * hidden * hidden + 2 * hidden * (whole(vision, "intermediate_size") or 4 * hidden)
    return whole(vision, "num_hidden_layers", "depth") * layer


def weight_format(config: Mapping[str, Any]) -> WeightFormat | None:
    """None where it is not quantized, or in some other way."""
    settings = text_config(config).get("quantization_config")
    method, bits = _quantization(settings)
    if not bits or method in ("bitsandbytes", "gguf", "mlx", "unknown"):
        return None
    is_float = re.search(r"fp[48]|'float'", str(settings).lower())
    formats: dict[int, WeightFormat] = {4: "fp4", 8: "fp8"} if is_float else {4: "int4", 8: "int8"}
    return formats.get(4 if 4 <= bits < 6 else int(bits))


def _quantization(settings: Any) -> tuple[str | None, float | None]:
    if not isinstance(settings, dict):
        return None, None
    method = str(settings.get("quant_method") or "unknown").lower()
    groups = settings.get("config_groups")
    group = next(iter(groups.values()), None) if isinstance(groups, dict) else None
    weights = group.get("weights") if isinstance(group, dict) else None
    weights = weights if isinstance(weights, dict) else settings
    name = f"{method} {settings.get('quant_algo')}".lower()
    is_4_bit = "fp4" in name or settings.get("load_in_4bit")
    is_8_bit = "8" in name or settings.get("load_in_8bit")
    bits = whole(weights, "bits", "num_bits", "w_bit") or (4 if is_4_bit else 8 if is_8_bit else 0)
    # Each group has a 16-bit scale and a zero point.
    group_size = whole(weights, "group_size", "q_group_size") or (128 if bits < 8 else 0)
    return method, bits + ((16 + bits) / group_size if group_size else 0) if bits else None
