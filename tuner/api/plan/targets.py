"""The devices that a plan is made for: those that are here, or else ones imagined from their names."""

from collections.abc import Iterator
from dataclasses import dataclass

from tuner.core.config import Config
from tuner.core.flag_table import FlagTable
from tuner.devices.device import DeviceKind
from tuner.devices.names import imagined, is_called
from tuner.devices.vendors import VENDORS, capabilities_of, vendor_of
from tuner.engines.registry import ENGINES
from tuner.execution.device_pools import DevicePool, kind_of, pools_on
from tuner.execution.nodes import Node
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.schema import Spec


@dataclass(frozen=True)
class Target:
    kind: DeviceKind
    count: int | None  # None where nothing tells how many there are
    is_here: bool
    busy: int = 0
    per_node: int | None = None  # where that is known
    pool: DevicePool | None = None  # the devices of this kind that are here, whatever size is planned for

    def capacities(self, spec: Spec, needed: int) -> list[int]:
        """The devices of each node. A count is one node's, unless it is more than a node holds."""
        if self.kind.is_cpu:
            return [1] * spec.max_nodes
        most = self.per_node or capabilities_of(self.kind).per_node
        count = self.count or self.per_node or spec.max_devices or (most if spec.max_nodes > 1 else needed)
        if count <= most:
            return [count] * spec.max_nodes
        return [min(most, count - placed) for placed in range(0, count, most)]


def targets(
    spec: Spec,
    baseline: Config,
    node: Node,
    name: str | None,
    memory_gib: float | None,
    count: int | None,
    per_node: int | None,
) -> list[Target]:
    pools = pools_on(node, spec)
    here = [Target(pool.kind, pool.widest, is_here=True, busy=len(pool.busy), pool=pool) for pool in pools]
    flags = ENGINES[spec.engine.kind].flags
    found: dict[object, Target] = {}
    is_elsewhere = bool(memory_gib) or (spec.engine.container.is_pod and not here)
    for asked in [name] if name else spec.device:
        for target in _called(asked, here, baseline, flags, is_elsewhere=is_elsewhere):
            kind = target.kind.model_copy(update={"memory_gib": memory_gib or target.kind.memory_gib})
            # What was counted on this node, or listed in its variable, is all on one node.
            counted = target.count if (count or 0) <= (target.count or 0) else None
            found[kind.identity] = Target(
                kind,
                count=count or per_node or target.count,
                is_here=target.is_here and not memory_gib,
                busy=0 if count else target.busy,
                per_node=per_node or counted,
                pool=target.pool,
            )
    return list(found.values())


def _called(
    asked: str | DescribedDevice,
    here: list[Target],
    baseline: Config,
    flags: FlagTable,
    *,
    is_elsewhere: bool,
) -> list[Target]:
    if isinstance(asked, DescribedDevice):
        return [Target(kind_of(asked), asked.count, is_here=True)]
    if asked.lower() != "auto":
        return [t for t in here if is_called(t.kind, asked)] or [_imagined(asked, baseline)]
    if accelerators := [target for target in here if not target.kind.is_cpu]:
        return accelerators
    sign = next(_signs_of_a_vendor(baseline, flags), "GPU" if is_elsewhere else None)
    return [_imagined(sign, baseline)] if sign else here


def _imagined(name: str, baseline: Config) -> Target:
    kind = imagined(name)
    listed = next((baseline.env[each] for each in vendor_of(kind).variables if each in baseline.env), "")
    return Target(kind, len(listed.split(",")) if listed[:1].isdigit() else None, is_here=False)


def _signs_of_a_vendor(baseline: Config, table: FlagTable) -> Iterator[str]:
    """A spec that was written for an accelerator is not planned for this host's CPU."""
    flags = baseline.flags
    for vendor in VENDORS.values():
        is_named = table.value_for("device", flags) in {vendor.name, *vendor.aliases} - {"cpu"}
        if is_named or any(baseline.env.get(name) for name in vendor.variables[:1]):
            yield vendor.name
    is_implied = any(table[name].implies_accelerator and value for name, value in flags.items())
    if is_implied or table.device_count(baseline) > 1:
        yield "GPU"
