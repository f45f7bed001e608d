"""NVIDIA GPUs, read through NVML."""

import contextlib
import re
from typing import Any

import pynvml

from tuner.core.files import GIB
from tuner.core.shape import WeightFormat
from tuner.devices import topology
from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor

# A desktop or an idle CUDA context takes some memory without competing for the device.
_BYSTANDER_BYTES = GIB // 2
_FIRST_SLICE = 100  # those of card 0 get the indexes from 100, and those of card 1 from 200
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
# By compute capability.
_GENERATIONS = {12.0: "blackwell-rtx", 10.0: "blackwell", 9.0: "hopper", 8.9: "ada", 8.0: "ampere"}
_COMPUTES_IN: dict[WeightFormat, float] = {"fp8": 8.9, "fp4": 10.0, "int8": 7.5}
_BY_NAME = {
    r"(rtx ?)?50\d0|pro 6000|gb10": 12.0,
    r"g?b[123]00": 10.0,
    r"g?h(20|[128]00)": 9.0,
    r"(rtx ?)?40\d0|l(2|4|20|40s?)|ada": 8.9,
    r"(rtx ?)?30\d0|a\d+g?": 8.0,
    r"(rtx ?)?20\d0|t4": 7.5,
    r"v100s?": 7.0,
}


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
    return [device for card in found for device in card]


def _describe(index: int) -> list[Device]:
    """The card, or the MIG slices that it is split into."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        slices = _slices_of(handle)
        if slices is None:
            return [_device(handle, handle, index)]
        return [_slice(each, handle, index, place) for place, each in enumerate(slices)]
    except pynvml.NVMLError:
        return []  # a card that fell off the bus must not hide the others


def _device(handle: Any, card: Any, index: int) -> Device:
    """`handle` is that of the `card` itself, or of one of its slices."""
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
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
        near_cores=_near_cores(card),
    )


def _slice(handle: Any, card: Any, card_index: int, place: int) -> Device:
    device = _device(handle, card, _FIRST_SLICE * (card_index + 1) + place)
    kind = device.kind
    if not kind.is_slice:
        kind = kind.model_copy(update={"name": f"{kind.name} MIG slice"})
    return device.model_copy(update={"kind": kind, "card": card_index, "is_named_by_uid": True})


def _slices_of(handle: Any) -> list[Any] | None:
    """None for a whole card."""
    try:
        if pynvml.nvmlDeviceGetMigMode(handle)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
    except pynvml.NVMLError:
        return None
    found = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(pynvml.NVMLError):  # an empty place
            found.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, place))
    return found


def _near_cores(handle: Any) -> list[int]:
    try:
        return topology.cores_near_bus(pynvml.nvmlDeviceGetPciInfo(handle).busId)
    except pynvml.NVMLError:
        return []


def _has_workload(handle: Any) -> bool:
    try:
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except pynvml.NVMLError:
        return False  # WSL and some containers can't list them
    return any((process.usedGpuMemory or 0) > _BYSTANDER_BYTES for process in processes)


def compute_capability(kind: DeviceKind) -> float:
    """Of a card that is only named, by that name. An unknown one is taken to be recent."""
    named = (each for words, each in _BY_NAME.items() if re.search(rf"\b({words})\b", kind.name, re.I))
    return float(kind.architecture or next(named, 8.9))


def _capabilities(kind: DeviceKind) -> Capabilities:
    capability = compute_capability(kind)
    limits = {
        7.5: "No AWQ, Marlin or INT8 kernels.",
        8.0: "No bfloat16: use float16.",
        8.9: "FP8 weights save memory, but are widened to compute.",
    }
    return Capabilities(
        generation=next((name for lowest, name in _GENERATIONS.items() if capability >= lowest), ""),
        computes_in=tuple(name for name, lowest in _COMPUTES_IN.items() if capability >= lowest),
        notes=tuple(note for lowest, note in limits.items() if capability < lowest),
    )


VENDOR = Vendor(
    name="nvidia",
    aliases=("gpu", "cuda"),
    read=_read,
    capabilities=_capabilities,
    access=lambda kind: Access("nvidia.com/gpu", driver="nvidia", apptainer_option="--nv"),
    variables=("CUDA_VISIBLE_DEVICES",),
    # NVML numbers cards by bus, and CUDA by speed unless told otherwise.
    fixed_env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    tool="NVML",
    pci_id="0x10de",
    plugin_resources=r"nvidia\.com/(gpu|mig-[\w.]+)",
    usual_sizes={
        "A100": 79.2,
        "A800": 79.2,
        "H100": 79.2,
        "H800": 79.2,
        "H20": 95.1,
        "H200": 139.8,
        "GH200": 94.5,
        "B200": 178.4,
        "GB200": 184.0,
        "B300": 267.7,
        "GB300": 276.5,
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
    model_words=r"rtx\w*|geforce|tesla|quadro|a(16|30|40|10g|[2-6]000)|l(2|20|40)",
)
