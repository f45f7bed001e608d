"""Reads a model's shape from its config.json, and the size of its weights from their headers if it can."""

from collections import Counter
from typing import Any

from tuner.core.shape import Bits, Shape
from tuner.models.config import ModelConfig, family_of, section, text_config, whole
from tuner.models.layers import Layers, Matrix
from tuner.models.quantization import UNQUANTIZED, Quantization
from tuner.models.tensors import Tensors, bytes_by_part

# Families whose layers are all described by the keys that are read here.
_FAMILIES = """
llama llama4 mistral ministral ministral3 mixtral phi phi3 phimoe gpt2 gpt_oss gemma gemma2 gemma3
gemma4 glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa minimax_m2 qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3
qwen3_moe qwen3_vl qwen3_vl_moe qwen3_next qwen3_5 qwen3_5_moe deepseek_v2 deepseek_v3 deepseek_v32
kimi_k2 kimi_linear granite granitemoe granitemoehybrid nemotron nemotron_h olmo2 olmo3 olmoe cohere
cohere2 starcoder2 smollm3 seed_oss exaone4 internlm2 internlm3 bert roberta xlm-roberta mpnet
"""
KNOWN_FAMILIES = tuple(_FAMILIES.split())
_WITH_AN_UNKNOWN_CACHE = ("deepseek_v4",)  # which compresses it by a ratio for each layer
_TIED = ("gemma", "gpt2", "cohere", "starcoder2", "smollm3", "bert", "roberta", "xlm-roberta", "mpnet")
_LARGEST_IMAGE = 16384  # tokens, where the resolution is free: the default of Qwen's processors
_MOST_LAYERS = 1000
_USUAL_ROUTED = 8  # experts for each token


def shape_of(config: ModelConfig, tensors: Tensors | None = None) -> Shape | None:
    """None where the config does not state the essentials."""
    text = text_config(config)
    layers, family = Layers(text), family_of(text)
    hidden, vocabulary = layers.hidden, whole(text, "vocab_size", "padded_vocab_size")
    if not (0 < layers.count < _MOST_LAYERS and hidden >= layers.heads > 0 and vocabulary):
        return None
    kinds = layers.kinds()[: max(1, layers.count - whole(text, "num_kv_shared_layers"))]
    matrices, quantization = list(layers.matrices()), Quantization(text)
    is_tied = bool(text.get("tie_word_embeddings", family.startswith(_TIED)))
    vision = section(config, "vision_config")
    parameters = _parameters(text, layers, matrices)
    parameters["embeddings"] = vocabulary * hidden * (1 if is_tied else 2)
    parameters["vision"] = _vision_parameters(vision, hidden)
    sizes = bytes_by_part(tensors or {}, layers.count)
    if sizes:
        bits = _bits_by_headers(sizes, is_tied=is_tied, has_experts=parameters["experts"] > 0)
        parameters["vision"] = parameters["vision"] or sizes["vision"] // 2
    else:
        bits = _bits_by_config(parameters, matrices, quantization, 0 if is_tied else vocabulary * hidden)
    return Shape(
        layers=layers.count,
        hidden=hidden,
        heads=layers.heads,
        kv_heads=layers.kv_heads,
        head_size=layers.head_size,
        full_heads=(layers.full_kv_heads, layers.full_head_size) if whole(text, "global_head_dim") else None,
        **_latent_sizes(text, layers.heads),
        ffn=layers.ffn or layers.expert_ffn or 4 * hidden,
        vocabulary=vocabulary,
        full_layers=kinds.count("full"),
        window_layers=kinds.count("window"),
        window=whole(text, "sliding_window", "attention_chunk_size"),
        state_layers=kinds.count("state"),
        state_bytes=kinds.count("state") * layers.state_bytes,
        tied_embeddings=is_tied,
        layer_parameters=parameters["layers"] + parameters["experts"],
        expert_parameters=parameters["experts"],
        expert_activations=_expert_activations(text, layers) if parameters["experts"] else 0,
        adapter_parameters=sum((each.inputs + each.outputs) * each.copies for each in matrices),
        vision_parameters=parameters["vision"],
        vision_activations=_vision_activations(config, vision),
        image_tokens=_LARGEST_IMAGE if "spatial_merge_size" in vision else 0,
        mtp_bytes=sizes["mtp"],
        stored_bytes=4 if text.get("torch_dtype", text.get("dtype")) == "float32" else 2,
        quantization=quantization.method,
        quantized_bits=quantization.bits,
        has_fp8_cache=quantization.has_fp8_cache,
        expert_blocks=layers.expert_ffn // quantization.block if quantization.block and layers.experts else 0,
        bits=Bits(**{part: bits[part] / count for part, count in parameters.items() if count}),
        is_from_headers=bool(sizes),
        is_known_family=family in KNOWN_FAMILIES,
        has_known_weights=family in (*KNOWN_FAMILIES, *_WITH_AN_UNKNOWN_CACHE),
    )


def _part(matrix: Matrix) -> str:
    return "experts" if matrix.is_routed else "layers"


def _parameters(text: ModelConfig, layers: Layers, matrices: list[Matrix]) -> Counter[str]:
    """Of the parts `layers` and `experts`."""
    own_table = whole(text, "vocab_size_per_layer_input") * whole(text, "hidden_size_per_layer_input")
    parameters = Counter(layers=own_table * layers.count)
    for matrix in matrices:
        parameters[_part(matrix)] += matrix.parameters
    return parameters


def _bits_by_config(
    parameters: Counter[str], matrices: list[Matrix], quantization: Quantization, head_parameters: int
) -> Counter[str]:
    """Of each part in all: what it would take unquantized, less what each matrix saves."""
    bits = Counter({part: UNQUANTIZED * count for part, count in parameters.items()})
    bits["embeddings"] -= int((UNQUANTIZED - quantization.bits_of("lm_head")) * head_parameters)
    for matrix in matrices:
        quantized = int(matrix.parameters * quantization.bits_of(matrix.name))
        bits[_part(matrix)] -= UNQUANTIZED * matrix.parameters - quantized
    return bits


def _bits_by_headers(sizes: Counter[str], *, is_tied: bool, has_experts: bool) -> Counter[str]:
    bits = Counter({part: 8 * size for part, size in sizes.items()})
    if not is_tied:
        bits["embeddings"] += bits["head"]
    if not has_experts:  # a dense model's matrices may be named like experts
        bits["layers"] += bits["experts"]
    return bits


def _latent_sizes(text: ModelConfig, heads: int) -> dict[str, Any]:
    """The fields of a `Shape` that only latent attention has."""
    rank, index = whole(text, "kv_lora_rank"), whole(text, "index_head_dim")
    if not rank:
        return {}
    return {
        "latent": rank + whole(text, "qk_rope_head_dim"),
        "expanded_latent": heads * (whole(text, "qk_nope_head_dim") + whole(text, "v_head_dim")),
        "index_bytes": index + 4 if index else 0,  # with a float32 scale
    }


def _expert_activations(text: ModelConfig, layers: Layers) -> int:
    routed = whole(text, "num_experts_per_tok", "num_experts_per_token", "top_k_experts") or _USUAL_ROUTED
    return routed * (2 * layers.expert_ffn + layers.expert_hidden)


def _vision_sizes(vision: ModelConfig) -> tuple[int, int, int]:
    """Its width, its feed-forward width, and the patches that are merged into a token."""
    width = whole(vision, "embed_dim", "hidden_size", "vt_hidden_size")
    ffn = whole(vision, "intermediate_size", "vt_intermediate_size") or 4 * width
    return width, ffn, (whole(vision, "spatial_merge_size", "pooling_kernel_size") or 1) ** 2


def _vision_parameters(vision: ModelConfig, hidden: int) -> int:
    width, ffn, patches = _vision_sizes(vision)
    is_gated = vision.get("hidden_act") == "silu" or "gemma4" in str(vision.get("model_type"))
    layer = 4 * width * width + (3 if is_gated else 2) * width * ffn
    merged = width * patches if "spatial_merge_size" in vision else 0
    mergers = 1 + len(deep) if isinstance(deep := vision.get("deepstack_visual_indexes"), list) else 1
    layers = whole(vision, "num_hidden_layers", "depth", "vt_num_hidden_layers")
    if not layers:
        return 0
    return layers * layer + mergers * (merged * merged + (merged or width) * hidden)


def _vision_activations(config: ModelConfig, vision: ModelConfig) -> int:
    width, ffn, patches = _vision_sizes(vision)
    side = whole(vision, "image_size") // (whole(vision, "patch_size") or 1)
    pooled = side * side // tokens if (tokens := whole(config, "mm_tokens_per_image")) else 0
    return (pooled or patches) * (2 * ffn + 6 * width)
