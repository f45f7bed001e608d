"""How much memory a checkpoint's weights take on each device."""

import math
from collections.abc import Mapping
from typing import Any

from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.shape import Bits, Shape
from tuner.models.checkpoint import Checkpoint
from tuner.models.stored_size import has_real_size, stored_bits, stored_gib, unquantized_gib

# For weights that are quantized as they load, or whose config does not say how they are.
_BITS_BY_FLAG = {
    "bitsandbytes": 4.5,
    "awq": 4.16,
    "gptq": 4.16,
    "wna16": 4.16,
    "fp4": 4.25,
    "w4": 4.16,
    "8": 8.0,
    "ascend": 8.0,
}
_QUANTIZED_SHARE = 0.7
_USUAL_RANK = 16


def amount(value: Any) -> float:
    """0 for what is not a number, such as a ${NAME}."""
    try:
        return max(0.0, float(value)) if float(value) < 2**60 else 0.0
    except (TypeError, ValueError):
        return 0.0


def value_bytes(flags: Mapping[str, Any]) -> int:
    return 4 if flags.get("dtype") in ("float32", "float") else 2


def lacks_its_quantization(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> bool:
    """These methods only read weights that were quantized beforehand."""
    shape, method = checkpoint.shape, str(flags.get("quantization"))
    is_reader = any(word in method for word in ("awq", "gptq", "wna16"))
    if not is_reader or shape is None or shape.quantization:
        return False
    if not has_real_size(checkpoint):
        return True
    return checkpoint.weights_gib > _QUANTIZED_SHARE * unquantized_gib(shape)


def is_known(checkpoint: Checkpoint) -> bool:
    """The shapes of an unknown architecture may be far off, so they give no figure by themselves."""
    shape = checkpoint.shape
    return has_real_size(checkpoint) or bool(shape and (shape.has_known_weights or shape.is_known_family))


def loads_vision(flags: Mapping[str, Any]) -> bool:
    limits = flags.get("limit-mm-per-prompt")
    images = limits.get("image") if isinstance(limits, dict) else flags.get("limit-mm-per-prompt.image")
    return not flags.get("language-model-only") and images != 0


def per_device_gib(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> float:
    """On the fullest device, before any offload. Without headers, the size on disk corrects the shapes."""
    tensor, stages = count_in(flags, "tensor-parallel-size"), count_in(flags, "pipeline-parallel-size")
    if (shape := checkpoint.shape) is None:
        return checkpoint.weights_gib / tensor / stages
    correction = 1.0
    if has_real_size(checkpoint) and not shape.is_from_headers:
        correction = checkpoint.weights_gib / stored_gib(shape)
    bits = _bits_as_loaded(checkpoint, shape, flags)
    # Data-parallel ranks each hold the whole model but for its experts, which they share out.
    experts = shape.expert_parameters * bits.experts / count_in(flags, "data-parallel-size")
    layers = (shape.layer_parameters - shape.expert_parameters) * bits.layers + experts
    tables = 1 if shape.tied_embeddings or stages > 1 else 2
    vision = shape.vision_parameters * bits.vision if loads_vision(flags) else 0
    if flags.get("mm-encoder-tp-mode") == "data":  # each device then holds the whole encoder
        vision *= tensor
    drafts = 8 * shape.mtp_bytes if _drafts_with_mtp(flags) else 0
    share = math.ceil(shape.layers / stages) / shape.layers
    total = layers * share + tables * shape.vocabulary * shape.hidden * bits.embeddings + vision + drafts
    return (correction * total / 8 / tensor + _adapters_bytes(shape, flags) * share) / GIB


def _drafts_with_mtp(flags: Mapping[str, Any]) -> bool:
    return any("mtp" in str(value) for name, value in flags.items() if name.startswith("spec"))


def _bits_as_loaded(checkpoint: Checkpoint, shape: Shape, flags: Mapping[str, Any]) -> Bits:
    bits = stored_bits(shape)
    if shape.quantized_bits:
        return bits
    method, widened = str(flags.get("quantization")), value_bytes(flags) / 2
    # A checkpoint far smaller than its shapes is quantized already, though its config does not say so.
    is_small = checkpoint.weights_gib < _QUANTIZED_SHARE * unquantized_gib(shape)
    if has_real_size(checkpoint) and (is_small or lacks_its_quantization(checkpoint, flags)):
        method = ""
    factor = next((asked / 16 for word, asked in _BITS_BY_FLAG.items() if word in method), widened)
    return Bits(
        layers=bits.layers * factor,
        experts=bits.experts * factor,
        embeddings=bits.embeddings * widened,
        vision=bits.vision * widened,
    )


def _adapters_bytes(shape: Shape, flags: Mapping[str, Any]) -> float:
    """vLLM sets aside every slot at the highest rank. Unless fully sharded, only one factor is split."""
    if not flags.get("enable-lora"):
        return 0
    split = 1 / count_in(flags, "tensor-parallel-size")
    slots = count_in(flags, "max-loras") * count_in(flags, "max-lora-rank", _USUAL_RANK)
    share = split if flags.get("fully-sharded-loras") else (1 + split) / 2
    return 2 * slots * shape.adapter_parameters * share


def whole_gib(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> float:
    """On all devices together. Where only config.json is there, it comes from the shapes."""
    is_measured = has_real_size(checkpoint) or checkpoint.shape is None
    as_stored = {"quantization": flags.get("quantization")}
    return checkpoint.weights_gib if is_measured else per_device_gib(checkpoint, as_stored)
