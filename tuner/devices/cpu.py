"""The host's processor: one device, made of all the cores that this process may use."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from tuner.devices.device import Device, DeviceKind
from tuner.files import GIB


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def detect(environ: Mapping[str, str]) -> list[Device]:
    description = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)$", description, re.MULTILINE)
    kind = DeviceKind(
        vendor="cpu",
        name=name[1].strip() if name else platform.machine(),
        memory_gib=round(psutil.virtual_memory().total / GIB, 1),
        cores=len(cores()),
        native_bfloat16=re.search(r"\b(avx512_|amx_)?bf16\b", description) is not None,
    )
    return [Device(kind=kind, index=0, uid="cpu")]


def is_idle(device: Device) -> bool:
    """A host always has other processes, so memory that they hold is a limit to tune within."""
    return True


def environment(devices: Sequence[Device]) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ""}
