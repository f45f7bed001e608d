"""Everything that defines a study. It is stored with the study's launches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field

from tuner.core.accepted import Accepted
from tuner.core.config import Config, Difference, differences
from tuner.core.decision import ConfirmationRecord
from tuner.core.files import digest
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Answer, Launch, Stop
from tuner.core.metrics import latency_limits
from tuner.core.quality_sample import QualitySample
from tuner.core.record import Record
from tuner.core.room import has_room
from tuner.core.skipped import Skipped
from tuner.devices.device import DeviceKind
from tuner.engines.engine import Engine
from tuner.engines.problem import TuningProblem
from tuner.engines.registry import ENGINES
from tuner.quality.gate import Gate
from tuner.quality.task import QualityTask
from tuner.spec.schema import Budget

FORMAT = 2  # of the database, and of each study in it


class Predecessor(Record):
    """What a retune takes over from a result. That result's best config is its baseline."""

    digest: str  # of that result, and of the driver now
    fingerprint: str | None
    engine_version: str
    own: Config  # the spec's baseline
    seeds: list[Config] = []  # the rest of its front
    answers: list[Answer] = []
    quality: QualitySample | None = None  # the old answers, where the baseline's are not shown to be as good
    accepted: Accepted = Accepted()  # with the baseline's capacity as the check found it
    check: str | None = None  # its verdict
    accept: bool = False
    served_as: str | None = None  # the model's folder where it is deployed


class StudyDefinition(TuningProblem):
    format: int = FORMAT
    name: str
    folder: str  # MODEL--DEVICE
    model: str
    driver: str | None = None
    prompts_digest: str | None = None
    serving: Config  # the user's host, port and logging, which trials override
    # Stands for the values behind ${NAME}s that are not secrets, since they may change what is measured.
    references_digest: str = ""
    concealed: dict[str, str] = {}  # a hash of each such setting, to hold a deployment against
    variables_from_files: list[str] = []
    budget: Budget
    sampler: str = "informed"
    confirm: bool = True
    output_check: bool = True
    gate: Gate | None = None  # None where quality is not checked
    quality_task: QualityTask | None = Field(default=None, exclude=True)
    seed: int
    spec: dict[str, Any]
    notes: list[str] = []  # how the spec was fitted to the engine and the devices
    # What the server itself reports, once that has changed while `build` has not, as behind a wrapper.
    served_version: str | None = None
    is_explaining: bool = Field(default=False, exclude=True)  # on request, and then it searches no further
    predecessor: Predecessor | None = None
    # The one that its database knows it by, once it is found there.
    stored_fingerprint: str | None = Field(default=None, exclude=True)

    @property
    def engine(self) -> Engine:
        return ENGINES[self.build.kind]

    @property
    def flags(self) -> FlagTable:
        """The records of its engine's flags."""
        return self.engine.flags

    @property
    def fingerprint(self) -> str:
        """Its name in folders and results. It is only a name: studies are matched by `conditions`."""
        return self.stored_fingerprint or digest(self.conditions)

    @property
    def log_folder(self) -> str:
        return f"{self.folder}--{self.fingerprint}"

    @property
    def conditions(self) -> dict[str, Any]:
        """Measurements are comparable exactly when these are equal."""
        # The prompts count, not where their file lies.
        workload = self.workload.model_dump(mode="json")
        workload |= {"prompts": self.prompts_digest, "prompt_field": None, "trace": None}
        conditions = {
            "model": self.model,
            "revision": self.checkpoint.revision,
            "device": self.device.identity,
            "build": self.build.identity,
            "served_version": self.served_version,
            "references": self.references_digest,
            "predecessor": self.predecessor.digest if self.predecessor else None,
            **{f"workload.{key}": value for key, value in workload.items()},
            # It is counted as the requests end, so other limits need other launches.
            "goodput_limits": latency_limits(self.goal.slo) if self.goal.needs_goodput else None,
            **{
                f"--{name}": value for name, value in self.flags.without_defaults(self.baseline.flags).items()
            },
            **{f"${name}": value for name, value in self.baseline.env.items()},
        }
        return {key: value for key, value in conditions.items() if value is not None}

    def conditions_unlike(self, other: "StudyDefinition") -> list[str]:
        """Empty where the two are one study."""
        # As JSON, in which true is not 1.
        own, theirs = (
            {key: digest(value) for key, value in each.conditions.items()} for each in (self, other)
        )
        return [difference.name for difference in differences(own, theirs)]

    def changes_in(self, config: Config) -> list[Difference]:
        """From the baseline."""
        return self.flags.changes(config, self.baseline)

    def devices_for(self, config: Config) -> int:
        return devices_needed(self.build.kind, self.device, config, self.max_devices)

    def nodes_for(self, config: Config) -> int:
        return self.engine.ranks.nodes(config)

    def has_room_for(self, config: Config, capacities: Sequence[int] | None = None) -> bool:
        """On nodes with so many devices each; by default, on those that it began with."""
        devices, nodes = self.devices_for(config), self.nodes_for(config)
        sizes = (self.capacities or [self.max_devices]) if capacities is None else capacities
        return devices <= self.max_devices and nodes <= self.max_nodes and has_room(sizes, devices, nodes)

    @property
    def own(self) -> Config:
        """The spec's baseline, which a retune does not start from."""
        return self.predecessor.own if self.predecessor else self.baseline

    def is_lossy(self, config: Config) -> bool:
        return self.flags.is_lossy(config, self.own)

    def model_argument(self, config: Config) -> str:
        """What the engine is given outside a trial."""
        named = str(config.flags.get(CHECKPOINT, self.model))
        if self.predecessor and self.predecessor.served_as and named == self.model:
            return self.predecessor.served_as
        return self.checkpoint_for(config).path if self.engine.command_line.loads_gguf else named


class StoredStudy(NamedTuple):
    definition: StudyDefinition
    stop: Stop | None
    launches: list[Launch]
    confirmations: Sequence[ConfirmationRecord] = ()
    skipped: Sequence[Skipped] = ()


def devices_needed(engine: str, kind: DeviceKind, config: Config, available: int) -> int:
    """Over all its nodes. A node's processor is one device."""
    rules = ENGINES[engine]
    return rules.ranks.nodes(config) if kind.is_cpu else rules.space.devices(config, available)
