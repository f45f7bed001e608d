"""What several families of levers ask of a study or of a config."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tuner.core.flags import CHECKPOINT, Flag
from tuner.core.json_keys import head_of, setting
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.weights import whole_gib
from tuner.models.checkpoint import Checkpoint

Settings = Mapping[str, Any]  # a config's flags and variables
tunable = partial(Flag, is_tunable=True)
# The share of a device's memory that weights can take and leave room to serve.
_WEIGHTS_SHARE = 0.9


def by_device(
    *, cpu: Sequence[Any] = (), accelerator: Sequence[Any] = ()
) -> Callable[[TuningProblem], list[Any]]:
    return lambda study: list(cpu if study.device.is_cpu else accelerator)


def has_own(study: TuningProblem, *names: str) -> bool:
    """Whether the baseline sets any of these, or a key of one."""
    own = study.baseline.flags
    return any(setting(own, name) is not None or name in map(head_of, own) for name in names)


def checkpoint_in(study: TuningProblem, settings: Settings) -> Checkpoint:
    return study.alternatives.get(settings.get(CHECKPOINT) or "", study.checkpoint)


def devices_to_hold(study: TuningProblem, checkpoint: Checkpoint) -> float:
    room_gib = study.device.memory_gib * _WEIGHTS_SHARE
    return whole_gib(checkpoint, study.baseline.flags) / room_gib if room_gib else 0.0


def has_graphs(study: TuningProblem, settings: Settings) -> bool:
    return not settings.get("enforce-eager")


def has_latent_attention(study: TuningProblem) -> bool:
    shape = study.checkpoint.shape
    return bool(shape and shape.latent)
