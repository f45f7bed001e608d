"""What the tuner knows of a device, and what it asks of a vendor's module."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tuner.records import Record


class DeviceKind(Record):
    """Devices of one kind give the same measurements."""

    vendor: str
    name: str
    memory_gib: float
    cores: int | None = None
    native_bfloat16: bool = True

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
        return f"{self.name} ({self.memory_gib:.0f} GiB)"


class Device(Record):
    kind: DeviceKind
    index: int
    uid: str
    driver: str | None = None

    def answers_to(self, name: str) -> bool:
        """Whether `name` is its index, or the start of its UUID."""
        return name == str(self.index) or (len(name) > 4 and self.uid.startswith(name))


class Vendor(Protocol):
    def detect(self, environ: Mapping[str, str]) -> list[Device]:
        """The devices that `environ` leaves visible."""

    def is_idle(self, device: Device) -> bool:
        """Whether no other process is using it."""

    def environment(self, devices: Sequence[Device]) -> dict[str, str]:
        """Variables that confine an engine to `devices`."""
