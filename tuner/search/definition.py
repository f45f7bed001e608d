"""Everything that defines a study. It is stored with the study's launches."""

import json
import re
from typing import Any, NamedTuple

from pydantic import Field

from tuner.core.files import digest
from tuner.core.goal import Goal
from tuner.core.records import Answer, Config, Launch, Record, Stop
from tuner.devices.device import DeviceKind
from tuner.engines import flag_rules
from tuner.engines.build import Build
from tuner.engines.kinds import LLAMA
from tuner.models.checkpoint import Checkpoint
from tuner.spec.domains import Domain
from tuner.spec.schema import Budget
from tuner.spec.workload import Workload


class SearchSpace(Record):
    flags: dict[str, Domain] = {}
    env: dict[str, Domain] = {}
    # Tried first, each on top of the best config so far.
    first_guesses: list[dict[str, Any]] = []
    can_share_cache: bool = True  # between llama.cpp's slots


class Predecessor(Record):
    """What a retune takes over from a result. That result's best config is its baseline."""

    digest: str  # of that result, and of the driver now
    fingerprint: str | None
    engine_version: str
    own: Config  # the spec's baseline
    seeds: list[Config] = []  # the rest of its front
    answers: list[Answer] = []
    served_as: str | None = None  # the model's folder where it is deployed


class Definition(Record):
    name: str
    folder: str  # MODEL--DEVICE
    model: str
    checkpoint: Checkpoint
    alternatives: dict[str, Checkpoint] = {}  # the other checkpoints that are searched
    device: DeviceKind
    driver: str | None = None
    max_devices: int
    build: Build
    workload: Workload
    prompts_digest: str | None = None
    baseline: Config
    serving: Config  # the user's host, port and logging, which trials override
    # Stands for the values behind ${NAME}s that are not secrets, since they may change what is measured.
    references_digest: str = ""
    search: SearchSpace
    goal: Goal
    budget: Budget
    sampler: str = "informed"
    confirm: bool = True
    output_check: bool = True
    seed: int
    spec: dict[str, Any]
    notes: list[str] = []  # how the spec was fitted to the engine and the devices
    predecessor: Predecessor | None = Field(default=None, alias="heritage")  # its name on disk

    @property
    def fingerprint(self) -> str:
        """Measurements are comparable exactly when this is equal."""
        return digest(self.conditions)

    @property
    def log_folder(self) -> str:
        return f"{self.folder}--{self.fingerprint}"

    @property
    def conditions(self) -> dict[str, Any]:
        # The prompts count, not where their file lies.
        workload = self.workload.model_dump(mode="json") | {
            "prompts": self.prompts_digest,
            "prompt_field": None,
        }
        flags, env = json.loads(flag_rules.identity(self.baseline))
        return {
            "the model": self.model,
            "the model's revision": self.checkpoint.revision,
            "the device": self.device.identity,
            "the engine's build": self.build.identity,
            "the value of a reference": self.references_digest,
            **({"the result that it retunes": self.predecessor.digest} if self.predecessor else {}),
            **{f"workload.{key}": value for key, value in workload.items() if value is not None},
            **{f"--{name}": value for name, value in flags.items()},
            **{f"${name}": value for name, value in env.items()},
        }

    def devices_for(self, config: Config) -> int:
        return devices_needed(self.build.kind, self.device, config, self.max_devices)

    def is_lossy(self, config: Config) -> bool:
        return flag_rules.is_lossy(config, self.predecessor.own if self.predecessor else self.baseline)

    def checkpoint_for(self, config: Config) -> Checkpoint:
        return self.alternatives.get(config.flags.get(flag_rules.CHECKPOINT, ""), self.checkpoint)

    def model_argument(self, config: Config) -> str:
        """What the engine is given outside a trial. llama.cpp takes a file."""
        named = str(config.flags.get(flag_rules.CHECKPOINT, self.model))
        if self.predecessor and self.predecessor.served_as and named == self.model:
            return self.predecessor.served_as
        return self.checkpoint_for(config).path if self.build.kind == LLAMA else named


def devices_needed(engine: str, kind: DeviceKind, config: Config, available: int) -> int:
    if kind.is_cpu or (engine == LLAMA and config.flags.get("split-mode") == "none"):
        return 1
    if engine != LLAMA:
        return flag_rules.device_count(config)
    shares = config.flags.get("tensor-split")  # without it, llama.cpp spreads over all that it sees
    return len(shares if isinstance(shares, list) else re.split("[,/]", str(shares))) if shares else available


class StoredStudy(NamedTuple):
    definition: Definition
    stop: Stop | None
    launches: list[Launch]
