"""Which of a node's devices a spec may use, and what is reserved for them on a shared cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tuner.core.files import safe_name
from tuner.devices.container_access import cards_among
from tuner.devices.device import Device, DeviceKind, Environ
from tuner.devices.node_labels import kind_behind
from tuner.devices.vendors import DESCRIBED, IDLE_SHARE, is_idle, listed_in, vendor_of, with_host_cores
from tuner.execution.nodes import Node
from tuner.runtimes.kubernetes.nodes import Offer
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.pod import quantity
from tuner.spec.schema import Spec

# A cluster may have hundreds, and production must be able to scale up in the night.
_DEVICES_AT_ONCE = 8


@dataclass(frozen=True)
class DevicePool:
    """A node's devices of one kind."""

    devices: list[Device]
    capacity: int
    busy: list[Device]
    declared: float | None  # of their resource, on a shared cluster
    is_interchangeable: bool  # whichever of that resource Ray gives out will do
    most_used: float = IDLE_SHARE  # of a device's memory, for it to count as idle
    most_on_a_node: int | None = None  # where they are a cluster's, and lie on several

    @property
    def widest(self) -> int:
        """The most that one launch can have of them."""
        return min(self.capacity, self.most_on_a_node or self.capacity)

    @property
    def kind(self) -> DeviceKind:
        return self.devices[0].kind

    def with_room_for(self, share: float, count: int, in_use: list[Device]) -> "DevicePool":
        """Devices with less than that share free count as busy too, as long as `count` others are left."""
        most_used = min(self.most_used, 1 - share)
        busy = [device for device in self.devices if device in in_use and not is_idle(device, most_used)]
        if busy == self.busy or self.capacity - len(busy) < count:
            return self
        return replace(self, busy=busy, most_used=most_used, is_interchangeable=False)

    def without_busy(self) -> "DevicePool":
        """They stay candidates, since they may come free."""
        return replace(self, capacity=self.capacity - len(self.busy))

    def reservation(self, devices: int, *, choose: bool) -> dict[str, float]:
        """Ray can't be asked for a kind of card or a given one, so a launch that must choose takes all."""
        if self.declared is None:
            return {}
        takes_all = choose or self.kind.is_cpu or not self.is_interchangeable
        return {vendor_of(self.kind).resource: self.declared if takes_all else devices}


def pools_on(node: Node, spec: Spec) -> list[DevicePool]:
    if spec.engine.container.is_pod:
        return [_cluster_pool(offer, spec) for offer in node.survey.offers]
    kinds: dict[object, list[Device]] = {}
    for device in (*node.survey.devices, *_described(node, spec)):
        kinds.setdefault(device.kind.identity, []).append(device)
    pools = (_pool(node, spec, devices) for devices in kinds.values())
    return [pool for pool in pools if pool.devices]


def undeclared(node: Node) -> Iterator[str]:
    """Why devices that are there can't be used."""
    for kind in {device.kind.identity: device.kind for device in node.survey.devices}.values():
        resource = vendor_of(kind).resource
        if node.resources is not None and not kind.is_cpu and not node.resources.get(resource):
            option = "--num-gpus=N" if resource == "GPU" else f"""--resources='{{"{resource}": N}}'"""
            yield f"it declares no {resource} to Ray, so its {kind} can't be used. Start it with {option}"


def _cluster_pool(offer: Offer, spec: Spec) -> DevicePool:
    """No trial is made so wide that it needs other Pods' cards. If the user's own is, it waits for them."""
    container, device = spec.engine.container, offer.device
    own = int(quantity(container.template.needs.get(device.plugin_resource or "", 1)))
    counts = offer.free if max(offer.free) >= own else offer.counts
    at_once = 1 if device.kind.is_cpu else container.devices_at_once or max(_DEVICES_AT_ONCE, *counts)
    devices = [device.model_copy(update={"index": index}) for index in range(min(sum(counts), at_once))]
    return DevicePool(devices, len(devices), [], None, is_interchangeable=True, most_on_a_node=max(counts))


def _pool(node: Node, spec: Spec, devices: list[Device]) -> DevicePool:
    vendor = vendor_of(devices[0].kind)
    declared = None if node.resources is None else node.resources.get(vendor.resource, 0)
    allowed = _allowed_by_spec(spec, devices)
    if declared is not None:
        allowed = [device for device in allowed if device.slot < declared]
    busy = [device for device in allowed if device in node.survey.busy]
    is_interchangeable = len(allowed) == declared and not busy
    return DevicePool(allowed, len(allowed), busy, declared, is_interchangeable)


def _allowed_by_spec(spec: Spec, devices: list[Device]) -> list[Device]:
    """By its container's list of devices, and by the vendor's variable."""
    env, container = spec.engine.env, spec.engine.container
    restriction = next((env[name] for name in vendor_of(devices[0].kind).variables if name in env), "all")
    passed = devices if container.is_privileged else cards_among(container.devices, devices)
    if passed != devices:
        # The variable is read inside the container, which numbers the cards that it is given from 0.
        passed = [device.model_copy(update={"index": index}) for index, device in enumerate(passed)]
    listed = {device.uid for device in listed_in(restriction, passed)}
    return [device for device in devices if device.uid in listed]


def _described(node: Node, spec: Spec) -> Iterator[Device]:
    for described in spec.device:
        if isinstance(described, DescribedDevice) and described.variable and not _is_taken(node, described):
            declared = None if node.resources is None else int(node.resources.get(described.resource, 0))
            yield from devices_on_node(described, node.survey.restrictions, node.survey.cores, declared)


def _is_taken(node: Node, described: DescribedDevice) -> bool:
    """On a mixed cluster, another node's `GPU` stands for cards that the tuner does know."""
    vendors = (vendor_of(device.kind) for device in node.survey.devices)
    sharing = (vendor for vendor in vendors if vendor.resource == described.resource)
    return node.resources is not None and any(described.variable not in each.variables for each in sharing)


def kind_of(description: DescribedDevice) -> DeviceKind:
    if description.variable is None:
        kind = kind_behind(description.resource, description.name, description.memory_gib)
        return kind.model_copy(update={"resource": description.resource})
    return DeviceKind(vendor=DESCRIBED, **description.model_dump(exclude={"count"}))


def devices_on_node(
    description: DescribedDevice, environ: Environ, cores: list[int], declared: int | None
) -> list[Device]:
    """`declared` is how many of its resource a cluster's node has. Without a cluster it is None."""
    variable = description.variable
    assert variable is not None
    listed = environ.get(variable)
    if listed is None:
        indexes = list(range(declared or description.count or 1))
    else:
        indexes = [int(name) for name in listed.split(",") if name.strip().isdigit()]
    limits = [limit for limit in (description.count, declared) if limit is not None]
    kind = kind_of(description)
    devices = [
        Device(kind=kind, index=index, uid=f"{safe_name(variable)}-{index}", slot=slot)
        for slot, index in enumerate(indexes[: min(limits, default=None)])
    ]
    return with_host_cores(sorted(devices, key=lambda device: device.index), cores)
