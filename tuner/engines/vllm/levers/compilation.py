"""Graphs and the compiler's fusion passes. Most are keys of compilation-config, and combine freely."""

from functools import partial
from typing import Any

from tuner.core.flags import Flag, Prior
from tuner.core.json_keys import setting
from tuner.devices.vendors import capabilities_of
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import has_aiter, is_ascend_910
from tuner.engines.vllm.levers.common import (
    UPSTREAM_GPUS,
    Settings,
    by_device,
    has_graphs,
    has_latent_attention,
    has_own,
    tunable,
)
from tuner.engines.vllm.levers.quantization import format_in, formats_searched
from tuner.engines.vllm.versions import is_at_least

# The versions of vLLM that brought these.
_GRAPH_MODES, _ROPE_FUSION = (0, 12), (0, 17)
_MODE, _GRAPH_MODE = "compilation-config.mode", "compilation-config.cudagraph_mode"
_PARTITION = {"compilation-config.use_inductor_graph_partition": True}  # or attention is outside the graph
_USUAL_CAPTURE = 512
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
    has_kernels = formats_searched(study) & set(capabilities_of(study.device).computes_in) - {"int8"}
    return [True] if has_kernels and _is_upstream(study, _GRAPH_MODES) else []


def _rope_fusion(study: TuningProblem) -> list[bool]:
    can_fuse = has_aiter(study.device) and not has_latent_attention(study)
    return [True] if can_fuse and _is_upstream(study, _ROPE_FUSION) else []


def _capture_sizes(study: TuningProblem) -> list[int]:
    """A step holds a token of each running request, and the prompts that arrive."""
    is_listed = has_own(study, "cudagraph-capture-sizes", "compilation-config.cudagraph_capture_sizes")
    if is_listed or has_own(study, "compilation-config.max_cudagraph_capture_size"):
        return []
    can_outgrow = 2 * study.most_users >= _USUAL_CAPTURE
    return [1024, 2048] if can_outgrow and study.device.vendor in UPSTREAM_GPUS else []


_key = partial(Flag, needs="generation")
_fusion = partial(_key, changes_numerics=True, prior=Prior(-0.03, -0.02, 0.03, risk=1))

LEVERS = (
    tunable(
        "enforce-eager",
        role="eager",
        default=False,
        choices=by_device(cpu=[True], accelerator=[True]),
        frees=1,
        prior=Prior(0.25, 0.05, 0.15, risk=0.3),
    ),
    tunable(
        "compilation-config",
        short=("cc",),
        needs="generation",
        submittable_keys="mode level cudagraph_mode cudagraph_capture_sizes max_cudagraph_capture_size "
        "compile_sizes custom_ops full_cuda_graph use_cudagraph use_inductor_graph_partition pass_config.*",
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
        only_if=lambda study, on: _compiles(study, on) and format_in(study, on) in ("fp8", "fp4"),
        implies=lambda _: _PARTITION,
    ),
    _fusion(
        "compilation-config.pass_config.fuse_rope_kvcache",
        choices=_rope_fusion,
        only_if=_compiles,
        implies=lambda _: _PARTITION | {"VLLM_ROCM_USE_AITER": "1"},
    ),
    tunable(
        "max-cudagraph-capture-size",
        takes="count",
        usual=_USUAL_CAPTURE,
        needs="generation",
        choices=_capture_sizes,
        only_if=has_graphs,
        frees=-0.5,
        prior=Prior(0.0, -0.015, 0.012, risk=0.2),
        relieves="large_steps",
    ),
    tunable(
        "optimization-level", short=("O",), prior=Prior(spread=0.06, risk=0.5, idle_under="enforce-eager")
    ),
)
