"""What the tuner knows of a device, and what it asks of a vendor's module."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.core.records import Record
from tuner.core.shape import Shape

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
    def identity(self) -> tuple[str, str, int | None, bool]:
        # A host's usable memory differs from boot to boot; cards of one name come in several sizes.
        size = self.cores if self.is_cpu else round(self.memory_gib)
        return (self.vendor, self.name, size, self.native_bfloat16)

    def __str__(self) -> str:
        if self.is_cpu:
            return f"{self.name} ({self.cores} core{'s' * (self.cores != 1)})"
        return f"{self.name} ({self.memory_gib:.0f} GiB)" if self.memory_gib else self.name


class Device(Record):
    kind: DeviceKind
    index: int  # what its vendor's variable calls it
    uid: str
    driver: str | None = None
    used_gib: float = 0.0
    has_workload: bool = False  # a process is computing on it
    slot: int = 0  # its place among the visible ones, which is how Ray counts them
    host_cores: list[int] = []  # its share of the host, where there are enough to share out

    def answers_to(self, name: str) -> bool:
        """Whether `name` is its index, or the start of its UUID."""
        return name == str(self.index) or (len(name) > 4 and self.uid.startswith(name))


@dataclass(frozen=True)
class Support:
    """What vLLM does on one kind of device."""

    # These replace the choices of the default space; an empty list takes the flag out of it.
    flags: dict[str, list[Any]] = field(default_factory=dict)
    env: dict[str, list[str]] = field(default_factory=dict)
    refused_quantizations: tuple[str, ...] = ()
    fp8_cache: bool = True
    block_size: int = 16
    notes: tuple[str, ...] = ()
    cache_share: float = 1.0  # of the memory that is left, which some builds don't all give to the cache
    widest_tensor_parallel: int = 16
    # Warnings about a config's flags and its model.
    pitfalls: Callable[[Mapping[str, Any], Shape | None], Iterable[str]] = lambda flags, shape: ()


@dataclass(frozen=True)
class Access:
    """How a container gets at a vendor's devices."""

    resource: str = ""  # of its Kubernetes device plugin
    image: str = ""  # where vLLM's makers publish one
    driver: str = ""  # of Docker's device reservations; without one, the files are passed
    files: tuple[str, ...] = ()  # one with {} is there once per device
    mounts: tuple[str, ...] = ()
    is_privileged: bool = False


class Unreadable(Exception):
    """A vendor's tool is there, but did not tell what devices there are."""


@dataclass(frozen=True)
class Vendor:
    name: str
    aliases: tuple[str, ...]
    read: Callable[[Environ], list[Device]]  # all of the host's, whatever the variables hide
    support: Callable[[DeviceKind], Support]
    # The first confines an engine. The others get the same value, and count where the first is not set.
    variables: tuple[str, ...]
    resource: str = "GPU"
    outer_variable: str | None = None  # hides devices before `variables` number them
    fixed_env: Mapping[str, str] = field(default_factory=dict)
    access: Callable[[DeviceKind], Access] = lambda kind: Access()
    tool: str = ""
    pci_id: str | None = None
    # Whole words of a card's name, and the GiB that its tool reports.
    usual_sizes: Mapping[str, float] = field(default_factory=dict)
