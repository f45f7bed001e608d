"""What holds for every vendor: finding the visible devices, telling idle ones, confining an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.devices import amd, ascend, cpu, enflame, hygon, nvidia, topology
from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor

VENDORS = {module.VENDOR.name: module.VENDOR for module in (nvidia, amd, ascend, hygon, enflame, cpu)}
DESCRIBED = "described"
# In a container other processes are invisible, and only the memory they hold shows. No idle chip is empty.
IDLE_SHARE = 0.15
# With fewer to each device, an engine would starve, so trials share them all.
FEWEST_OWN_CORES = 3


@dataclass
class Detection:
    devices: list[Device] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def vendor_of(kind: DeviceKind) -> Vendor:
    """Of a described device, there is nothing to read."""
    return VENDORS.get(kind.vendor) or Vendor(
        name=DESCRIBED,
        aliases=(),
        read=lambda environ: [],
        variables=(kind.variable,) if kind.variable else (),
        resource=kind.resource or "GPU",
    )


def capabilities_of(kind: DeviceKind) -> Capabilities:
    return vendor_of(kind).capabilities(kind)


def access_of(kind: DeviceKind) -> Access:
    return vendor_of(kind).access(kind)


def detect_all(environ: Environ) -> Detection:
    found = Detection()
    for vendor in VENDORS.values():
        try:
            present = _read(vendor, environ)
        except Unreadable as problem:
            found.problems.append(str(problem))
            continue
        shown = visible(with_host_cores(present, [] if vendor is cpu.VENDOR else cpu.cores()), environ)
        found.devices += shown
        if present and not shown:
            names = [name for name in (vendor.outer_variable, *vendor.variables) if name and name in environ]
            found.problems.append(f"{' or '.join(names)} hides all {len(present)} of {present[0].kind}")
    return found


def _read(vendor: Vendor, environ: Environ) -> list[Device]:
    try:
        return vendor.read(environ)
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise Unreadable(f"the output of {vendor.tool} has a form that is not known ({error!r})") from None


def with_host_cores(devices: Sequence[Device], cores: Sequence[int]) -> list[Device]:
    """Shared out over all of the host's devices, so that runs which see different ones don't overlap.

    Each gets cores of its own NUMA node. Where that can't be done for all, none is pinned.
    """
    neighbours: dict[frozenset[int], list[Device]] = {}
    for device in devices:
        near = device.near_cores or (cores if topology.numa_nodes() <= 1 else ())
        neighbours.setdefault(frozenset(near), []).append(device)
    own: dict[str, list[int]] = {}
    for near_cores, alike in neighbours.items():
        usable = [core for core in cores if core in near_cores]
        share = len(usable) // len(alike)
        if share < FEWEST_OWN_CORES or vendor_of(alike[0].kind).binds_own_cores:
            return list(devices)
        own |= {each.uid: usable[place * share : (place + 1) * share] for place, each in enumerate(alike)}
    return [device.model_copy(update={"host_cores": own[device.uid]}) for device in devices]


def visible(devices: Sequence[Device], environ: Environ) -> list[Device]:
    """Those of one vendor that its variables leave, each with its slot."""
    if not devices:
        return []
    vendor, left = vendor_of(devices[0].kind), list(devices)
    inner = next((environ[name] for name in vendor.variables if name in environ), None)
    if vendor.outer_variable and vendor.outer_variable in environ:
        left = listed_in(environ[vendor.outer_variable], left)
        if inner is not None:
            places = [int(name) for name in inner.split(",") if name.strip().isdigit()]
            left = [left[place] for place in places if place < len(left)]
    elif inner is not None:
        left = listed_in(inner, left)
    slotted = (device.model_copy(update={"slot": slot}) for slot, device in enumerate(left))
    return sorted(slotted, key=lambda device: device.index)


def listed_in(restriction: str, devices: Sequence[Device]) -> list[Device]:
    names = dict.fromkeys(name.strip() for name in restriction.split(","))
    if "all" in names:
        return list(devices)
    return [device for name in names for device in devices if device.answers_to(name)]


def read_again(devices: Sequence[Device], environ: Environ) -> list[Device]:
    """Devices of one kind, with the memory in use now. One that no longer answers counts as busy."""
    if not devices or devices[0].kind.vendor in (DESCRIBED, "cpu"):
        return list(devices)
    try:
        now = {device.uid: device for device in _read(vendor_of(devices[0].kind), environ)}
    except Unreadable:
        now = {}
    use = {uid: device.model_dump(include={"used_gib", "has_workload"}) for uid, device in now.items()}
    return [device.model_copy(update=use.get(device.uid, {"has_workload": True})) for device in devices]


def is_idle(device: Device, most_used: float = IDLE_SHARE) -> bool:
    return not device.has_workload and device.used_gib <= most_used * device.kind.memory_gib


def confinement(devices: Sequence[Device], *, renumbered: bool = False) -> dict[str, str]:
    """They are `renumbered` for an engine that sees no others. Ascend refuses ids that don't ascend."""
    vendor, ordered = vendor_of(devices[0].kind), sorted(devices, key=lambda device: device.index)
    names = (str(place) if renumbered else device.visible_as for place, device in enumerate(ordered))
    return {**vendor.fixed_env, **dict.fromkeys(vendor.variables, ",".join(names))}


def confinement_variables(kind: DeviceKind) -> set[str | None]:
    return {vendor_of(kind).outer_variable, *vendor_of(kind).variables}
