"""A config as a Docker Compose file."""

import re
from functools import partial
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.files import as_comments
from tuner.deploy.exports.containers import Container, dumped, escaped, without_blanks
from tuner.deploy.exports.served import ServedConfig, notes_on, rank_notes
from tuner.devices.container_access import passed_devices
from tuner.devices.vendors import vendor_of
from tuner.results.result import OperatingPoint, Result
from tuner.runtimes.container.apptainer import is_file_image
from tuner.spec.container import SHARED_MEMORY, Volume, options_in
from tuner.spec.docker_run import COMPOSE_OPTIONS, long_option

_LISTS = ("cap_add", "cap_drop", "group_add", "security_opt", "tmpfs")


def compose(
    result: Result, best: OperatingPoint, image: str | None, replicas: int | None, rank: int | None
) -> str:
    """For one host. Each replica is a service, since Compose would give its own replicas the same cards."""
    served, count = ServedConfig(result, best.config, best.devices), replicas or 1
    if count > 1 and (served.ranks[0] or served.kind.is_cpu):
        problem = "a Compose file is for one host, and each replica of this config needs a host to itself."
        raise BadInput(problem, "Leave out --replicas and use the file on each, or use --format kubernetes.")
    boxes = [Container(served, image, served.rank(rank), replica=number) for number in range(count)]
    box = boxes[0]
    names = [f"{box.name}-{number}" for number in range(count)] if count > 1 else [box.name]
    own, untranslated = box.container, _compose_keys(box.container.args)[1]
    named = [source for volume in own.volumes if (source := Volume.read(volume).source)[0] not in "/.~$"]
    wanting = {
        "Set ENGINE_IMAGE to an image that holds the engine build named above.": not box.image,
        f"Add what gives the container {len(box.devices)} x {box.kind}.": not (
            box.kind.is_cpu or box.access.resource
        ),
        f"Trials also ran with these options, so add their keys: {' '.join(untranslated)}": untranslated,
        "Compose can't start an Apptainer file. Name its image with --image.": is_file_image(box.image or ""),
        "It publishes no port, as your own container does not.": not (box.ports or box.is_on_host_network),
        f"It takes {count * best.devices} devices of one host. Put a router before its ports.": count > 1,
    }
    notes = [*notes_on(result, best, replicas), *rank_notes(served.rank(rank), len(served.ranks))]
    notes += ["", "Serve it with: docker compose up", *(note for note, applies in wanting.items() if applies)]
    volumes = {"volumes": {name: {"name": name} for name in named}} if named else {}
    services = {name: _service(each, is_alone=count == 1) for name, each in zip(names, boxes, strict=True)}
    return as_comments(notes) + dumped({"services": services} | volumes)


def _service(box: Container, *, is_alone: bool) -> dict[str, Any]:
    own, text = box.container, partial(escaped, "${%s:?export it first}")
    passed = passed_devices(box.devices, own.devices, own.is_privileged)
    usual = [str(index) for index in range(len(box.devices))]
    cards = {"count": len(usual)} if passed.gpus == usual and is_alone else {"device_ids": passed.gpus}
    reserved = {"driver": box.access.driver, **cards, "capabilities": ["gpu"]}
    # The first cards need no variable, since the engine takes those by itself.
    chosen = {
        name: ids
        for name, ids in passed.env.items()
        if ids[:1].isalnum() and name in vendor_of(box.kind).variables and ids != ",".join(usual)
    }
    targets = [Volume.read(volume).target for volume in own.volumes]
    mounts = [path for path in (*box.paths, *box.access.mounts) if path not in targets]
    options = _compose_keys(own.args)[0]
    shared = {"shm_size": own.shm_size or SHARED_MEMORY} if box.build.image else {"ipc": "host"}
    service = {
        "image": text(box.image or "${ENGINE_IMAGE}"),
        "entrypoint": [text(word) for word in box.program],
        "command": [text(word) for word in box.arguments],
        "environment": {name: text(value) for name, value in (box.env | chosen).items()},
        "ports": [text(port) for port in box.ports],
        **({} if options.get("ipc") == "host" else shared),
        "privileged": passed.needs_privileges,
        "devices": [*(f"{file}:{file}" for file in passed.files), *passed.others],
        "volumes": [text(volume) for volume in (*own.volumes, *(f"{path}:{path}:ro" for path in mounts))],
        "deploy": passed.gpus and {"resources": {"reservations": {"devices": [reserved]}}},
        **options,
        **({"network_mode": "host"} if box.is_on_host_network else {}),
    }
    return without_blanks(service)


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
