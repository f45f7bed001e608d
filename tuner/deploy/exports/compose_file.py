"""A config as a new Docker Compose file."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.files import as_comments
from tuner.deploy.exports.container_yaml import dumped, escaped, without_blanks
from tuner.deploy.exports.served import ServedConfig, rank_notes
from tuner.devices.container_access import passed_devices
from tuner.devices.vendors import vendor_of
from tuner.engines.serve_command import ServedContainer
from tuner.results.result import OperatingPoint, Result
from tuner.runtimes.container.apptainer import is_file_image
from tuner.spec.container import SHARED_MEMORY, Volume, options_in
from tuner.spec.docker_run import COMPOSE_OPTIONS, long_option

_LISTS = ("cap_add", "cap_drop", "group_add", "security_opt", "tmpfs")


def compose(
    result: Result,
    best: OperatingPoint,
    header: Sequence[str],
    image: str | None,
    replicas: int | None,
    rank: int | None,
) -> str:
    """For one host. Each replica is a service, since Compose would give its own replicas the same cards."""
    served = ServedConfig(result, best.config, best.devices)
    count = replicas or 1
    if count > 1 and (served.ranks[0] or served.kind.is_cpu):
        problem = "a Compose file is for one host, and each replica of this config needs a host to itself."
        raise BadInput(problem, "Leave out --replicas and use the file on each, or use --format kubernetes.")
    boxes = [served.container(served.rank(rank), image, replica=number) for number in range(count)]
    first = boxes[0]
    notes = [*header, *rank_notes(served.rank(rank), len(served.ranks))]
    notes += ["", "Serve it with: docker compose up", *_left_to_do(first)]
    if count > 1:
        notes.append(f"It takes {count * best.devices} devices of one host. Put a router before its ports.")
        services = {f"{box.name}-{n}": _service(box, is_alone=False) for n, box in enumerate(boxes)}
    else:
        services = {first.name: _service(first, is_alone=True)}
    sources = [Volume.read(volume).source for volume in first.container.volumes]
    volumes = {source: {"name": source} for source in sources if source[0] not in "/.~$"}
    return as_comments(notes) + dumped(without_blanks({"services": services, "volumes": volumes}))


def _left_to_do(box: ServedContainer) -> Iterator[str]:
    if not box.image:
        yield "Set ENGINE_IMAGE to an image that holds the engine build named above."
    if not (box.kind.is_cpu or box.access.resource):
        yield f"Add what gives the container {len(box.devices)} x {box.kind}."
    if untranslated := _compose_keys(box.container.args)[1]:
        yield f"Trials also ran with these options, so add their keys: {' '.join(untranslated)}"
    if box.container.pod:
        yield "Trials ran as Pods. Add the volumes, limits and Secrets that engine.container.pod gave them."
    if is_file_image(box.image or ""):
        yield "Compose can't start an Apptainer file. Name its image with --image."
    if not (box.ports or box.is_on_host_network):
        yield "It publishes no port, as your own container does not."


def _service(box: ServedContainer, *, is_alone: bool) -> dict[str, Any]:
    own = box.container
    text = partial(escaped, "${%s:?export it first}")
    passed = passed_devices(box.devices, own.devices, own.is_privileged)
    first_cards = [str(index) for index in range(len(box.devices))]
    # The first cards need no variable, since the engine takes those by itself.
    chosen = {
        name: ids
        for name, ids in passed.env.items()
        if ids[:1].isalnum() and name in vendor_of(box.kind).variables and ids != ",".join(first_cards)
    }
    service: dict[str, Any] = {
        "image": text(box.image or "${ENGINE_IMAGE}"),
        "entrypoint": [text(word) for word in box.program],
        "command": [text(word) for word in box.arguments],
        "environment": {name: text(value) for name, value in (box.env | chosen).items()},
        "ports": [text(port) for port in box.ports],
    }
    options = _compose_keys(own.args)[0]
    if options.get("ipc") != "host":
        service |= {"shm_size": own.shm_size or SHARED_MEMORY} if box.build.image else {"ipc": "host"}
    service["privileged"] = passed.needs_privileges
    service["devices"] = [*(f"{file}:{file}" for file in passed.files), *passed.others]
    service["volumes"] = [*filter(None, [box.hub_cache_volume("~")]), *map(text, _volumes(box))]
    if box.hub_token:
        service["environment"][box.hub_token] = None  # which passes on the shell's, if that has one
    if passed.gpus:
        takes_any = passed.gpus == first_cards and is_alone
        cards = {"count": len(first_cards)} if takes_any else {"device_ids": passed.gpus}
        reserved = {"driver": box.access.driver, **cards, "capabilities": ["gpu"]}
        service["deploy"] = {"resources": {"reservations": {"devices": [reserved]}}}
    service |= options
    if box.is_on_host_network:
        service["network_mode"] = "host"
    return without_blanks(service)


def _volumes(box: ServedContainer) -> list[str]:
    own = box.container.volumes
    targets = [Volume.read(volume).target for volume in own]
    return [*own, *(f"{path}:{path}:ro" for path in (*box.paths, *box.access.mounts) if path not in targets)]


def _compose_keys(args: list[str]) -> tuple[dict[str, Any], list[str]]:
    """With the options that have no key."""
    names = {option: key for key, option in COMPOSE_OPTIONS.items()}
    keys: dict[str, Any] = {}
    untranslated = []
    for typed, value in options_in(args):
        if (key := names.get(long_option(typed))) is None:
            untranslated.append(typed if value is None else f"{typed}={value}")
        elif key == "ulimits" and (limit := re.fullmatch(r"(\w+)=(-?\d+)(?::(-?\d+))?", value or "")):
            keys.setdefault(key, {})[limit[1]] = {"soft": int(limit[2]), "hard": int(limit[3] or limit[2])}
        elif key in _LISTS:
            keys.setdefault(key, []).append(value)
        else:
            keys[key] = value != "false" if key == "privileged" else value
    return keys, untranslated
