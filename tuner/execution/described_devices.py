"""Devices that a spec describes, since no module here can detect them."""

from tuner.core.files import safe_name
from tuner.devices.device import Device, DeviceKind, Environ
from tuner.devices.vendors import DESCRIBED, with_host_cores
from tuner.spec.device_choice import DescribedDevice


def kind_of(description: DescribedDevice) -> DeviceKind:
    return DeviceKind(vendor=DESCRIBED, **description.model_dump(exclude={"count"}))


def devices_on_node(
    description: DescribedDevice, environ: Environ, cores: list[int], declared: int | None
) -> list[Device]:
    """`declared` is how many of its resource a cluster's node has. Without a cluster it is None."""
    listed = environ.get(description.variable)
    indexes = [int(name) for name in (listed or "").split(",") if name.strip().isdigit()]
    if listed is None:
        indexes = list(range(declared or description.count or 1))
    limits = [limit for limit in (description.count, declared) if limit is not None]
    kind = kind_of(description)
    devices = [
        Device(kind=kind, index=index, uid=f"{safe_name(description.variable)}-{index}", slot=slot)
        for slot, index in enumerate(indexes[: min(limits, default=None)])
    ]
    return with_host_cores(sorted(devices, key=lambda device: device.index), cores)
