"""What a node has free for an engine, before any launch claims it."""

import os
import shutil
from collections.abc import Mapping, Sequence

from tuner.core.files import GIB
from tuner.devices.device import Device
from tuner.devices.vendors import is_idle
from tuner.runtimes.host.locks import not_held_by_trials


def used_by_others(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Of those whose memory is in use, the ones where that is not by a trial, which would end soon."""
    return not_held_by_trials([device for device in devices if not is_idle(device, 0)], environ)


def shared_memory_gib() -> float:
    shared = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(shared, memory / 2) / GIB
