"""Keeps trials apart on a host, even those of different runs and users."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.files import safe_name, try_lock
from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import IDLE_SHARE, is_idle, read_again


@dataclass
class Claim:
    devices: list[Device] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)
    busy: list[Device] = field(default_factory=list)  # free of trials, but used by someone else

    def sign(self, holder: str) -> None:
        for lock in self.locks:
            with contextlib.suppress(OSError):  # another user made the file
                os.ftruncate(lock, 0)
                os.pwrite(lock, holder.encode(errors="replace"), 0)
                os.fchmod(lock, 0o666)

    def release(self) -> None:
        while self.locks:
            os.close(self.locks.pop())


def lock_folder(environ: Mapping[str, str]) -> Path:
    folder = Path(environ.get("TUNER_LOCK_DIR") or "/tmp/tuner-locks")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def try_claim(
    candidates: Sequence[Device],
    count: int,
    environ: Mapping[str, str],
    most_used: float = IDLE_SHARE,
    shared_with: str | None = None,
) -> Claim | None:
    """Takes `count` idle devices, or fewer if other processes use the rest. None: trials hold them.

    Two nodes may lie on one host, where a rank must not wait for the locks that its own launch has signed.
    """
    claim, folder = Claim(), lock_folder(environ)
    # A trial on the CPU needs the cores to itself; trials on accelerators share them out.
    for core in cpu.cores():
        lock = try_lock(folder / f"core-{core}", shared=not candidates[0].kind.is_cpu)
        if lock is not None:
            claim.locks.append(lock)
        elif _signature(folder / f"core-{core}") != shared_with:
            claim.release()
            return None
    if candidates[0].kind.is_cpu:
        claim.devices = list(candidates)
        return claim
    with _free_of_trials(candidates, folder) as locks:
        free = [device for device in candidates if device.uid in locks]
        held = (device for device in candidates if device.uid not in locks and shared_with)
        free += [device for device in held if _signature(folder / safe_name(device.uid)) == shared_with]
        held_by_trials = len(candidates) - len(free)
        # A vendor's tool can take seconds, so it is asked only once there is hope.
        now = read_again(free, environ) if len(free) >= count or not held_by_trials else free
        claim.devices = [device for device in now if now is free or is_idle(device, most_used)][:count]
        claim.busy = [device for device in now if not is_idle(device, most_used)]
        claim.locks += [os.dup(locks[device.uid]) for device in claim.devices if device.uid in locks]
    if len(claim.devices) < count <= len(claim.devices) + held_by_trials:
        claim.release()
        return None
    return claim


def holders_of(candidates: Sequence[Device], environ: Mapping[str, str]) -> str:
    """Who has the devices, or the cores that go with them."""
    is_cpu, folder, names = candidates[0].kind.is_cpu, lock_folder(environ), []
    cores = [(folder / f"core-{core}", not is_cpu) for core in cpu.cores()]
    devices = [(folder / safe_name(device.uid), False) for device in candidates if not is_cpu]
    for path, shared in cores + devices:
        if (lock := try_lock(path, shared=shared)) is None:
            names.append("".join(filter(str.isprintable, _signature(path)[:300])))
        else:
            os.close(lock)
    return "; ".join(dict.fromkeys(filter(None, names))) or "another launch"


def used_by_others(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    """Of those whose memory is in use, the ones where that is not by a trial, which would end soon."""
    in_use = [device for device in devices if not is_idle(device, 0)]
    with _free_of_trials(in_use, lock_folder(environ)) as locks:
        return [device for device in in_use if device.uid in locks]


def _signature(lock_file: Path) -> str:
    return lock_file.read_text(errors="replace")


@contextlib.contextmanager
def _free_of_trials(devices: Sequence[Device], folder: Path) -> Iterator[dict[str, int]]:
    locks: dict[str, int] = {}
    try:
        for device in devices:
            if (lock := try_lock(folder / safe_name(device.uid))) is not None:
                locks[device.uid] = lock
        yield locks
    finally:
        for lock in locks.values():
            os.close(lock)
