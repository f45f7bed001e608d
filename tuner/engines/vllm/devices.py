"""What vLLM does differently on each vendor's devices. The facts of the hardware are in tuner/devices/."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.core.shape import Shape, WeightFormat
from tuner.devices.device import DeviceKind
from tuner.devices.nvidia import compute_capability
from tuner.devices.vendors import capabilities_of

UPSTREAM_GPUS = ("nvidia", "amd")  # that vLLM itself supports, and not a plugin or a fork
_LOWEST_CAPABILITY: dict[WeightFormat, float] = {"fp8": 8.0, "fp4": 10.0, "int4": 7.5, "int8": 7.5}
_HYGON_KERNEL_HIDDEN = 7168  # DeepSeek-V3's


@dataclass(frozen=True)
class Support:
    """The defaults hold for a vendor that `SUPPORT` does not list."""

    # These replace the choices of the default space; an empty list takes the flag out of it.
    flags: dict[str, list[Any]] = field(default_factory=dict)
    env: dict[str, list[str]] = field(default_factory=dict)
    weight_formats: tuple[WeightFormat, ...] = ()  # that it runs well, best first
    refused_quantizations: tuple[str, ...] = ()
    fp8_cache: bool = True
    block_size: int = 16
    cache_share: float = 1.0  # of the memory that is left, which some builds don't all give to the cache
    widest_tensor_parallel: int = 16
    # Warnings about a config's flags and its model.
    pitfalls: Callable[[Mapping[str, Any], Shape | None], Iterable[str]] = lambda flags, shape: ()
    image: str = ""  # where vLLM's makers publish one


def support_of(kind: DeviceKind) -> Support:
    return SUPPORT[kind.vendor](kind) if kind.vendor in SUPPORT else Support()


def _nvidia(kind: DeviceKind) -> Support:
    capability = compute_capability(kind)
    return Support(
        weight_formats=tuple(name for name, lowest in _LOWEST_CAPABILITY.items() if capability >= lowest),
        refused_quantizations=("awq", "awq_marlin", "gptq_marlin") if capability < 7.5 else (),
        image="vllm/vllm-openai",
    )


def _amd(kind: DeviceKind) -> Support:
    hardware = capabilities_of(kind)
    support = Support(
        weight_formats=(*hardware.computes_in, "int4"),
        refused_quantizations=("bitsandbytes", "gptq_marlin"),
        image="vllm/vllm-openai-rocm",
    )
    if not has_aiter(kind):
        return support
    return replace(support, env={"VLLM_ROCM_USE_AITER": ["1"]})


def has_aiter(kind: DeviceKind) -> bool:
    """AMD's own library of kernels."""
    return capabilities_of(kind).generation.startswith("cdna")


def is_ascend_910(kind: DeviceKind) -> bool:
    return capabilities_of(kind).generation == "910"


def _ascend(kind: DeviceKind) -> Support:
    common = Support(
        weight_formats=("int8",),
        refused_quantizations=("awq", "awq_marlin", "gptq", "gptq_marlin", "bitsandbytes"),
        fp8_cache=False,
        block_size=128,
        pitfalls=_pitfalls_of_ascend,
    )
    if is_ascend_910(kind):
        return replace(common, env={"TASK_QUEUE_ENABLE": ["1"], "HCCL_OP_EXPANSION_MODE": ["AIV"]})
    return replace(
        common,
        flags={
            "max-num-seqs": [4, 8, 16, 32, 64],
            "max-num-batched-tokens": [1024, 2048, 4096],
            "gpu-memory-utilization": [0.7, 0.8, 0.9],
            "compilation-config": [
                {"cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [1, 16]}
            ],
        },
        refused_quantizations=(*common.refused_quantizations, "fp8"),
        cache_share=0.5,
        widest_tensor_parallel=4,
        pitfalls=_pitfalls_of_310p,
    )


def _pitfalls_of_ascend(flags: Mapping[str, Any], shape: Shape | None) -> Iterator[str]:
    if flags.get("block-size", 128) != 128:
        yield "block-size is silently reset to 128 while prefix caching or chunked prefill is on."


def _pitfalls_of_310p(flags: Mapping[str, Any], shape: Shape | None) -> Iterator[str]:
    yield from _pitfalls_of_ascend(flags, shape)
    if "max-model-len" not in flags:
        yield "State max-model-len: a 310P may build a mask of its square, which is 32 GiB at 128K."
    if flags.get("dtype", "auto") == "auto":
        yield "State dtype: float16, which is all that a 310P computes in."
    if shape and shape.latent:
        yield "A 310P runs no model with latent attention (MLA)."


def _hygon(kind: DeviceKind) -> Support:
    return Support(
        # The vendor's recipes for the K100_AI turn these kernels off.
        env={"VLLM_HCU_USE_CUSTOM_OPS": ["0"], "VLLM_HCU_USE_CUSTOM_QUANTIZATION_GEMM": ["0"]},
        weight_formats=("int8", "int4"),
        refused_quantizations=("bitsandbytes", "mxfp4"),
        fp8_cache=False,
        pitfalls=_pitfalls_of_hygon,
    )


def _pitfalls_of_hygon(flags: Mapping[str, Any], shape: Shape | None) -> Iterator[str]:
    is_4_bit_moe = shape and shape.expert_parameters and (shape.quantized_bits or 16) < 8
    if shape and is_4_bit_moe and shape.hidden != _HYGON_KERNEL_HIDDEN:
        yield (
            "Some Hygon builds have no 4-bit MoE kernel for this shape, and stop with 'Not adapted to the "
            "current size'. No memory or parallel setting mends that; a W8A8 checkpoint or a newer build may."
        )


def _enflame(kind: DeviceKind) -> Support:
    return Support(
        flags={"block-size": [16, 64], "num-scheduler-steps": [8, 16], "enable-chunked-prefill": [True]},
        weight_formats=("int4",),
        refused_quantizations=("awq_marlin", "gptq_marlin", "bitsandbytes"),
        fp8_cache=False,
        block_size=64,
    )


def _cpu(kind: DeviceKind) -> Support:
    return Support(
        refused_quantizations=("bitsandbytes",),
        fp8_cache=False,
        block_size=128,
        image="vllm/vllm-openai-cpu",
    )


# By the name of a `Vendor`.
SUPPORT: dict[str, Callable[[DeviceKind], Support]] = {
    "nvidia": _nvidia,
    "amd": _amd,
    "ascend": _ascend,
    "hygon": _hygon,
    "enflame": _enflame,
    "cpu": _cpu,
}
