"""What a worker is sent for its node's part of a launch."""

from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.devices.device import Device
from tuner.devices.vendors import IDLE_SHARE
from tuner.engines.build import Build
from tuner.engines.ranks import Rank
from tuner.execution.assignment import Assignment
from tuner.models.checkpoint import Checkpoint
from tuner.workload.privacy import without_any_text
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded


@dataclass(frozen=True, repr=False)
class LaunchRequest:
    config: Config
    referenced: dict[str, str]  # the values of its ${NAME}s
    model: str
    checkpoint: Checkpoint
    other_models: dict[str, str]  # where this node keeps the repositories that flags name
    build: Build
    candidates: list[Device]
    device_count: int  # on this node
    prompts: PromptPlan
    duration_s: float | None
    assignment: Assignment
    startup_timeout_s: float
    stall_timeout_s: float
    seed: int
    holder: str = "another launch"  # as whoever waits for its devices is told
    most_used: float = IDLE_SHARE  # of a device's memory, for it to count as idle
    binds_numa_nodes: bool = False  # the engine does so itself, if it is left all the cores
    node: str | None = None  # where the launches that it is compared with ran
    # These are for a launch that spans nodes.
    rank: Rank | None = None
    address: str = ""  # this node's, in the cluster
    serving_env: dict[str, str] = field(default_factory=dict)  # which may choose the interfaces

    def without_text(self, line: str) -> str:
        """An error may quote the user's prompts."""
        task = self.assignment.quality
        asked = [(Recorded(str(question.content)),) for question in task.questions] if task else []
        return without_any_text(line, [*self.prompts.own, *asked])
