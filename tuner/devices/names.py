"""The names that people give devices."""

import re
from itertools import pairwise

from tuner.devices.device import DeviceKind
from tuner.devices.vendors import DESCRIBED, VENDORS, vendor_of

# In a MIG profile such as 3g.40gb, the first number is no size.
_SIZE = re.compile(r"(?<![a-z0-9])(?<!\d\.)(\d+(?:\.\d+)?) ?gi?b?\b(?!\.\d)(?!.* MIG )", re.IGNORECASE)


def is_called(kind: DeviceKind, name: str) -> bool:
    """Whole words, so that A10 is not A100 and L4 is not L40S. A size may be a tenth off."""
    if kind.is_cpu:
        return name.lower() == "cpu"
    size, asked = _SIZE.search(name), set(_words(_SIZE.sub(" ", name)))
    if size and abs(float(size[1]) / kind.memory_gib - 1) > 0.1:
        return False
    return bool(asked or size) and asked <= {*_spellings(kind.name), kind.vendor, *vendor_of(kind).aliases}


def imagined(name: str, memory_gib: float | None = None) -> DeviceKind:
    """A device that is not here, from its name alone. Its memory is 0 where nothing tells it."""
    words = _spellings(name)
    stated = memory_gib or (float(size[1]) if (size := _SIZE.search(name)) else None)
    for vendor in VENDORS.values():
        usual = next((gib for model, gib in vendor.usual_sizes.items() if model.lower() in words), None)
        is_named = words & {vendor.name, *vendor.aliases} - {"gpu"}
        if usual or is_named or any(re.fullmatch(vendor.model_words, word) for word in words):
            gib, has_bfloat16 = stated or usual or 0, not words & {"310p", "t4", "v100"}
            return DeviceKind(vendor=vendor.name, name=name, memory_gib=gib, native_bfloat16=has_bfloat16)
    return DeviceKind(vendor=DESCRIBED, name=name, memory_gib=stated or 0)


def _spellings(name: str) -> set[str]:
    words = _words(name)
    joined = {first + second for first, second in pairwise(words)}  # RTX4090
    parts = {part for word in words for part in re.findall(r"(?:rtx|ascend)(\w+)", word)}
    families = {part for word in (*words, *parts) for part in re.findall(r"^(\d{3}[a-z])\d", word)}  # 910B3
    return {*words, *joined, *parts, *families, *(f"ascend{family}" for family in families)}


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())
