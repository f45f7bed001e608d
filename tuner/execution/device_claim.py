"""A trial's hold on its devices and host cores, from before the launch until their memory is free."""

import time
from collections.abc import Sequence

from tuner.core.channel import Channel
from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import IDLE_SHARE, read_again, vendor_of
from tuner.runtimes.host.locks import LockedDevices, holders_of, try_claim

# A device's memory can stay taken for a while after its last process has gone.
_OTHERS_RELEASE_S, _OWN_RELEASE_S = 15.0, 60.0
_LEFTOVER_GIB = 0.5
_READ_EVERY_S = 0.5
_MOST_CLIENT_CORES = 8


def claim_devices(
    channel: Channel,
    candidates: Sequence[Device],
    count: int,
    patience_s: float,
    most_used: float = IDLE_SHARE,
    shared_with: str | None = None,
) -> LockedDevices:
    """It holds fewer than `count` if other processes keep using the rest."""
    slots = channel.assigned_slots.get(vendor_of(candidates[0].kind).resource)
    allowed = [device for device in candidates if slots is None or device.slot in slots]
    deadline = None
    while allowed:
        claim = channel.acquire(
            lambda: try_claim(allowed, count, channel.environ, most_used, shared_with),
            lambda: f"waiting for devices that are held by {holders_of(allowed, channel.environ)}",
        )
        if len(claim.devices) == count or time.monotonic() > (deadline or float("inf")):
            return claim
        claim.release()
        if deadline is None:
            channel.phase("waiting for other processes to free a device")
            deadline = time.monotonic() + min(_OTHERS_RELEASE_S, patience_s)
        channel.wait_for(lambda: False, _READ_EVERY_S)
    return LockedDevices()


def memory_is_freed(channel: Channel, claimed: Sequence[Device], patience_s: float) -> bool:
    """Waits for the devices to be as they were when claimed. If they are not, someone else came in."""

    def is_freed() -> bool:
        pairs = zip(claimed, read_again(claimed, channel.environ), strict=True)
        return not any(now.has_workload or now.used_gib > was.used_gib + _LEFTOVER_GIB for was, now in pairs)

    if is_freed():
        return True
    channel.phase("waiting for the engine's memory to be freed")
    return channel.wait_for(is_freed, min(_OWN_RELEASE_S, patience_s), every_s=_READ_EVERY_S)


def split_cores(devices: Sequence[Device]) -> tuple[list[int], list[int]]:
    """The engine's cores and the client's. Both are empty where the host has too few to share out."""
    own = [core for device in devices for core in device.host_cores]
    for_engine = len(own) - _client_share(len(own))
    return own[:for_engine], own[for_engine:]


def client_processes(devices: Sequence[Device]) -> int:
    """An engine on the CPU needs every core, so more than one would only slow it."""
    return 1 if devices[0].kind.is_cpu else len(split_cores(devices)[1]) or _client_share(len(cpu.cores()))


def _client_share(cores: int) -> int:
    return max(1, min(_MOST_CLIENT_CORES, cores // 4))
