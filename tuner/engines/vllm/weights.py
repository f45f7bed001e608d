"""How much memory a checkpoint's weights take on each device."""

from collections.abc import Mapping
from typing import Any

from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.models.checkpoint import Checkpoint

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
# A checkpoint smaller than this share of its shapes is a placeholder, or has only begun to download.
_PLAUSIBLE_SHARE = 0.1
_QUANTIZED_SHARE = 0.7


def amount(value: Any) -> float:
    """0 for what is not a number, such as a ${NAME}."""
    try:
        return max(0.0, float(value)) if float(value) < 2**60 else 0.0
    except (TypeError, ValueError):
        return 0.0


def value_bytes(flags: Mapping[str, Any]) -> int:
    return 4 if flags.get("dtype") in ("float32", "float") else 2


def has_real_size(checkpoint: Checkpoint) -> bool:
    shape = checkpoint.shape
    return checkpoint.weights_gib > (_PLAUSIBLE_SHARE * _stored_gib(shape) if shape else 0)


def lacks_its_quantization(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> bool:
    """These methods only read weights that were quantized beforehand."""
    shape, method = checkpoint.shape, str(flags.get("quantization"))
    is_reader = any(word in method for word in ("awq", "gptq", "wna16"))
    if not is_reader or shape is None or shape.quantization:
        return False
    return not has_real_size(checkpoint) or checkpoint.weights_gib > _QUANTIZED_SHARE * _stored_gib(shape)


def per_device_gib(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> float:
    """On the fullest device, before any offload. The size on disk corrects what the shapes give."""
    tensor, stages = count_in(flags, "tensor-parallel-size"), count_in(flags, "pipeline-parallel-size")
    if (shape := checkpoint.shape) is None:
        return checkpoint.weights_gib / tensor / stages
    is_measured = has_real_size(checkpoint)
    correction = checkpoint.weights_gib / _stored_gib(shape) if is_measured else 1.0
    # A checkpoint far smaller than its shapes is quantized already, though its config does not say so.
    ignores_flag = correction < _QUANTIZED_SHARE or lacks_its_quantization(checkpoint, flags)
    method = "" if is_measured and ignores_flag else str(flags.get("quantization"))
    asked = next((bits for word, bits in _BITS_BY_FLAG.items() if word in method), None)
    bits = shape.quantized_bits or asked or 8 * value_bytes(flags)
    # Data-parallel ranks each hold the whole model but for its experts, which they share out.
    experts = shape.expert_parameters * (1 - 1 / count_in(flags, "data-parallel-size"))
    layers = (shape.layer_parameters - experts) * -(-shape.layers // stages) / shape.layers
    embeddings = shape.vocabulary * shape.hidden * (1 if shape.tied_embeddings or stages > 1 else 2)
    vision = 0 if flags.get("language-model-only") else shape.vision_parameters
    unquantized = (embeddings + vision) * value_bytes(flags)
    return correction * (layers * bits / 8 + unquantized) / tensor / GIB


def whole_gib(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> float:
    """On all devices together. Where only config.json is there, it comes from the shapes."""
    is_known = has_real_size(checkpoint) or checkpoint.shape is None
    as_stored = {"quantization": flags.get("quantization")}
    return checkpoint.weights_gib if is_known else per_device_gib(checkpoint, as_stored)


def _stored_gib(shape: Shape) -> float:
    embeddings = shape.vocabulary * shape.hidden * (1 if shape.tied_embeddings else 2)
    layers = shape.layer_parameters * (shape.quantized_bits or 8 * shape.stored_bytes) / 8
    return (layers + (embeddings + shape.vision_parameters) * shape.stored_bytes) / GIB
