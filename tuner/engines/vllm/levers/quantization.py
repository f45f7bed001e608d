"""The lossy levers, which only `allow_lossy` lets in."""

from tuner.core.flags import CHECKPOINT, Flag, Prior, count_in
from tuner.core.shape import WeightFormat
from tuner.devices.vendors import capabilities_of
from tuner.engines.common_flags import effect_of_quantizing
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS, has_aiter, support_of
from tuner.engines.vllm.levers.common import Settings, checkpoint_in, devices_to_hold, has_own, tunable
from tuner.engines.vllm.versions import is_at_least

_SCHEMES_BY_NAME = (0, 20)  # before it, plain fp8 quantized at load
_CACHE_RECIPES = (0, 36)  # which give sliding windows a type of their own
_CACHE_BREAKS_EVEN = 1500  # tokens of context, in a crowd
_CROWDS_THE_CACHE = 0.5  # of one device


def at_load(study: TuningProblem) -> list[str]:
    """A device that widens FP8 to compute gains only by the memory that it saves."""
    shape = study.checkpoint.shape
    is_quantized = has_own(study, "quantization", "quantization-config") or (shape and shape.quantization)
    if not study.allow_lossy or is_quantized or study.checkpoint.is_encoder:
        return []
    is_native = "fp8" in capabilities_of(study.device).computes_in
    can_widen = "fp8" in support_of(study.device).weight_formats
    if not (is_native or (can_widen and devices_to_hold(study, study.checkpoint) > _CROWDS_THE_CACHE)):
        return []
    if not is_at_least(study.build.version, _SCHEMES_BY_NAME):
        return ["fp8"]
    # Scales by block lose less, and so may pass the quality gate where one scale does not.
    return ["fp8_per_tensor", "fp8_per_block"] if is_native else ["fp8_per_tensor"]


def formats_searched(study: TuningProblem) -> set[WeightFormat | None]:
    found = {each.weight_format for each in (study.checkpoint, *study.alternatives.values())}
    is_fp8 = at_load(study) or "fp8" in str(study.baseline.flags.get("quantization"))
    return found | {"fp8"} if is_fp8 else found


def format_in(study: TuningProblem, settings: Settings) -> WeightFormat | None:
    is_fp8 = "fp8" in str(settings.get("quantization"))
    return checkpoint_in(study, settings).weight_format or ("fp8" if is_fp8 else None)


def _cache_types(study: TuningProblem) -> list[str]:
    if not (study.allow_lossy and support_of(study.device).fp8_cache):
        return []
    shape, is_blackwell = study.checkpoint.shape, capabilities_of(study.device).generation == "blackwell"
    is_mixed = shape and shape.window_layers and shape.full_layers
    has_recipes = is_blackwell and is_at_least(study.build.version, _CACHE_RECIPES)
    return ["fp8", "nvfp4_swa_fp8"] if is_mixed and has_recipes else ["fp8"]


def _cache_effect(study: TuningProblem, dtype: str) -> tuple[float, float]:
    """Converting costs a little, and halves what a step reads of each context. More room is counted apart."""
    tokens = study.traffic.input_tokens.mean if study.traffic else study.longest_request
    return (0, 0) if dtype == "auto" else (0.02, max(-0.15, 0.02 * (1 - tokens / _CACHE_BREAKS_EVEN)))


def _skipped_layers(study: TuningProblem) -> list[str]:
    """A short window saves next to nothing, and would still pay for the conversion."""
    shape = study.checkpoint.shape
    is_mixed = shape and shape.window_layers and shape.full_layers
    return ["sliding_window"] if is_mixed and _cache_types(study) else []


def _state_types(study: TuningProblem) -> list[str]:
    has_state = study.checkpoint.shape and study.checkpoint.shape.state_bytes
    return ["float16"] if study.allow_lossy and has_state and study.device.vendor in UPSTREAM_GPUS else []


def _reductions(study: TuningProblem) -> list[str]:
    if not has_aiter(study.device) or study.max_devices <= 1:
        return []
    return ["FP", "INT8", "INT4"] if study.allow_lossy else ["FP"]


LEVERS = (
    Flag(
        "quantization",
        short=("q",),
        choices=at_load,
        only_if=lambda _, on: not on.get(CHECKPOINT),
        is_submittable=True,
        of_checkpoint=True,
        quantizes="weights",
        changes_memory=True,
        prior=Prior(risk=1.5),
        effect=lambda study, value: effect_of_quantizing(study, 0.55, "fp8") if "fp8" in value else (0, 0),
    ),
    tunable(
        "kv-cache-dtype",
        default="auto",
        needs="kv_cache",
        choices=_cache_types,
        quantizes="cache",
        changes_memory=True,
        prior=Prior(spread=0.08, risk=1),
        effect=_cache_effect,
    ),
    Flag(
        "kv-cache-dtype-skip-layers",
        is_submittable=True,
        needs="kv_cache",
        choices=_skipped_layers,
        only_if=lambda _, on: str(on.get("kv-cache-dtype")).startswith("fp8"),
        prior=Prior(-0.01, -0.01, 0.02),
    ),
    Flag(
        "mamba-ssm-cache-dtype",
        choices=_state_types,
        is_submittable=True,
        quantizes="cache",
        lossless_values=(None, "auto", "float32"),
        changes_memory=True,
        prior=Prior(0.0, -0.06, 0.05),
    ),
    tunable(
        "VLLM_ROCM_QUICK_REDUCE_QUANTIZATION",
        choices=_reductions,
        only_if=lambda _, on: count_in(on, "tensor-parallel-size") > 1,
        quantizes="activations",
        lossless_values=(None, "NONE", "FP"),
        prior=Prior(spread=0.03, risk=0.3),
        effect=lambda _, value: (0, {"INT4": -0.05, "INT6": -0.04, "INT8": -0.03}.get(value, -0.01)),
    ),
)
