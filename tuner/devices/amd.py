"""AMD GPUs, read through amd-smi or the older rocm-smi."""

import contextlib
import re
from typing import Any

from tuner.core.files import GIB
from tuner.devices import hygon, topology
from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor
from tuner.devices.tools import MIB_PER_GIB, find_tool, json_of

# An integrated GPU is listed as one more card.
_SMALLEST_GIB = 2.1


def _read(environ: Environ) -> list[Device]:
    if hygon.is_present(environ):  # its toolkit ships a rocm-smi too
        return []
    newer, older = (find_tool(name, environ, "/opt/rocm/bin") for name in ("amd-smi", "rocm-smi"))
    try:
        found = _from_amd_smi(newer, environ) if newer else []
    except Unreadable:
        if not older:
            raise
        found = []
    found = found or (_from_rocm_smi(older, environ) if older else [])
    return [device for device in found if device.kind.memory_gib >= _SMALLEST_GIB]


def _from_amd_smi(tool: str, environ: Environ) -> list[Device]:
    def cards(*arguments: str) -> dict[int, Any]:
        listed = json_of(tool, environ, *arguments, "--json")
        return {card["gpu"]: card for card in (listed["gpu_data"] if isinstance(listed, dict) else listed)}

    usage = cards("metric", "--mem-usage")
    found, nodes = [], {}
    with contextlib.suppress(Unreadable):
        nodes = {index: card.get("node_id") for index, card in cards("list").items()}
    for index, card in cards("static", "--board", "--asic", "--driver").items():
        asic, board, driver = (_part(card, key) for key in ("asic", "board", "driver"))
        memory = usage[index]["mem_usage"]
        names = (board.get("product_name"), asic.get("market_name"))
        name = next((name for name in names if name not in (None, "", "N/A")), "AMD GPU")
        sizes = _gib(memory["total_vram"]), _gib(memory["used_vram"])
        found.append(_device(index, name, asic.get("target_graphics_version"), *sizes, driver.get("version")))
    return _in_hips_order(found, nodes)


def _part(card: dict[str, Any], key: str) -> dict[str, Any]:
    return card[key] if isinstance(card.get(key), dict) else {}


def _gib(size: Any) -> float:
    """`{"value": 64, "unit": "MB"}`, or a number of MB in older versions, or "N/A"."""
    value, unit = (size["value"], size.get("unit")) if isinstance(size, dict) else (size, "MB")
    number = re.match(r"[\d.]+", str(value))
    return float(number[0]) / (1 if unit == "GB" else MIB_PER_GIB) if number else 0.0


def _from_rocm_smi(tool: str, environ: Environ) -> list[Device]:
    found, nodes = [], {}
    for key, card in json_of(tool, environ, "--showproductname", "--showmeminfo", "vram", "--json").items():
        if number := re.fullmatch(r"card(\d+)", key):
            facts = {label.lower(): value for label, value in card.items()}
            total, used = (int(facts[f"vram total {what}memory (b)"]) / GIB for what in ("", "used "))
            name = facts.get("card series", "AMD GPU")
            found.append(_device(int(number[1]), name, facts.get("gfx version"), total, used, None))
            nodes[int(number[1])] = facts.get("node id")
    return _in_hips_order(found, nodes)


def _in_hips_order(devices: list[Device], nodes: dict[int, Any]) -> list[Device]:
    """The tools number cards by bus, and HIP by the kernel driver's node id. Old ones don't tell that."""
    if not all(str(nodes.get(device.index)).isdigit() for device in devices):
        return devices
    known, ordered = topology.compute_nodes(), []
    for index, device in enumerate(sorted(devices, key=lambda each: int(nodes[each.index]))):
        place = node._asdict() if (node := known.get(int(nodes[device.index]))) else {}
        ordered.append(device.model_copy(update={"index": index, "uid": f"amd-{index}", **place}))
    return ordered


def _device(index: int, name: str, gfx: str | None, total: float, used: float, driver: str | None) -> Device:
    kind = DeviceKind(vendor="amd", name=name, memory_gib=round(total, 2), architecture=gfx)
    return Device(kind=kind, index=index, uid=f"amd-{index}", driver=driver, used_gib=used)


def _capabilities(kind: DeviceKind) -> Capabilities:
    known_as = f"{kind.architecture} {kind.name}".lower()
    notes = ("No bitsandbytes or gptq_marlin.", "AITER kernels can be switched on.")
    if re.search("gfx95|mi35", known_as):
        return Capabilities("cdna4", computes_in=("fp8", "fp4"), notes=notes)
    if re.search("gfx94|mi3", known_as):
        return Capabilities("cdna3", computes_in=("fp8",), notes=notes)
    return Capabilities(notes=notes[:1])


VENDOR = Vendor(
    name="amd",
    aliases=("gpu", "rocm"),
    read=_read,
    capabilities=_capabilities,
    plugin_resources=r"amd\.com/gpu",
    access=lambda kind: Access(
        "amd.com/gpu",
        files=("/dev/kfd",),
        all_cards="/dev/dri",
        apptainer_option="--rocm",
    ),
    # An engine may refuse to start where the two differ.
    variables=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    outer_variable="ROCR_VISIBLE_DEVICES",
    tool="amd-smi or rocm-smi",
    pci_id="0x1002",
    usual_sizes={"MI300X": 192.0, "MI325X": 256.0, "MI350X": 288.0, "MI355X": 288.0, "MI210": 64.0},
    model_words=r"mi\d{2,3}[ax]?|instinct|radeon",
)
