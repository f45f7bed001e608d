"""What a default space is made from, and what each engine's part of it gives."""

from dataclasses import dataclass, field
from typing import Any

from tuner.core.goal import Goal
from tuner.core.records import Config
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.models.checkpoint import Checkpoint
from tuner.spec.workload import Workload

Choices = dict[str, list[Any]]


@dataclass(frozen=True)
class Situation:
    baseline: Config
    build: Build
    checkpoint: Checkpoint
    lightest_gib: float  # of all the checkpoints that are searched
    kind: DeviceKind
    max_devices: int
    host_cores: int
    workload: Workload
    goal: Goal
    allow_lossy: bool


@dataclass
class Offering:
    flags: Choices
    env: Choices = field(default_factory=dict)
    guesses: list[dict[str, Any]] = field(default_factory=list)
