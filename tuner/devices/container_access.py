"""How a container is given exactly some of a node's devices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.devices.device import Device, DeviceKind
from tuner.devices.vendors import access_of, confinement

# The Container Device Interface's name for NVIDIA's cards, which a spec uses for every runtime.
CDI_GPU = "nvidia.com/gpu="


@dataclass(frozen=True)
class PassedDevices:
    gpus: list[str] = field(default_factory=list)  # ids for NVIDIA's container toolkit
    files: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # of the user's own, such as a network card
    env: dict[str, str] = field(default_factory=dict)
    needs_privileges: bool = False


def passed_devices(devices: Sequence[Device], listed: Sequence[str], is_privileged: bool) -> PassedDevices:
    """Of the user's `listed` devices, the cards give way to `devices`, and the others are passed too."""
    if not devices:
        return PassedDevices()
    access, cards = access_of(devices[0].kind), sorted(devices, key=lambda device: device.index)
    is_exact = bool(access.driver) or all(card.file for card in cards)
    own = [card.file for card in cards if card.file] if is_exact else [access.all_cards]
    others = [name for name in listed if not names_cards(name, devices[0].kind)]
    files = dict.fromkeys([*access.files, *filter(None, own)])
    # A container numbers the cards that it sees from 0, and a privileged one sees them all.
    sees_all = is_privileged or access.is_privileged or not is_exact
    return PassedDevices(
        gpus=[card.visible_as for card in cards if access.driver],
        files=list(files),
        others=[name for name in others if name.partition(":")[0] not in files],
        env=confinement(cards, renumbered=not sees_all),
        needs_privileges=access.is_privileged,
    )


def names_cards(name: str, kind: DeviceKind) -> bool:
    """Whether an entry of a container's devices stands for cards, and not for what they share."""
    access, source = access_of(kind), name.partition(":")[0].rstrip("/")
    pattern = r"/dev/(nvidia\d+|davinci\d+|gcu\d+|dri/(renderD|card)\d+)"
    return name.startswith(CDI_GPU) or source == access.all_cards or re.fullmatch(pattern, source) is not None


def cards_among(listed: Sequence[str], devices: Sequence[Device]) -> list[Device]:
    """Those that a container's devices name one by one. Where they name none so, all."""
    ids = [name.removeprefix(CDI_GPU) for name in listed if name.startswith(CDI_GPU)]
    files = {name.partition(":")[0] for name in listed}
    own_files = {file for file in files if re.fullmatch(r"/dev/(davinci|dri/renderD)\d+", file)}
    if ids and "all" not in ids and access_of(devices[0].kind).driver:
        return [device for device in devices if any(map(device.answers_to, ids))]
    if own_files and all(device.file for device in devices):
        return [device for device in devices if device.file in own_files]
    return list(devices)


def deployed_devices(kind: DeviceKind, count: int, listed: Sequence[str], restriction: str) -> list[Device]:
    """The cards that an export names: first those that the user's container and its variable do."""
    access, names = access_of(kind), (re.sub(r":/.*", "", name) for name in listed)
    own = [
        found[1]
        for name in names
        if (found := re.fullmatch(rf"(?:{CDI_GPU}|/dev/davinci)(\d+|\w+-.+)", name))
    ]
    own = sorted(own, key=lambda name: int(name) if name.isdigit() else 0)
    chosen = [name.strip() for name in restriction.split(",") if name.strip()]
    if own and chosen and all(name.isdigit() and int(name) < len(own) for name in chosen):
        chosen = [own[int(name)] for name in chosen]
    ids = list(dict.fromkeys([*chosen, *own, *map(str, range(count + len(own)))]))[:count]
    renders = sorted(name.partition(":")[0] for name in listed if name.startswith("/dev/dri/renderD"))
    devices = []
    for place, name in enumerate(ids):
        index = int(name) if name.isdigit() else place
        file = renders[index] if index < len(renders) else access.card_file.format(name)
        devices.append(Device(kind=kind, index=index, uid=name, file=file or None, is_named_by_uid=True))
    return devices
