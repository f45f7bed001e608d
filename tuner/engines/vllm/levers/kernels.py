"""Which kernels do the work. Each fits only some formats of weights and some generations of devices."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tuner.core.flags import Prior, count_in
from tuner.core.shape import WeightFormat
from tuner.devices.vendors import capabilities_of
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS, has_aiter, is_ascend_910
from tuner.engines.vllm.levers.common import Settings, has_latent_attention, tunable
from tuner.engines.vllm.levers.quantization import format_in, formats_searched

_AITER = {"VLLM_ROCM_USE_AITER": "1"}
_FOR_SCALES_BY_BLOCK = ("deep_gemm", "flashinfer_cutlass")
_WITH_A_MONOKERNEL = ("deepseek_v4", "glm5", "kimi_k3", "minimax_m3", "mistral_large4", "muse_spark", "qwen4")
_FEW_USERS, _FINEST_BLOCK = 16, 16
_BACKEND = Prior(spread=0.09, risk=1)
_MLA = {
    "hopper": ["FLASHMLA", "FLASH_ATTN_MLA"],
    "blackwell": ["CUTLASS_MLA", "FLASHINFER_MLA"],
    "cdna3": ["ROCM_AITER_MLA"],
    "cdna4": ["ROCM_AITER_MLA"],
}
# By the device's generation, and then by the format of the weights.
_Backends = Mapping[str, Mapping[WeightFormat | None, str]]
_WEIGHT_ONLY: Mapping[WeightFormat | None, str] = {"int4": "humming marlin", "fp4": "humming marlin"}
_ON_CDNA: Mapping[WeightFormat | None, str] = {None: "aiter triton", "fp8": "aiter triton", "fp4": "aiter"}
_MOE: _Backends = {
    "ampere": _WEIGHT_ONLY,
    "ada": _WEIGHT_ONLY,
    "hopper": {
        **_WEIGHT_ONLY,
        None: "triton",
        "fp8": "deep_gemm flashinfer_cutlass triton",
    },
    "blackwell": {
        None: "flashinfer_trtllm flashinfer_cutlass",
        "fp8": "flashinfer_trtllm deep_gemm flashinfer_cutlass",
        "fp4": "flashinfer_trtllm flashinfer_cutlass flashinfer_cutedsl",
        "int4": "flashinfer_trtllm marlin",
    },
    "blackwell-rtx": {"fp4": "flashinfer_cutlass flashinfer_b12x marlin"},
    "cdna3": _ON_CDNA,
    "cdna4": _ON_CDNA,
}
_LINEAR: _Backends = {
    "ampere": _WEIGHT_ONLY,
    "ada": _WEIGHT_ONLY,
    "hopper": {"int4": "humming machete marlin", "fp4": "humming marlin", "fp8": "cutlass deep_gemm"},
    "blackwell": {"fp8": "cutlass deep_gemm", "fp4": "flashinfer_cutlass flashinfer_trtllm flashinfer_cudnn"},
    "blackwell-rtx": {"fp4": "flashinfer_cutlass flashinfer_b12x"},
}


def _runnable(study: TuningProblem, names: list[str]) -> list[str]:
    packages = study.build.packages
    has_flashinfer = not packages or "flashinfer-python" in packages.keys() - study.build.unusable
    return [name for name in dict.fromkeys(names) if has_flashinfer or "flashinfer" not in name.lower()]


def _attention(study: TuningProblem) -> list[str]:
    device = study.device
    if device.vendor not in UPSTREAM_GPUS:
        return []
    if has_latent_attention(study):
        return _runnable(study, [*_MLA.get(capabilities_of(device).generation, ()), "TRITON_MLA"])
    if device.vendor == "nvidia":
        is_blackwell = capabilities_of(device).generation == "blackwell"  # where FlashInfer is the default
        return _runnable(study, ["FLASH_ATTN" if is_blackwell else "FLASHINFER", "TRITON_ATTN"])
    if has_aiter(device):
        return ["ROCM_AITER_FA", "ROCM_AITER_UNIFIED_ATTN", "TRITON_ATTN"]
    return ["TRITON_ATTN"]


def _for_format(backends: _Backends, study: TuningProblem, weight_format: WeightFormat | None) -> list[str]:
    return backends.get(capabilities_of(study.device).generation, {}).get(weight_format, "").split()


def _offered(backends: _Backends, study: TuningProblem) -> list[str]:
    formats = sorted(formats_searched(study), key=str)
    return _runnable(study, [name for each in formats for name in _for_format(backends, study, each)])


def _fits(backends: _Backends, name: str, study: TuningProblem, settings: Settings) -> bool:
    if settings.get("quantization") == "fp8_per_tensor" and settings[name] in _FOR_SCALES_BY_BLOCK:
        return False
    return settings[name] in _for_format(backends, study, format_in(study, settings))


def _can_split_the_context(study: TuningProblem, settings: Settings) -> bool:
    is_split = count_in(settings, "decode-context-parallel-size") > 1
    return not (is_split and settings["attention-backend"] == "TRITON_ATTN")


def _state_prefills(study: TuningProblem) -> list[str]:
    has_state = study.checkpoint.shape and study.checkpoint.shape.state_bytes
    is_blackwell = capabilities_of(study.device).generation == "blackwell"
    return _runnable(study, ["flashinfer"]) if has_state and is_blackwell else []


def _monokernels(study: TuningProblem) -> list[bool]:
    """One kernel for most of a layer saves launches, which count where few requests run."""
    has_one = study.checkpoint.family.startswith(_WITH_A_MONOKERNEL) and study.device.vendor in UPSTREAM_GPUS
    return [True] if has_one and study.fewest_users <= _FEW_USERS else []


def _needs_aiter(backend: Any) -> Mapping[str, Any]:
    return _AITER if "aiter" in str(backend).lower() else {}


def _effect(study: TuningProblem, backend: Any) -> tuple[float, float]:
    """The engine's own pick is usually the best, but for those that are published to beat it."""
    is_humming_on_hopper = backend == "humming" and capabilities_of(study.device).generation == "hopper"
    return (-0.04, -0.08) if is_humming_on_hopper or _needs_aiter(backend) else (0.0, 0.0)


def _block_sizes(study: TuningProblem) -> list[int]:
    is_latent = has_latent_attention(study)  # whose kernels fix it
    if study.device.is_cpu or (study.device.vendor == "amd" and not is_latent):
        return [32, 64]
    # A prefix is reused in whole blocks, so large ones lose more of a short one.
    is_coarse = (study.defaults.of("block-size") or 0) > _FINEST_BLOCK and study.device.vendor == "nvidia"
    return [_FINEST_BLOCK] if is_coarse and study.shared_prefix and not is_latent else []


_backend = partial(tunable, implies=_needs_aiter, effect=_effect)

LEVERS = (
    _backend(
        "attention-backend",
        former_variable="VLLM_ATTENTION_BACKEND",
        needs="kv_cache",
        choices=_attention,
        only_if=_can_split_the_context,
        prior=_BACKEND,
    ),
    tunable("VLLM_ATTENTION_BACKEND", prior=_BACKEND),
    _backend(
        "moe-backend",
        choices=lambda study: _offered(_MOE, study) if study.checkpoint.experts else [],
        only_if=partial(_fits, _MOE, "moe-backend"),
        prior=_BACKEND,
    ),
    _backend(
        "linear-backend",
        choices=partial(_offered, _LINEAR),
        only_if=partial(_fits, _LINEAR, "linear-backend"),
        prior=Prior(spread=0.045, risk=0.5),
    ),
    tunable(
        "mamba-prefill-backend",
        choices=_state_prefills,
        changes_numerics=True,
        prior=Prior(-0.02, -0.03, 0.04),
    ),
    tunable(
        "monokernel",
        default=False,
        needs="generation",
        choices=_monokernels,
        changes_numerics=True,
        prior=Prior(-0.15, 0.0, 0.15, risk=1.5),
    ),
    tunable(
        "block-size",
        needs="kv_cache",
        takes="count",
        choices=_block_sizes,
        has_late_default=True,
        prior=Prior(spread=0.02, risk=0.4),
    ),
    tunable(
        "VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT",
        needs="kv_cache",
        choices=lambda study: ["1"] if "ROCM_AITER_FA" in _attention(study) else [],
        only_if=lambda _, on: on.get("attention-backend") == "ROCM_AITER_FA",
        changes_numerics=True,
        prior=Prior(0.0, -0.04, 0.04),
    ),
    tunable(
        "additional-config.weight_nz_mode",
        choices=lambda study: [2] if is_ascend_910(study.device) else [],
        prior=Prior(-0.02, -0.03, 0.04),
    ),
)
