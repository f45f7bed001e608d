"""How requests are batched and streamed."""

import math
from typing import Any

from tuner.core.bottlenecks import MANY_STREAMS
from tuner.core.flags import Flag, Prior, count_in, max_stated, min_stated
from tuner.core.json_keys import setting
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS
from tuner.engines.vllm.levers.common import Settings, by_device, has_graphs, tunable
from tuner.engines.vllm.versions import is_at_least

_ASYNC_WITH_STRUCTURED_OUTPUT, _ASYNC_BY_DEFAULT = (0, 12), (0, 14)
_CHOOSES_A_FRONT_END = (0, 36)
_CORES_PER_API_SERVER = 2
_LARGE_DEVICE_GIB = 60
_TOKENS_PER_READ = 200  # that a device computes in the time that it takes to read the weights
_SMALL_BATCH = 32  # up to which interactivity mode captures a graph for each size


def _batched_tokens(study: TuningProblem) -> list[int]:
    # A step must be shorter than a prompt to split it, and only that shortens the other streams' stall.
    limits_itl = any(name.startswith("itl") for name in study.goal.slo)
    has_short_prompts = limits_itl and study.longest_request <= 1024
    small = [128, 256, 512, 1024] if has_short_prompts else [512, 1024]
    if study.device.is_cpu:
        return [*small, 4096, 8192]
    usual = [*small, 2048, 4096, 8192, 16384]
    return [*usual, 32768, 65536] if study.device.memory_gib >= _LARGE_DEVICE_GIB else usual


def _batch_effect(study: TuningProblem, tokens: Any) -> tuple[float, float]:
    """Each step reads the weights, so small steps are dear. Past a few thousand, little is gained."""
    crowded = math.log1p(_TOKENS_PER_READ / tokens) if isinstance(tokens, int) else 0.0
    return 0.1 * crowded, crowded


def _scheduling(study: TuningProblem) -> list[bool]:
    if study.device.is_cpu or not is_at_least(study.build.version, _ASYNC_WITH_STRUCTURED_OUTPUT):
        return []
    is_on = study.defaults.of("async-scheduling")
    return [not (is_at_least(study.build.version, _ASYNC_BY_DEFAULT) if is_on is None else is_on)]


def _has_many_streams(study: TuningProblem) -> bool:
    return study.most_users >= MANY_STREAMS and not study.device.is_cpu


def _performance_modes(study: TuningProblem) -> list[str]:
    modes = {"interactivity": study.fewest_users <= _SMALL_BATCH, "throughput": _has_many_streams(study)}
    return [mode for mode, can_pay in modes.items() if can_pay and study.device.vendor in UPSTREAM_GPUS]


def _changes_something(study: TuningProblem, settings: Settings) -> bool:
    """Throughput mode only doubles the batch limits that are left out."""
    if settings["performance-mode"] == "throughput":
        return not (settings.get("max-num-seqs") and settings.get("max-num-batched-tokens"))
    return has_graphs(study, settings)


def _stream_intervals(study: TuningProblem) -> list[int]:
    """Not where the gaps between tokens are what the user cares about."""
    cares = any(name.startswith("itl") for name in (*study.goal.objectives, *study.goal.slo))
    return [10, 20] if _has_many_streams(study) and not cares else []


def _api_servers(study: TuningProblem) -> list[int]:
    """One process tokenizes all prompts and streams all answers. A small embedding model waits for it too."""
    is_wanted = _has_many_streams(study) or (study.workload.is_pooling and not study.device.is_cpu)
    return [n for n in (2, 4) if is_wanted and _CORES_PER_API_SERVER * n <= study.host_cores]


def _adds_api_servers(study: TuningProblem, settings: Settings) -> bool:
    """By default, each data-parallel rank has one."""
    return count_in(settings, "api-server-count") > count_in(settings, "data-parallel-size")


def _front_ends(study: TuningProblem) -> list[str]:
    can_choose = is_at_least(study.build.version, _CHOOSES_A_FRONT_END)
    return ["auto"] if can_choose and _has_many_streams(study) else []


def _text_only(study: TuningProblem) -> list[bool]:
    shape, own = study.checkpoint.shape, study.baseline.flags
    allows_media = any(setting(own, f"limit-mm-per-prompt.{kind}") for kind in ("image", "video", "audio"))
    return [True] if shape and shape.vision_parameters and not (study.sends_images or allows_media) else []


LEVERS = (
    tunable(
        "max-num-seqs",
        keeps_kernels=True,
        role="batch",
        takes="count",
        bound_in_error=max_stated(r"warming up \w+ (?:\S+ )?with (\d+) dummy requests", less=1),
        choices=by_device(cpu=[16, 64, 256], accelerator=[4, 16, 32, 64, 128, 256, 512, 1024]),
        frees=-1,
        is_limit=True,
        prior=Prior(spread=0.006, risk=0.02),
    ),
    tunable(
        "max-num-batched-tokens",
        keeps_kernels=True,
        role="batched_tokens",
        takes="count",
        at_least="max-num-seqs",
        bound_in_error=min_stated(
            r"block_size \((\d+)\) must be <= max_num_batched_tokens",
            r"max_num_batched_tokens \(\d+\) is smaller than max_model_len \((\d+)\)",
            r"max_num_batched_tokens \(\d+\) must be .{0,30}max_num_seqs \((\d+)\)",
            r"max_tokens_per_mm_item \((\d+)\) is larger than max_num_batched_tokens",
        ),
        choices=_batched_tokens,
        eases={"itl": -1, "ttft": 1},  # a step that reads a long prompt stalls every stream
        frees=-1,
        prior=Prior(-0.005, -0.025, 0.02, risk=0.05),
        effect=_batch_effect,
    ),
    tunable(
        "async-scheduling",
        keeps_kernels=True,
        needs="generation",
        takes="switch",
        choices=_scheduling,
        prior=Prior(-0.05, -0.04, 0.04, 0.5),
    ),
    tunable(
        "performance-mode",
        shifts_defaults=True,
        keeps_kernels=True,
        needs="generation",
        choices=_performance_modes,
        only_if=_changes_something,
        prior=Prior(spread=0.015, risk=0.2),
    ),
    Flag(
        "stream-interval",
        keeps_kernels=True,
        takes="count",
        usual=1,
        needs="generation",
        choices=_stream_intervals,
        is_submittable=True,
        takes_away="tokens reach clients in bursts, several in each chunk",
        prior=Prior(0.0, -0.012, 0.008, risk=0.05),
        relieves="api_server",
    ),
    Flag(
        "api-server-count",
        keeps_kernels=True,
        takes="count",
        usual=1,
        choices=_api_servers,
        only_if=_adds_api_servers,
        is_submittable=True,
        prior=Prior(0.0, -0.1, 0.15, risk=0.3, weight=lambda study: 1 if study.workload.is_pooling else 0.2),
        relieves="api_server",
    ),
    Flag(
        "VLLM_USE_RUST_FRONTEND",
        choices=_front_ends,
        is_submittable=True,
        takes_away="another program answers clients, and it lacks some of the routes",
        prior=Prior(0.0, -0.03, 0.03, risk=0.5),
        relieves="api_server",
    ),
    Flag(
        "language-model-only",
        choices=_text_only,
        is_submittable=True,
        takes_away="the server refuses images, audio and video",
        changes_memory=True,
        prior=Prior(-0.03, -0.03, 0.03, risk=0.2),
    ),
)
