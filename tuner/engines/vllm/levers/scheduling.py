"""When prompts are read between the steps that write answers, and how far ahead steps are planned."""

from functools import partial

from tuner.core.flags import Prior, count_in
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS
from tuner.engines.vllm.levers.common import Settings, tunable

_LONG_PROMPT = 4096  # tokens
_FEW_USERS = 8
_scheduler = partial(tunable, needs="generation", keeps_kernels=True)


def _minds(study: TuningProblem, *metrics: str) -> bool:
    """Whether requests compete on a GPU, and the SLO limits one of these."""
    competes = study.most_users > 1 and study.device.vendor in UPSTREAM_GPUS
    return competes and any(name.startswith(metrics) for name in study.goal.slo)


def _long_prompt_caps(study: TuningProblem) -> list[int]:
    """Short prompts then share a step with a long one, in place of waiting for all of it."""
    lengths = study.traffic.input_tokens if study.traffic else None
    is_uneven = lengths and lengths.longest >= max(_LONG_PROMPT, 2 * lengths.mean)
    return [_LONG_PROMPT // 2] if is_uneven and _minds(study, "ttft") else []


def _prefill_intervals(study: TuningProblem) -> list[int]:
    """The steps in between only write, which shortens the mean gap between tokens but not the longest."""
    return [2, 4] if _minds(study, "tpot") else []


def _holds(study: TuningProblem) -> list[bool]:
    """Data-parallel ranks of one MoE step together, so a prompt on one stalls them all."""
    is_shared = study.checkpoint.experts and study.max_devices > 1 and study.most_users > 1
    return [True] if is_shared and study.device.vendor in UPSTREAM_GPUS else []


def _can_hold(study: TuningProblem, settings: Settings) -> bool:
    is_refused = settings.get("prefill-schedule-interval") or count_in(settings, "pipeline-parallel-size") > 1
    return count_in(settings, "data-parallel-size") > 1 and not is_refused


def _hold_weights(study: TuningProblem) -> list[float]:
    weights = {0.5: _minds(study, "itl", "tpot"), 2.0: _minds(study, "ttft")}
    return [weight for weight, can_pay in weights.items() if can_pay and _holds(study)]


def _depths(study: TuningProblem) -> list[int]:
    return [3] if study.fewest_users <= _FEW_USERS and study.device.vendor in UPSTREAM_GPUS else []


def _host_may_lag(study: TuningProblem, settings: Settings) -> bool:
    """A deeper queue pays where the host's round trip outlasts a step."""
    devices = count_in(settings, "tensor-parallel-size") * count_in(settings, "pipeline-parallel-size")
    has_long_trips = devices > study.devices_per_node or settings.get("speculative-config")
    return bool(has_long_trips) and settings.get("async-scheduling") is not False


LEVERS = (
    _scheduler(
        "long-prefill-token-threshold",
        takes="integer",
        choices=_long_prompt_caps,
        prior=Prior(spread=0.03, risk=0.1),
    ),
    _scheduler(
        "prefill-schedule-interval",
        takes="count",
        usual=1,
        choices=_prefill_intervals,
        eases={"tpot": 1},
        prior=Prior(spread=0.03, risk=0.1),
    ),
    _scheduler(
        "enable-prefill-hold",
        default=False,
        choices=_holds,
        only_if=_can_hold,
        prior=Prior(0.0, -0.05, 0.06, risk=0.3),
    ),
    _scheduler(
        "prefill-hold-ttft-weight",
        choices=_hold_weights,
        only_if=lambda _, on: on.get("enable-prefill-hold"),
        prior=Prior(spread=0.02, risk=0.05),
    ),
    _scheduler("prefill-hold-max-wait"),
    _scheduler(
        "async-scheduling-depth",
        takes="count",
        choices=_depths,
        only_if=_host_may_lag,
        prior=Prior(-0.02, 0.0, 0.03, risk=0.2),
    ),
)
