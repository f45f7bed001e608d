"""What an engine is told of a study."""

import math
from typing import Any

from pydantic import Field

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.goal import Goal
from tuner.core.record import Record
from tuner.core.traffic import TrafficSummary
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.engines.defaults import Defaults
from tuner.models.checkpoint import Checkpoint
from tuner.spec.domains import Domain
from tuner.spec.workload import Workload


class SearchSpace(Record):
    flags: dict[str, Domain] = {}
    env: dict[str, Domain] = {}
    levers: list[str] = []  # those that the default space chose, and not the spec
    # Tried first, each on top of the best config so far.
    first_guesses: list[dict[str, Any]] = []
    tries: list[Config] = []  # whole configs that the user asked for
    keep_graphs: list[str] = []  # the flags that the engine says it compiles nothing anew for
    can_share_cache: bool = True  # between slots, where an engine otherwise splits its context over them


class TuningProblem(Record):
    checkpoint: Checkpoint
    alternatives: dict[str, Checkpoint] = {}  # the other checkpoints that are searched
    drafts: dict[str, Checkpoint] = {}  # EAGLE models to speculate with
    device: DeviceKind
    max_devices: int  # of one launch, over all its nodes
    capacities: list[int] = []  # the devices of each node that a launch may span, if it may span several
    build: Build
    defaults: Defaults = Defaults()
    workload: Workload
    traffic: TrafficSummary | None = None  # None where a stored study did not record it
    baseline: Config
    goal: Goal
    search: SearchSpace = SearchSpace()
    soak_s: float = 0
    # Between launches of one config in earlier studies here: the deviation, and its degrees of freedom.
    earlier_noise: tuple[float, int] | None = None
    # Only the default space needs these, so they are not stored.
    host_cores: int = Field(default=1, exclude=True)
    offload_gib: float = Field(default=0, exclude=True)  # of host memory, for each device's cache
    sends_images: bool = Field(default=False, exclude=True)
    allow_lossy: bool = Field(default=False, exclude=True)

    @property
    def max_nodes(self) -> int:
        return len(self.capacities) or 1

    @property
    def devices_per_node(self) -> int:
        return min(self.max_devices, max(self.capacities, default=self.max_devices))

    @property
    def longest_request(self) -> int:
        return max(self.workload.longest_request, self.traffic.longest_request if self.traffic else 0)

    @property
    def most_users(self) -> float:
        """Without bound where requests arrive at a rate, or the load is searched for."""
        return max((load.concurrency or math.inf for load in self.workload.levels), default=math.inf)

    @property
    def fewest_users(self) -> int:
        return min((load.concurrency or 1 for load in self.workload.levels), default=1)

    @property
    def has_real_prompts(self) -> bool:
        return bool(self.traffic and self.traffic.has_text)

    @property
    def shared_prefix(self) -> float:
        return self.traffic.shared_prefix if self.traffic else 0.0

    @property
    def has_kv_cache(self) -> bool:
        return not self.checkpoint.is_encoder

    def checkpoint_for(self, config: Config) -> Checkpoint:
        return self.alternatives.get(config.flags.get(CHECKPOINT, ""), self.checkpoint)
