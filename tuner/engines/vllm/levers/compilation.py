"""Graphs and the compiler's fusion passes. Most are keys of compilation-config, and combine freely."""

from functools import partial
from typing import Any

from tuner.core.flags import Flag, Prior
from tuner.core.json_keys import setting
from tuner.devices.vendors import capabilities_of
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS, has_aiter, is_ascend_910
from tuner.engines.vllm.levers.common import (
    Settings,
    by_device,
    checkpoint_in,
    has_graphs,
    has_latent_attention,
    has_own,
    tunable,
)
from tuner.engines.vllm.levers.quantization import formats_searched
from tuner.engines.vllm.versions import is_at_least

# The versions of vLLM that brought these.
_GRAPH_MODES, _ROPE_FUSION = (0, 12), (0, 17)
_MODE, _GRAPH_MODE = "compilation-config.mode", "compilation-config.cudagraph_mode"
_PARTITION = {"compilation-config.use_inductor_graph_partition": True}  # or attention is outside the graph
OLD_GRAPHS = "max-cudagraph-capture-size"  # in 0.34, these two took its place
PREFILL_GRAPHS = "compilation-config.max_prefill_cudagraph_capture_tokens"
_DECODE_GRAPHS = "compilation-config.max_decode_cudagraph_capture_requests"
_LISTED_GRAPHS = (
    "cudagraph-capture-sizes",
    "compilation-config.cudagraph_capture_sizes",
    "compilation-config.max_cudagraph_capture_size",
    "compilation-config.prefill_cudagraph_capture_token_sizes",
    "compilation-config.decode_cudagraph_capture_request_sizes",
)
_USUAL_CAPTURE, _LARGER_CAPTURES = 512, (1024, 2048)
_GRAPHS = Prior(spread=0.06, risk=1, idle_under="enforce-eager")


def _is_upstream(study: TuningProblem, release: tuple[int, int]) -> bool:
    return study.device.vendor in UPSTREAM_GPUS and is_at_least(study.build.version, release)


def _graph_modes(study: TuningProblem) -> list[str]:
    if is_ascend_910(study.device):  # only a full graph gets its Npugraph_ex pass
        return ["FULL_DECODE_ONLY"]
    return ["PIECEWISE", "FULL_DECODE_ONLY"] if _is_upstream(study, _GRAPH_MODES) else []


def _graph_effect(study: TuningProblem, mode: Any) -> tuple[float, float]:
    is_on_910 = is_ascend_910(study.device)
    return (-0.1, -0.05) if is_on_910 and mode == "FULL_DECODE_ONLY" else (0.0, 0.0)


def _compiles(study: TuningProblem, settings: Settings) -> bool:
    return has_graphs(study, settings) and setting(settings, _MODE) != 0


def _attention_fusion(study: TuningProblem) -> list[bool]:
    """Hopper's attention kernels fuse with nothing that is searched."""
    hardware = capabilities_of(study.device)
    has_kernels = formats_searched(study) & set(hardware.computes_in) - {"int8"}
    can_fuse = hardware.generation == "blackwell" or has_aiter(study.device)
    return [True] if has_kernels and can_fuse and _is_upstream(study, _GRAPH_MODES) else []


def _can_fuse_attention(study: TuningProblem, settings: Settings) -> bool:
    """It needs scales that were fixed beforehand, which weights that are quantized at load lack."""
    return _compiles(study, settings) and checkpoint_in(study, settings).weight_format in ("fp8", "fp4")


def _rope_fusion(study: TuningProblem) -> list[bool]:
    can_fuse = has_aiter(study.device) and not has_latent_attention(study)
    return [True] if can_fuse and _is_upstream(study, _ROPE_FUSION) else []


def _larger_captures(study: TuningProblem, usual: int, needed: float) -> list[int]:
    if has_own(study, *_LISTED_GRAPHS) or study.device.vendor not in UPSTREAM_GPUS or needed < usual:
        return []
    return [size for size in _LARGER_CAPTURES if size > usual]


def _prefill_captures(study: TuningProblem) -> list[int]:
    """A step holds a token of each running request, and the prompts that arrive."""
    return _larger_captures(study, study.defaults.of(PREFILL_GRAPHS) or _USUAL_CAPTURE, 2 * study.most_users)


def _decode_captures(study: TuningProblem) -> list[int]:
    usual = study.defaults.of(_DECODE_GRAPHS) or _USUAL_CAPTURE
    return _larger_captures(study, usual, study.most_users - 1)[:1]


def _old_captures(study: TuningProblem) -> list[int]:
    return [] if study.defaults.has(PREFILL_GRAPHS) else _prefill_captures(study)


def _has_new_graph_limits(study: TuningProblem, settings: Settings) -> bool:
    return has_graphs(study, settings) and not settings.get(OLD_GRAPHS)


_key = partial(Flag, needs="generation", keeps_kernels=True)
_graph_limit = partial(
    _key,
    takes="count",
    usual=_USUAL_CAPTURE,
    frees=-0.5,
    prior=Prior(0.0, -0.015, 0.012, risk=0.2),
    relieves="large_steps",
)
_fusion = partial(_key, changes_numerics=True, prior=Prior(-0.03, -0.02, 0.03, risk=1))

LEVERS = (
    tunable(
        "enforce-eager",
        role="eager",
        keeps_kernels=True,
        default=False,
        choices=by_device(cpu=[True], accelerator=[True]),
        frees=1,
        prior=Prior(0.25, 0.05, 0.15, risk=0.3),
    ),
    tunable(
        "compilation-config",
        short=("cc",),
        refused_values={
            f"{dash}O{level}": f"JSON here, and optimization-level: {level} for -O{level}"
            for dash in ("-", "")
            for level in range(4)
        },
        needs="generation",
        submittable_keys="mode level cudagraph_mode cudagraph_capture_sizes max_cudagraph_capture_size "
        "compile_sizes custom_ops full_cuda_graph use_cudagraph use_inductor_graph_partition pass_config.* "
        "max_prefill_cudagraph_capture_tokens max_decode_cudagraph_capture_requests "
        "prefill_cudagraph_capture_token_sizes decode_cudagraph_capture_request_sizes",
        keeps_kernels=True,
        prior=_GRAPHS,
    ),
    _key(_GRAPH_MODE, choices=_graph_modes, prior=_GRAPHS, effect=_graph_effect),
    _key(
        _MODE,
        choices=lambda study: [0] if _is_upstream(study, _GRAPH_MODES) else [],  # 0 does not compile
        only_if=lambda _, on: setting(on, _GRAPH_MODE) == "FULL_DECODE_ONLY",
        prior=Prior(0.03, 0.03, 0.02, idle_under="enforce-eager"),
    ),
    _fusion(
        "compilation-config.pass_config.fuse_attn_quant",
        choices=_attention_fusion,
        only_if=_can_fuse_attention,
        implies=lambda _: _PARTITION,
    ),
    _fusion(
        "compilation-config.pass_config.fuse_rope_kvcache",
        choices=_rope_fusion,
        only_if=_compiles,
        implies=lambda _: _PARTITION | {"VLLM_ROCM_USE_AITER": "1"},
    ),
    _graph_limit(PREFILL_GRAPHS, choices=_prefill_captures, only_if=_has_new_graph_limits),
    _graph_limit(_DECODE_GRAPHS, choices=_decode_captures, only_if=_has_new_graph_limits),
    _graph_limit(OLD_GRAPHS, choices=_old_captures, only_if=has_graphs, is_tunable=True),
    tunable(
        "optimization-level", short=("O",), prior=Prior(spread=0.06, risk=0.5, idle_under="enforce-eager")
    ),
)
