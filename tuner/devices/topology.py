"""What the kernel says of where a card sits: its cores, and its device file."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

SYS = Path("/sys")


class ComputeNode(NamedTuple):
    """A card of the ROCm kernel driver, which Hygon's is a fork of."""

    file: str
    near_cores: list[int]


def cores_near_bus(address: str) -> list[int]:
    """Of a PCI address, in any tool's spelling. Empty where it is not known."""
    found = re.search(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d$", address.lower())
    return _cores_in(SYS / "bus/pci/devices" / found[0]) if found else []


def numa_nodes() -> int:
    """How many have cores."""
    return sum(bool(_listed(path)) for path in SYS.glob("devices/system/node/node*/cpulist"))


def compute_nodes() -> dict[int, ComputeNode]:
    """By node id, which is the order that HIP numbers them in."""
    found = {}
    for path in SYS.glob("class/kfd/kfd/topology/nodes/*/properties"):
        with contextlib.suppress(OSError):  # a card that this container was not given
            if minor := re.search(r"^drm_render_minor ([1-9]\d*)", path.read_text(), re.MULTILINE):
                cores = _cores_in(SYS / f"class/drm/renderD{minor[1]}/device")
                found[int(path.parent.name)] = ComputeNode(f"/dev/dri/renderD{minor[1]}", cores)
    return dict(sorted(found.items()))


def _cores_in(device: Path) -> list[int]:
    return _listed(device / "local_cpulist")


def _listed(path: Path) -> list[int]:
    with contextlib.suppress(OSError):
        spans = re.findall(r"(\d+)(?:-(\d+))?", path.read_text())
        return [core for low, high in spans for core in range(int(low), int(high or low) + 1)]
    return []
