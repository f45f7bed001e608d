"""Enflame GCUs, read through efsmi."""

import re

from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor
from tuner.devices.tools import MIB_PER_GIB, find_tool, json_of, output_of


def _read(environ: Environ) -> list[Device]:
    if not (tool := find_tool("efsmi", environ, "/usr/sbin")):
        return []
    try:
        return _from_json(tool, environ)
    except Unreadable:  # some versions have none
        return _from_text(tool, environ)


def _from_json(tool: str, environ: Environ) -> list[Device]:
    found = []
    for card in json_of(tool, environ, "-q", "--json-format")["devices"]:
        total, used = (float(card["Device Mem Info"][label]) for label in ("Total Size", "Used Size"))
        found.append(_device(int(card["id"]), card["Device Info"]["Dev Name"], total, used))
    return found


def _from_text(tool: str, environ: Environ) -> list[Device]:
    names = dict(re.findall(r"^\| *(\d+) +([A-Za-z][^|]*?) *\|", output_of(tool, environ), re.MULTILINE))
    _, *parts = re.split(r"DEV ID (\d+)", output_of(tool, environ, "-q", "-d", "MEMORY"))
    found = []
    for index, block in zip(parts[::2], parts[1::2], strict=True):
        total = float(re.findall(r"(?:Mem Size|Total Size)\s*: (\d+) MiB", block)[0])
        used = float(re.findall(r"(?:Mem Usage|Used Size)\s*: (\d+) MiB", block)[0])
        found.append(_device(int(index), names.get(index, "GCU"), total, used))
    if not found:
        raise Unreadable("`efsmi -q` listed no device")
    return found


def _device(index: int, name: str, total_mib: float, used_mib: float) -> Device:
    name = f"Enflame {name.removeprefix('Enflame').strip()}"
    kind = DeviceKind(vendor="enflame", name=name, memory_gib=round(total_mib / MIB_PER_GIB, 2))
    return Device(kind=kind, index=index, uid=f"enflame-{index}", used_gib=used_mib / MIB_PER_GIB)


def _capabilities(kind: DeviceKind) -> Capabilities:
    return Capabilities(
        notes=(
            "It needs `device: gcu` among the flags, and TORCHGCU_INDUCTOR_ENABLE=0.",
            "An AWQ MoE model needs `quantization: moe_wna16_gcu`. No Marlin.",
            "On the S60, an fp8 KV cache silently becomes int8.",
        ),
    )


VENDOR = Vendor(
    name="enflame",
    aliases=("gcu",),
    read=_read,
    capabilities=_capabilities,
    access=lambda kind: Access("enflame.com/gcu", is_privileged=True),
    variables=("TOPS_VISIBLE_DEVICES",),
    tool="efsmi",
    pci_id="0x1e36",
    plugin_resources=r"enflame\.com/gcu",
    usual_sizes={"S60": 42.0},
)
