"""What the tuner knows of a device, and what it asks of a vendor's module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tuner.core.record import Record
from tuner.core.shape import WeightFormat

Environ = Mapping[str, str]


class DeviceKind(Record):
    """Devices of one kind give the same measurements."""

    vendor: str
    name: str
    memory_gib: float
    architecture: str | None = None  # a compute capability, or a gfx name
    cores: int | None = None
    native_bfloat16: bool = True
    # Of a device that a spec describes. For the others, their vendor knows.
    variable: str | None = None
    resource: str | None = None

    @property
    def is_cpu(self) -> bool:
        return self.vendor == "cpu"

    @property
    def is_slice(self) -> bool:
        """A MIG slice. A launch can use only one."""
        return " MIG " in self.name

    @property
    def identity(self) -> tuple[str, str, int | None, bool]:
        # A host's usable memory differs from boot to boot; cards of one name come in several sizes.
        size = self.cores if self.is_cpu else round(self.memory_gib)
        return (self.vendor, self.name, size, self.native_bfloat16)

    def __str__(self) -> str:
        if self.is_cpu:
            return f"{self.name} ({self.cores} {'core' if self.cores == 1 else 'cores'})"
        return f"{self.name} ({self.memory_gib:.0f} GiB)" if self.memory_gib else self.name


class Device(Record):
    kind: DeviceKind
    index: int  # what its vendor's variable calls it
    uid: str
    driver: str | None = None
    used_gib: float = 0.0
    has_workload: bool = False  # a process is computing on it
    slot: int = 0  # its place among the visible ones, which is how Ray counts them
    near_cores: list[int] = []  # those of its NUMA node, where that is known
    host_cores: list[int] = []  # its share of the host, where there are enough to share out
    file: str | None = None  # under /dev, where each card has its own
    is_named_by_uid: bool = False  # in its vendor's variable, as a MIG slice must be
    card: int | None = None  # the index of the card that a slice is part of
    # In Kubernetes: what a Pod asks for to get one, and the labels of the nodes that have its kind.
    plugin_resource: str | None = None
    node_labels: dict[str, str] = {}

    @property
    def visible_as(self) -> str:
        return self.uid if self.is_named_by_uid else str(self.index)

    def answers_to(self, name: str) -> bool:
        """Whether `name` is its index, or the start of its UUID."""
        return name == str(self.index if self.card is None else self.card) or (
            len(name) > 4 and self.uid.startswith(name)
        )


@dataclass(frozen=True)
class Capabilities:
    """What the hardware of one kind of device can do, whichever engine runs on it."""

    generation: str = ""  # such as hopper or cdna3, which decides the kernels that it has
    computes_in: tuple[WeightFormat, ...] = ()  # the formats of weights that it need not widen
    per_node: int = 8  # the most that a node usually holds
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Access:
    """How a container gets at a vendor's devices."""

    resource: str = ""  # of its Kubernetes device plugin
    driver: str = ""  # of Docker's device reservations; without one, the files are passed
    files: tuple[str, ...] = ()  # that all of its cards share
    card_file: str = ""  # with {} for a card's number, where that tells its file
    all_cards: str = ""  # a folder, for where it is not known which file is which card's
    mounts: tuple[str, ...] = ()
    is_privileged: bool = False
    apptainer_option: str = ""


class Unreadable(Exception):
    """A vendor's tool is there, but did not tell what devices there are."""


@dataclass(frozen=True)
class Vendor:
    """To add one, write a module here that has a `VENDOR`, and list it in vendors.py.

    What an engine does differently on its devices is that engine's to say, as in engines/vllm/devices.py.
    """

    name: str
    aliases: tuple[str, ...]
    read: Callable[[Environ], list[Device]]  # all of the host's, whatever the variables hide
    # The first confines an engine. The others get the same value, and count where the first is not set.
    variables: tuple[str, ...]
    resource: str = "GPU"
    outer_variable: str | None = None  # hides devices before `variables` number them
    fixed_env: Mapping[str, str] = field(default_factory=dict)
    capabilities: Callable[[DeviceKind], Capabilities] = lambda kind: Capabilities()
    access: Callable[[DeviceKind], Access] = lambda kind: Access()
    binds_own_cores: bool = False  # its builds of an engine share out the cores that they are allowed
    tool: str = ""
    pci_id: str | None = None
    plugin_resources: str = "(?!)"  # a pattern for the names under which Kubernetes gives out its cards
    # Whole words of a card's name, and the GiB that its tool reports.
    usual_sizes: Mapping[str, float] = field(default_factory=dict)
    model_words: str = "(?!)"  # a pattern for a word that only its cards have in their names
