"""Hygon DCUs, read through hy-smi."""

import contextlib
import re

from tuner.devices import topology
from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor
from tuner.devices.tools import MIB_PER_GIB, find_tool, json_of, output_of

# As in `HCU[0] : vram Total Used Memory (MiB): 2`. Older versions say DCU.
_MEMORY = re.compile(r"(?:[DH]CU\[(\d+)\][^\n]*?)?vram Total (Used )?Memory \(MiB\)\W+(\d+)", re.IGNORECASE)


def _tool(environ: Environ) -> str | None:
    return find_tool("hy-smi", environ, "/opt/hyhal/bin", "/opt/dtk/bin")


def is_present(environ: Environ) -> bool:
    return _tool(environ) is not None


def _read(environ: Environ) -> list[Device]:
    if not (tool := _tool(environ)):
        return []
    totals: dict[int, float] = {}
    used: dict[int, float] = {}
    for number, is_use, mib in _MEMORY.findall(output_of(tool, environ, "--showmeminfo", "vram")):
        figures = used if is_use else totals
        figures[int(number or len(figures))] = int(mib) / MIB_PER_GIB
    if not totals:
        raise Unreadable("`hy-smi --showmeminfo vram` listed no device")
    cards = {}
    with contextlib.suppress(Unreadable):  # a card without a name can still be tuned
        cards = json_of(tool, environ, "--showproductname", "--json")
    found, nodes = list[Device](), list(topology.compute_nodes().values())
    for index, total in sorted(totals.items()):
        name = cards.get(f"card{index}", {}).get("Card Series", "DCU")
        kind = DeviceKind(vendor="hygon", name=name, memory_gib=round(total, 2))
        place = nodes[len(found)]._asdict() if len(nodes) == len(totals) else {}
        found.append(
            Device(kind=kind, index=index, uid=f"hygon-{index}", used_gib=used.get(index, 0), **place)
        )
    return found


def _capabilities(kind: DeviceKind) -> Capabilities:
    return Capabilities(
        notes=(
            "No bitsandbytes or mxfp4.",
            "The 4-bit MoE kernel of some builds takes only DeepSeek-V3's shapes.",
        )
    )


VENDOR = Vendor(
    name="hygon",
    aliases=("dcu", "hcu"),
    read=_read,
    capabilities=_capabilities,
    access=lambda kind: Access(
        "hygon.com/dcu", files=("/dev/kfd", "/dev/mkfd"), all_cards="/dev/dri", mounts=("/opt/hyhal",)
    ),
    variables=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    outer_variable="ROCR_VISIBLE_DEVICES",
    plugin_resources=r"hygon\.com/dcu",
    tool="hy-smi",
    usual_sizes={"K100": 64.0},
    model_words=r"z100l?|bw\d+",
)
