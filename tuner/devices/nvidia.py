"""NVIDIA GPUs, read through NVML."""

from typing import Any

import pynvml

from tuner.core.files import GIB
from tuner.devices.device import Access, Device, DeviceKind, Environ, Support, Unreadable, Vendor

# A desktop or an idle CUDA context takes some memory without competing for the device.
_BYSTANDER_BYTES = GIB // 2
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


def _read(environ: Environ) -> list[Device]:
    try:
        pynvml.nvmlInit()
        try:
            found = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return []
        raise Unreadable(f"NVML failed: {error}") from None
    return [device for device in found if device]


def _describe(index: int) -> Device | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        kind = DeviceKind(
            vendor="nvidia",
            name=pynvml.nvmlDeviceGetName(handle),
            memory_gib=round(memory.total / GIB, 2),
            architecture=f"{major}.{minor}",
            native_bfloat16=major >= 8,
        )
        return Device(
            kind=kind,
            index=index,
            uid=pynvml.nvmlDeviceGetUUID(handle),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            used_gib=memory.used / GIB,
            has_workload=_has_workload(handle),
        )
    except pynvml.NVMLError:
        return None  # a card that fell off the bus must not hide the others


def _has_workload(handle: Any) -> bool:
    try:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except pynvml.NVMLError:
        return False  # WSL and some containers can't list them
    return any((process.usedGpuMemory or 0) > _BYSTANDER_BYTES for process in processes)


def _support(kind: DeviceKind) -> Support:
    capability = float(kind.architecture or "inf")
    limits = {
        7.5: "No AWQ, Marlin or INT8 kernels.",
        8.0: "No bfloat16: use float16.",
        8.9: "FP8 weights save memory, but are widened to compute.",
    }
    return Support(
        refused_quantizations=("awq", "awq_marlin", "gptq_marlin") if capability < 7.5 else (),
        notes=tuple(note for lowest, note in limits.items() if capability < lowest),
    )


VENDOR = Vendor(
    name="nvidia",
    aliases=("gpu", "cuda"),
    read=_read,
    support=_support,
    access=lambda kind: Access("nvidia.com/gpu", "vllm/vllm-openai", driver="nvidia"),
    variables=("CUDA_VISIBLE_DEVICES",),
    # NVML numbers cards by bus, and CUDA by speed unless told otherwise.
    fixed_env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    tool="NVML",
    pci_id="0x10de",
    usual_sizes={
        "A100": 79.2,
        "A800": 79.2,
        "H100": 79.2,
        "H800": 79.2,
        "H200": 139.8,
        "L40S": 44.4,
        "L4": 22.0,
        "A10": 22.0,
        "T4": 14.6,
        "V100": 31.7,
        "3070": 7.7,
        "3090": 23.6,
        "4090": 23.6,
        "5090": 31.4,
    },
)
