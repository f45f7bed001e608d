"""What a config needs of a device's memory. It only steers, and is never exported as measured."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tuner.core.config import Config
from tuner.engines.problem import TuningProblem


@dataclass
class MemoryEstimate:
    """Sizes are of one device. None is what can't be told."""

    fits: bool | None = None
    weights_gib: float | None = None
    offloaded_gib: float = 0.0
    kv_gib: float | None = None
    kv_tokens: int | None = None
    context: int | None = None  # that the config asks for
    longest_context: int | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what the engine does on this kind of device

    def refuse(self, why: str) -> None:
        self.fits = False
        self.warnings.append(why)


@dataclass(frozen=True)
class Terms:
    """The parts of the arithmetic, in GiB of one device, for a search that corrects each from logs."""

    weights: float  # before any offload
    offloaded: float
    sampler: float
    layer: float
    budget: float
    is_sized_last: bool  # the cache, from what is really left, so that nothing comes on top of the budget
    fixed_cache: float  # 0 where the cache takes what is left
    fixed_tokens: int
    token: float
    logged_token: float  # of the tokens that the engine logs, which may count a sliding window in part
    request: float  # of the longest context
    sequences: int
    batched_tokens: int
    has_graphs: bool
    split: bool  # over devices that talk to each other
    drafts: bool


class Correction(NamedTuple):
    """What launches logged, as a share of what the arithmetic gives."""

    weights: float = 1.0
    cache: float = 1.0


AS_COMPUTED = Correction()


class Memory:
    """An engine's memory arithmetic. By default there is none, and the search learns from failures alone."""

    def estimate(self, study: TuningProblem, config: Config) -> MemoryEstimate:
        """With whatever else is known to keep the config from starting, or to do nothing."""
        return MemoryEstimate()

    def surely_fails(self, study: TuningProblem, config: Config, logged: Correction) -> bool:
        return False

    def share_needed(self, config: Config) -> float:
        """Of a device's memory, how much must be free for it to start at all."""
        return 0.0

    def terms(self, study: TuningProblem, config: Config) -> Terms | None:
        return None

    def relevant_settings(self, config: Config) -> Hashable:
        """Equal for two configs whose terms are."""
        return None
