"""What a model's weights should take on disk, by its shape."""

from tuner.core.files import GIB
from tuner.core.shape import Bits, Shape
from tuner.models.checkpoint import Checkpoint

# A checkpoint smaller than this share of its shapes is a placeholder, or has only begun to download.
_PLAUSIBLE_SHARE, _OF_AN_UNKNOWN_FAMILY = 0.1, 0.01


def has_real_size(checkpoint: Checkpoint) -> bool:
    shape = checkpoint.shape
    if shape is None or shape.is_from_headers:
        return checkpoint.weights_gib > 0
    least_share = _PLAUSIBLE_SHARE if shape.has_known_weights else _OF_AN_UNKNOWN_FAMILY
    return checkpoint.weights_gib > least_share * stored_gib(shape)


def stored_bits(shape: Shape) -> Bits:
    """Where the shape has no figure for each part, its one figure holds for all of its layers."""
    return shape.bits or Bits(layers=shape.quantized_bits or 16, experts=shape.quantized_bits or 16)


def stored_gib(shape: Shape) -> float:
    return _gib(shape, stored_bits(shape))


def unquantized_gib(shape: Shape) -> float:
    return _gib(shape, Bits())


def _gib(shape: Shape, bits: Bits) -> float:
    tables = 1 if shape.tied_embeddings else 2
    total_bits = (
        (shape.layer_parameters - shape.expert_parameters) * bits.layers
        + shape.expert_parameters * bits.experts
        + tables * shape.vocabulary * shape.hidden * bits.embeddings
        + shape.vision_parameters * bits.vision
    )
    widening = 1 if shape.quantized_bits else shape.stored_bytes / 2
    return total_bits / 8 * widening / GIB
