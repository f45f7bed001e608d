"""Waits for devices: to be idle before a launch, and to have their memory back after it."""

import math
import time
from collections.abc import Sequence

from tuner.core.channel import Channel
from tuner.devices.device import Device
from tuner.devices.vendors import IDLE_SHARE, read_again, vendor_of
from tuner.runtimes.host.locks import LockedDevices, holders_of, try_claim

# A device's memory can stay taken for a while after its last process has gone.
_OTHERS_RELEASE_S, _OWN_RELEASE_S = 15.0, 60.0
_LEFTOVER_GIB = 0.5
_READ_EVERY_S = 0.5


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
    if not allowed:
        return LockedDevices()
    deadline = math.inf
    while True:
        locked = channel.acquire(
            lambda: try_claim(allowed, count, channel.environ, most_used, shared_with),
            lambda: f"waiting for devices that are held by {holders_of(allowed, channel.environ)}",
        )
        if len(locked.devices) == count or time.monotonic() > deadline:
            return locked
        locked.release()
        if deadline == math.inf:
            channel.phase("waiting for other processes to free a device")
            deadline = time.monotonic() + min(_OTHERS_RELEASE_S, patience_s)
        channel.cancelled.wait(_READ_EVERY_S)
        channel.check()


def memory_is_freed(channel: Channel, claimed: Sequence[Device], patience_s: float) -> bool:
    """Waits for the devices to be as they were when claimed. If they are not, someone else came in."""

    def is_freed() -> bool:
        pairs = zip(claimed, read_again(claimed, channel.environ), strict=True)
        return not any(now.has_workload or now.used_gib > was.used_gib + _LEFTOVER_GIB for was, now in pairs)

    if is_freed():
        return True
    channel.phase("waiting for the engine's memory to be freed")
    return channel.wait_for(is_freed, min(_OWN_RELEASE_S, patience_s), every_s=_READ_EVERY_S)
