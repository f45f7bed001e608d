"""Keeps trials apart on a host, even those of different runs and users."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import VENDORS
from tuner.files import safe_name, try_lock


@dataclass
class Claim:
    devices: list[Device] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)
    busy: list[Device] = field(default_factory=list)  # free of trials, but used by someone else

    def release(self) -> None:
        while self.locks:
            os.close(self.locks.pop())


def lock_folder(environ: Mapping[str, str]) -> Path:
    folder = Path(environ.get("TUNER_LOCK_DIR") or "/tmp/tuner-locks")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def try_claim(candidates: Sequence[Device], count: int, folder: Path) -> Claim | None:
    """Takes `count` idle devices, or fewer if other processes use the rest. None: trials hold them."""
    claim, held_by_trials = Claim(), 0
    # A trial on the CPU needs the cores to itself; trials on accelerators share them.
    for core in cpu.cores():
        lock = try_lock(folder / f"core-{core}", shared=not candidates[0].kind.is_cpu)
        if lock is None:
            claim.release()
            return None
        claim.locks.append(lock)
    if candidates[0].kind.is_cpu:
        claim.devices = list(candidates)
        return claim
    for device in candidates:
        if len(claim.devices) == count:
            break
        if (lock := try_lock(folder / safe_name(device.uid))) is None:
            held_by_trials += 1
        elif VENDORS[device.kind.vendor].is_idle(device):
            claim.devices.append(device)
            claim.locks.append(lock)
        else:
            claim.busy.append(device)
            os.close(lock)
    if len(claim.devices) < count <= len(claim.devices) + held_by_trials:
        claim.release()
        return None
    return claim
