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
class LockedDevices:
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
) -> LockedDevices | None:
    """Takes `count` idle devices, or fewer if other processes use the rest. None: trials hold them.

    Two nodes may lie on one host, where a rank must not wait for the locks that its own launch has signed.
    """
    folder = lock_folder(environ)
    is_cpu = candidates[0].kind.is_cpu
    locked = _lock_cores(folder, shared=not is_cpu, shared_with=shared_with)
    if locked is None:
        return None
    if is_cpu:
        locked.devices = list(candidates)
        return locked
    with _free_of_trials(candidates, folder) as locks:
        free = [device for device in candidates if device.uid in locks]
        if shared_with:
            held = [device for device in candidates if device.uid not in locks]
            free += [device for device in held if _signature(_device_file(folder, device)) == shared_with]
        held_by_trials = len(candidates) - len(free)
        # A vendor's tool can take seconds, so it is asked only once there is hope.
        if len(free) >= count or not held_by_trials:
            free = read_again(free, environ)
            idle = [device for device in free if is_idle(device, most_used)]
        else:
            idle = free
        locked.devices = idle[:count]
        locked.busy = [device for device in free if not is_idle(device, most_used)]
        locked.locks += [os.dup(locks[device.uid]) for device in locked.devices if device.uid in locks]
    if len(locked.devices) < count <= len(locked.devices) + held_by_trials:
        locked.release()
        return None
    return locked


def _lock_cores(folder: Path, *, shared: bool, shared_with: str | None) -> LockedDevices | None:
    """A trial on the CPU needs the cores to itself; trials on accelerators share them out."""
    locked = LockedDevices()
    for file in _core_files(folder):
        lock = try_lock(file, shared=shared)
        if lock is not None:
            locked.locks.append(lock)
        elif _signature(file) != shared_with:
            locked.release()
            return None
    return locked


def holders_of(candidates: Sequence[Device], environ: Mapping[str, str]) -> str:
    """Who has the devices, or the cores that go with them."""
    folder = lock_folder(environ)
    is_cpu = candidates[0].kind.is_cpu
    names = [_holder(file, shared=not is_cpu) for file in _core_files(folder)]
    if not is_cpu:
        names += [_holder(_device_file(folder, device), shared=False) for device in candidates]
    return "; ".join(dict.fromkeys(filter(None, names))) or "another launch"


def _holder(lock_file: Path, *, shared: bool) -> str | None:
    lock = try_lock(lock_file, shared=shared)
    if lock is not None:
        os.close(lock)
        return None
    return "".join(filter(str.isprintable, _signature(lock_file)[:300]))


def not_held_by_trials(devices: Sequence[Device], environ: Mapping[str, str]) -> list[Device]:
    with _free_of_trials(devices, lock_folder(environ)) as locks:
        return [device for device in devices if device.uid in locks]


def _core_files(folder: Path) -> list[Path]:
    return [folder / f"core-{core}" for core in cpu.cores()]


def _device_file(folder: Path, device: Device) -> Path:
    return folder / safe_name(device.uid)


def _signature(lock_file: Path) -> str:
    return lock_file.read_text(errors="replace")


@contextlib.contextmanager
def _free_of_trials(devices: Sequence[Device], folder: Path) -> Iterator[dict[str, int]]:
    locks: dict[str, int] = {}
    try:
        for device in devices:
            if (lock := try_lock(_device_file(folder, device))) is not None:
                locks[device.uid] = lock
        yield locks
    finally:
        for lock in locks.values():
            os.close(lock)
