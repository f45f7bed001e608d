"""NVIDIA GPUs, read through NVML."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pynvml

from tuner.devices.device import Device, DeviceKind
from tuner.files import GIB

# A desktop or an idle CUDA context takes some memory without competing for the device.
_BYSTANDER_BYTES = GIB // 2
# In a container other processes are invisible, and only the memory they hold shows.
_IDLE_SHARE = 0.15


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def detect(environ: Mapping[str, str]) -> list[Device]:
    try:
        with _nvml():
            found = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []
    return _visible([device for device in found if device], environ.get("CUDA_VISIBLE_DEVICES"))


def _describe(index: int) -> Device | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        kind = DeviceKind(
            vendor="nvidia",
            name=pynvml.nvmlDeviceGetName(handle),
            memory_gib=round(pynvml.nvmlDeviceGetMemoryInfo(handle).total / GIB, 2),
            native_bfloat16=pynvml.nvmlDeviceGetCudaComputeCapability(handle)[0] >= 8,
        )
        uid, driver = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return None  # a card that fell off the bus must not hide the others
    return Device(kind=kind, index=index, uid=uid, driver=driver)


def _visible(devices: list[Device], restriction: str | None) -> list[Device]:
    if restriction is None:
        return devices
    names = [name.strip() for name in restriction.split(",")]
    return [device for device in devices if any(device.answers_to(name) for name in names)]


def is_idle(device: Device) -> bool:
    try:
        with _nvml():
            handle = pynvml.nvmlDeviceGetHandleByIndex(device.index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            return bool(memory.used <= _IDLE_SHARE * memory.total and not _has_workload(handle))
    except pynvml.NVMLError:
        return False


def _has_workload(handle: Any) -> bool:
    try:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except pynvml.NVMLError:
        return False  # WSL and some containers can't list them
    return any((process.usedGpuMemory or 0) > _BYSTANDER_BYTES for process in processes)


def environment(devices: Sequence[Device]) -> dict[str, str]:
    # NVML numbers cards by bus, and CUDA by speed unless told otherwise.
    indexes = ",".join(str(index) for index in sorted(device.index for device in devices))
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indexes}
