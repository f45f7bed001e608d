"""The host's processor: one device, made of all the cores that this process may use."""

import os
import platform
import re
from pathlib import Path

import psutil

from tuner.core.files import GIB
from tuner.devices.device import Capabilities, Device, DeviceKind, Environ, Vendor


def cores() -> list[int]:
    """Neighbours in this order share a socket, and the threads of one core stand together."""

    def place(core: int) -> tuple[int, ...]:
        folder = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
        try:
            return (*(int((folder / name).read_text()) for name in ("physical_package_id", "core_id")), core)
        except (OSError, ValueError):
            return (0, core, core)

    return sorted(os.sched_getaffinity(os.getpid()), key=place)


def _read(environ: Environ) -> list[Device]:
    description = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)$", description, re.MULTILINE)
    kind = DeviceKind(
        vendor="cpu",
        name=name[1].strip() if name else platform.machine(),
        memory_gib=round(psutil.virtual_memory().total / GIB, 1),
        cores=len(cores()),
        native_bfloat16=re.search(r"\b(avx512_|amx_)?bf16\b", description) is not None,
    )
    # It never counts as busy: a host always has other processes, and their memory is a limit to tune within.
    return [Device(kind=kind, index=0, uid="cpu")]


def _capabilities(kind: DeviceKind) -> Capabilities:
    return Capabilities(
        notes=() if kind.native_bfloat16 else ("No native bfloat16, so float32 is likely to be faster.",)
    )


VENDOR = Vendor(
    name="cpu",
    aliases=(),
    read=_read,
    capabilities=_capabilities,
    variables=(),
    resource="CPU",
    fixed_env={"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""},
)
