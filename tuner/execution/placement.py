"""Counts which devices this run's trials hold."""

from collections.abc import Mapping
from dataclasses import dataclass

from tuner.devices.device import DeviceKind
from tuner.execution.nodes import Node


@dataclass(eq=False)
class Slot:
    node: Node
    kind: DeviceKind
    devices: int


class Placement:
    def __init__(self) -> None:
        self._taken: list[Slot] = []

    def free(self, node: Node, kind: DeviceKind, capacity: int) -> int:
        here = [slot for slot in self._taken if slot.node is node]
        # A trial on the CPU is measured on all cores, so it shares its node with nothing.
        if here and (kind.is_cpu or any(slot.kind.is_cpu for slot in here)):
            return 0
        return capacity - sum(slot.devices for slot in here if slot.kind.identity == kind.identity)

    def take(self, capacities: Mapping[Node, int], kind: DeviceKind, devices: int) -> Slot | None:
        """The fullest node that has room, which keeps whole nodes free for wide trials."""
        room = {node: self.free(node, kind, capacity) for node, capacity in capacities.items()}
        fitting = [node for node in room if room[node] >= devices]
        if not fitting:
            return None
        slot = Slot(min(fitting, key=room.__getitem__), kind, devices)
        self._taken.append(slot)
        return slot

    def release(self, slot: Slot) -> None:
        self._taken.remove(slot)
