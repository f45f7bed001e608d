"""The sizes that decide a model's memory."""

from typing import Literal

from tuner.core.record import Record

WeightFormat = Literal["fp8", "int8", "fp4", "int4"]


class Shape(Record):
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    latent: int = 0  # what MLA keeps of a token in a layer, in place of keys and values
    ffn: int
    vocabulary: int
    full_layers: int
    window_layers: int = 0
    window: int = 0
    state_bytes: int = 0  # that the linear-attention or Mamba layers keep of each sequence
    tied_embeddings: bool = False
    layer_parameters: int  # in all layers, the experts' included
    expert_parameters: int = 0
    vision_parameters: int = 0
    stored_bytes: int = 2  # of a value that is not quantized
    quantization: str | None = None
    quantized_bits: float | None = None  # of a weight, with its share of the scales
    is_known_family: bool = False
