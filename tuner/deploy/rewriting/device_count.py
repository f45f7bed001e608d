"""Changes how many cards a container is given, wherever its file says that."""

import re
from collections.abc import Iterator

from yaml import MappingNode

from tuner.core.errors import BadInput
from tuner.deploy.importing.containers import Place
from tuner.deploy.rewriting import yaml_text
from tuner.deploy.rewriting.deployed import Deployed
from tuner.deploy.rewriting.yaml_text import items_of
from tuner.devices.device import DeviceKind
from tuner.devices.vendors import access_of, vendor_of
from tuner.spec.docker_run import CARD_VARIABLES

_CARD_FILE = re.compile(r"(/dev/(?:davinci|dri/renderD)|nvidia\.com/gpu=)(\d+)")
_RESERVED = ("deploy", "resources", "reservations", "devices")


def set_device_count(deployed: Deployed, kind: DeviceKind, wanted: int) -> Iterator[str]:
    """Yields what is left to check."""
    before, launch = deployed.text, deployed.found.launch
    _edit_counts(deployed, kind, wanted)
    if deployed.text == before:
        yield f"The config uses {wanted} x {kind}, and no count was found to change. Check what it is given."
    has_memory = "shm_size" in launch.container or "--ipc=host" in launch.container.get("args", ())
    if wanted > 1 and not has_memory:
        yield "Its workers talk through /dev/shm, which has only 64 MB unless the file gives it more."


def _edit_counts(deployed: Deployed, kind: DeviceKind, wanted: int) -> None:
    requests: list[Place] = [(*_RESERVED, n) for n in range(len(items_of(deployed.node(*_RESERVED))))]
    requests += [("gpus", n) for n in range(len(items_of(deployed.node("gpus"))))]
    vendor = access_of(kind).resource.partition("/")[0] + "/"
    limits = deployed.node("resources", "limits")
    names = (name.value for name, _ in limits.value) if isinstance(limits, MappingNode) else ()
    resource = next((name for name in names if name.startswith(vendor)), "")
    counts: list[Place] = [("resources", side, resource) for side in ("limits", "requests")] + [
        (*r, "count") for r in requests
    ]
    for place in counts:
        if (node := deployed.node(*place)) and node.value.isdigit():
            deployed.edit(yaml_text.with_value(deployed.text, node, str(wanted)))
    is_chosen_by_variable = False
    for name in (*vendor_of(kind).variables, *CARD_VARIABLES):
        if re.fullmatch(r"[\d,]+", listed := deployed.variable(name) or ""):
            ids, is_chosen_by_variable = listed.split(","), True
            _require_enough(deployed, name, len(ids), wanted)
            deployed.set_variable(name, ",".join(ids[:wanted]))
    for place in [(*request, "device_ids") for request in requests] + [("devices",)]:
        _shorten_list(deployed, place, wanted, may_shrink=not is_chosen_by_variable)


def _shorten_list(deployed: Deployed, place: Place, wanted: int, *, may_shrink: bool) -> None:
    def cards() -> list[int]:
        values = (str(item.value) for item in items_of(deployed.node(*place)))
        return [
            index for index, value in enumerate(values) if place[-1] != "devices" or _CARD_FILE.match(value)
        ]

    if cards():
        _require_enough(deployed, str(place[-1]), len(cards()), wanted)
    while (holder := deployed.node(*place)) and may_shrink and len(cards()) > wanted:
        deployed.edit(yaml_text.without(deployed.text, holder, cards()[-1]))


def _require_enough(deployed: Deployed, where: str, listed: int, wanted: int) -> None:
    """Only the user knows which other cards are free."""
    if listed < wanted:
        problem = f"{deployed.origin}: this config needs {wanted} cards, and {where} lists {listed}."
        raise BadInput(problem, "Add cards that are free on that host, and export again.")
