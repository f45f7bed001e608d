"""A config as a Docker Compose file, or as a container of a Kubernetes pod."""

import re
from functools import partial
from typing import Any

import yaml

from tuner.analysis import unpack
from tuner.analysis.result import OperatingPoint, Result
from tuner.core.files import as_comments
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import REFERENCE, references
from tuner.devices.passing import passed_devices
from tuner.devices.vendors import access_of, vendor_of
from tuner.engines.launching import command_groups
from tuner.engines.registry import ENGINES
from tuner.execution.scripts import Containerized
from tuner.exports.deployment import Deployment, notes_on
from tuner.runtimes.container.apptainer import is_file_image
from tuner.spec.container import SHARED_MEMORY, Volume, options_in
from tuner.spec.docker_run import COMPOSE_OPTIONS, long_option

_LISTS = ("cap_add", "cap_drop", "group_add", "security_opt", "tmpfs")


class _Container(Containerized):
    def __init__(self, result: Result, best: OperatingPoint, image: str | None) -> None:
        served = Deployment(result, unpack.config_of(best))
        super().__init__(served.build, served.model, served.config, served.kind, best.devices)
        engine, build, self.kind = ENGINES[served.build.kind], served.build, served.kind
        self.name, self.access = engine.exports.container, access_of(self.kind)
        self.program = build.start if build.image else list(engine.command_line.program)
        first, *groups = command_groups(engine.name, self.program, self.model, self.flags)
        self.arguments = [*first[len(self.program) :], *(word for group in groups for word in group)]
        self.image = image or (build.image.pinned if build.image else None)
        # A local version other than these is a vendor's fork or a build from source, which no image holds.
        release = re.fullmatch(r"(\d+(?:\.\d+)+)(?:\+(?:cpu|(cu\d+)|rocm\d+))?", build.version)
        if not self.image and release and self.access.image and engine.exports.has_published_images:
            self.image = f"{self.access.image}:{'-'.join(filter(None, ('v' + release[1], release[2])))}"


def compose(result: Result, best: OperatingPoint, image: str | None = None) -> str:
    box = _Container(result, best, image)
    own, notes = box.container, [*notes_on(result, best), "", "Serve it with: docker compose up"]
    text = partial(_escaped, "${%s:?export it first}")
    passed = passed_devices(box.devices, own.devices, own.is_privileged)
    usual = [str(index) for index in range(best.devices)]
    cards = {"count": best.devices} if passed.gpus == usual else {"device_ids": passed.gpus}
    reserved = {"driver": box.access.driver, **cards, "capabilities": ["gpu"]}
    # The first cards need no variable, since the engine takes those by itself.
    chosen = {
        name: ids
        for name, ids in passed.env.items()
        if ids[:1].isalnum() and name in vendor_of(box.kind).variables and ids != ",".join(usual)
    }
    targets = [Volume.read(volume).target for volume in own.volumes]
    mounts = [path for path in (*box.paths, *box.access.mounts) if path not in targets]
    options, untranslated = _compose_keys(own.args)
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
        **({"network_mode": "host"} if box.is_on_host_network else {}),
        **options,
    }
    named = [source for volume in own.volumes if (source := Volume.read(volume).source)[0] not in "/.~$"]
    wanting = {
        "Set ENGINE_IMAGE to an image that holds the engine build named above.": not box.image,
        f"Add what gives the container {best.devices} x {box.kind}.": not (
            box.kind.is_cpu or box.access.resource
        ),
        f"Trials also ran with these options, so add their keys: {' '.join(untranslated)}": untranslated,
        "Compose can't start an Apptainer file. Name its image with --image.": is_file_image(box.image or ""),
        "It publishes no port, as your own container does not.": not (box.ports or box.is_on_host_network),
    }
    volumes = {"volumes": {name: {"name": name} for name in named}} if named else {}
    notes += [note for note, applies in wanting.items() if applies]
    return as_comments(notes) + _dumped({"services": {box.name: _without_blanks(service)}} | volumes)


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


def kubernetes(result: Result, best: OperatingPoint, image: str | None = None) -> str:
    box = _Container(result, best, image)
    notes = [*notes_on(result, best), "", "This is one entry of a pod's `containers`."]
    text = partial(_escaped, "$(%s)")
    # Kubernetes expands a variable only after the entry that defines it.
    secrets = references([box.arguments, box.env])
    env: list[dict[str, Any]] = [
        *({"name": n, "valueFrom": {"secretKeyRef": {"name": box.name, "key": n}}} for n in secrets),
        *({"name": n, "value": text(value)} for n, value in box.env.items() if value != f"${{{n}}}"),
    ]
    limits = {"cpu": box.kind.cores} if box.kind.is_cpu else {box.access.resource: best.devices}
    container = {
        "name": box.name,
        "image": box.image,
        "command": [text(word) for word in box.program],
        "args": [text(word) for word in box.arguments],
        "env": env,
        "ports": [{"containerPort": box.port}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": box.port}},
        "resources": "" not in limits and {"limits": limits},
    }
    mounts = [*box.paths, *(box.build.image.container.volumes if box.build.image else ())]
    wanting = {
        "Add an image that holds the engine build named above.": not box.image,
        f"Add the resource that gives it {best.devices} x {box.kind}.": "" in limits,
        f"It reads {', '.join(secrets)} from the Secret '{box.name}'.": secrets,
        "It listens on loopback, as yours does, where no probe or Service reaches it.": is_loopback_host(
            str(box.flags.get("host", "0.0.0.0"))
        ),
        f"Mount {', '.join(mounts)}.": mounts,
        f"Trials also ran with these options: {' '.join(box.container.args)}": box.container.args,
        "Mount an emptyDir with `medium: Memory` at /dev/shm: its workers talk through it.": best.devices > 1,
    }
    notes += [note for note, applies in wanting.items() if applies]
    return as_comments(notes) + _dumped(_without_blanks(container))


def _escaped(reference: str, value: str) -> str:
    """Each ${NAME} in the form `reference`, and every other dollar sign doubled."""
    pieces = enumerate(REFERENCE.split(value))
    return "".join(reference % piece if i % 2 else piece.replace("$", "$$") for i, piece in pieces)


def _without_blanks(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Go's YAML readers take more for a number or a boolean than Python's does, such as 1e9 and y."""
        is_plain = re.fullmatch(r"[A-Za-z/][\w/.-]+|--[a-z][\w.-]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _dumped(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
