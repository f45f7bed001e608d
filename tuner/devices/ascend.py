"""Huawei Ascend NPUs, read from the tables of `npu-smi info`."""

import re
from itertools import pairwise
from pathlib import Path

from tuner.devices.device import Access, Capabilities, Device, DeviceKind, Environ, Unreadable, Vendor
from tuner.devices.tools import MIB_PER_GIB, find_tool, output_of

_BUS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|NA", re.IGNORECASE)
_BYSTANDER_MIB = 512
DEV = Path("/dev")
_CARD_FILE = "/dev/davinci{}"


def _read(environ: Environ) -> list[Device]:
    if not (tool := find_tool("npu-smi", environ, "/usr/local/bin", "/usr/local/sbin")):
        return []
    text = output_of(tool, environ, "info")
    chip_table, _, process_table = text.partition("Process id")
    processes = [row for row in _rows(process_table) if row[-1].isdigit()]
    working = {tuple(row[0].split()) for row in processes if int(row[-1]) > _BYSTANDER_MIB}
    driver = version[1] if (version := re.search(r"Version: (\S+)", text)) else None
    found: list[Device] = []
    # A chip takes two rows. The variable counts the chips that are present, not npu-smi's card ids.
    for first, second in pairwise(_rows(chip_table)):
        if len(second) >= 3 and _BUS.fullmatch(second[1]):
            found.append(_chip(first, second, len(found), driver, working))
    if not found:
        raise Unreadable("`npu-smi info` listed no chip")
    # A container or a host with a chip missing has gaps in the numbers of its files.
    numbers = sorted(int(path.name.removeprefix("davinci")) for path in DEV.glob("davinci[0-9]*"))
    if len(numbers) != len(found):
        numbers = list(range(len(found)))
    return [
        device.model_copy(
            update={"kind": _smallest_like(device.kind, found), "file": _CARD_FILE.format(number)}
        )
        for device, number in zip(found, numbers, strict=True)
    ]


def _chip(
    first: list[str], second: list[str], index: int, driver: str | None, working: set[tuple[str, ...]]
) -> Device:
    """From its two rows. `working` has the card and chip of each process."""
    card, model = first[0].split(maxsplit=1)
    chip = second[0].split()[0]
    used_mib, total_mib = re.findall(r"(\d+) */ *(\d+)", second[-1])[-1]
    kind = DeviceKind(
        vendor="ascend",
        name=f"Ascend {model.removeprefix('Ascend')}",
        memory_gib=round(int(total_mib) / MIB_PER_GIB, 2),
        native_bfloat16="310" not in model,
    )
    return Device(
        kind=kind,
        index=index,
        uid=f"ascend-{card}-{chip}",
        driver=driver,
        used_gib=int(used_mib) / MIB_PER_GIB,
        has_workload=(card, chip) in working or first[1] == "Critical",
    )


def _smallest_like(kind: DeviceKind, devices: list[Device]) -> DeviceKind:
    """The two chips of one card differ by half a GiB, and must be one kind."""
    alike = (d.kind for d in devices if d.kind.name == kind.name and d.kind.memory_gib > kind.memory_gib - 1)
    return min(alike, key=lambda each: each.memory_gib)


def _rows(table: str) -> list[list[str]]:
    lines = (line.strip() for line in table.splitlines())
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|")]


def _capabilities(kind: DeviceKind) -> Capabilities:
    notes: tuple[str, ...] = (
        "No AWQ, GPTQ or bitsandbytes: use a W8A8 checkpoint with `quantization: ascend`.",
        "block-size becomes 128 while prefix caching or chunked prefill is on.",
    )
    if "310" in kind.name:
        notes += ("It needs a -310p build, `dtype: float16` and a stated max-model-len. No MLA models.",)
    return Capabilities(
        "310" if "310" in kind.name else "910", computes_in=("int8",), per_node=16, notes=notes
    )


def _access(kind: DeviceKind) -> Access:
    resource = "huawei.com/Ascend310P" if "310P" in kind.name.upper() else "huawei.com/Ascend910"
    files = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
    driver = ("/usr/local/Ascend/driver", "/usr/local/dcmi", "/usr/local/bin/npu-smi")
    return Access(resource, files=files, card_file=_CARD_FILE, mounts=(*driver, "/etc/ascend_install.info"))


VENDOR = Vendor(
    name="ascend",
    aliases=("npu", "huawei"),
    read=_read,
    capabilities=_capabilities,
    access=_access,
    variables=("ASCEND_RT_VISIBLE_DEVICES",),
    resource="NPU",
    plugin_resources=r"huawei\.com/(npu|[Aa]scend-?\d+[A-Z]?\d?)",
    binds_own_cores=True,
    tool="npu-smi",
    pci_id="0x19e5",
    usual_sizes={"310P": 42.7, "910B": 61.0, "910C": 61.0},  # of one chip; a 910C has two
    model_words=r"atlas|9[15]0[a-z]*\d?",
)
