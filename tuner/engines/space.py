"""What an engine says of its configs as a whole. The defaults suit an engine on one device."""

from collections.abc import Mapping
from typing import Any

from tuner.core.config import Config
from tuner.core.shape import WeightFormat
from tuner.core.traffic import Api
from tuner.engines.problem import TuningProblem
from tuner.models.checkpoint import Checkpoint

Choices = dict[str, list[Any]]  # by flag or variable


class SpaceRules:
    startup_s = 2.0  # typical, without loading the weights or compiling
    shared_cache_flag = ""  # see `SearchSpace.can_share_cache`

    def context(self, flags: Mapping[str, Any]) -> int | None:
        """The longest request that the flags allow, if they say."""
        return None

    def devices(self, config: Config, available: int) -> int:
        """How many accelerators the config takes."""
        return 1

    def pooling_api(self, checkpoint: Checkpoint, flags: Mapping[str, Any]) -> Api | None:
        """What it serves, if it embeds or ranks and does not generate."""
        return checkpoint.pooling

    def is_refused(self, config: Config) -> bool:
        """Whether every version rejects it, for a reason that no single flag's record gives."""
        return False

    def binds_numa_nodes(self, study: TuningProblem, config: Config) -> bool:
        """Whether it puts each worker near its device by itself, where it is left all of a host's cores."""
        return False

    def to_drop(self, study: TuningProblem, config: Config) -> list[str]:
        """Those of its flags that hold this build back, though they helped an earlier one."""
        return []

    def refine(self, study: TuningProblem, choices: Choices) -> Choices:
        """The default space, from the choices that the flags' records give."""
        return choices

    def first_guesses(self, study: TuningProblem, choices: Choices) -> list[dict[str, Any]]:
        """Settings that are likely to gain together, likeliest first."""
        return []

    def sibling_formats(self, study: TuningProblem) -> tuple[WeightFormat, ...]:
        """Those of the quantized checkpoints that are worth looking for, best first."""
        return ()

    def takes_drafts(self, study: TuningProblem) -> bool:
        """Whether an EAGLE draft is worth looking for."""
        return False

    def left_out(self, study: TuningProblem) -> list[str]:
        """A sentence for each lever that another spec would have let in."""
        return []

    def usual_values(self, study: TuningProblem) -> dict[str, Any]:
        """What leaving flags out is likely to mean, where that depends on the model or the device."""
        return {}

    def implied_flags(self, study: TuningProblem, flags: Mapping[str, Any]) -> dict[str, Any]:
        """What else must change, now that the search has made these of the baseline's flags."""
        return {}
