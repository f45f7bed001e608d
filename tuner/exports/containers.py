"""A config as a Docker Compose file, or as a container of a Kubernetes pod."""

import re
from functools import partial
from typing import Any

import yaml

from tuner.analysis import unpack
from tuner.analysis.result import OperatingPoint, Result
from tuner.core.files import as_comments
from tuner.core.flags import CHECKPOINT
from tuner.core.secrets import REFERENCE, references
from tuner.devices.vendors import confinement_variables, vendor_of
from tuner.engines.launching import command_groups
from tuner.engines.registry import ENGINES
from tuner.exports.deployment import Deployment, notes_on

_USUAL_PORT = 8000
_NAMES_A_FILE = re.compile(r"(template|tokenizer|file|model|plugin|mmproj)$")


class _Container:
    def __init__(self, result: Result, best: OperatingPoint, image: str | None) -> None:
        served, self.kind = Deployment(result, unpack.config_of(best)), unpack.kind_of(result)
        engine, own = ENGINES[served.build.kind], served.config.flags
        self.name = engine.exports.container
        self.access = vendor_of(self.kind).access(self.kind)
        self.port = own["port"] if isinstance(own.get("port"), int) else _USUAL_PORT
        self.host = str(own.get("host", ""))
        # It listens everywhere inside, and the runtime gives it its devices.
        flags = {name: v for name, v in own.items() if name != "uds"} | {"host": "0.0.0.0", "port": self.port}
        self.program = list(engine.command_line.program)
        groups = command_groups(engine.name, [], served.model, flags)
        self.arguments = [word for group in groups for word in group]
        self.env = {n: v for n, v in served.config.env.items() if n not in confinement_variables(self.kind)}
        named = (v for n, v in flags.items() if n != CHECKPOINT and _NAMES_A_FILE.search(n))
        self.paths = [p for p in dict.fromkeys(map(str, (served.model, *named))) if p.startswith("/")]
        self.uses_the_hub = not served.model.startswith("/")
        # A local version is a vendor's fork or a build from source, which no published image holds.
        release = re.fullmatch(r"(\d+(?:\.\d+)+)(\+(cpu|cu\d+|rocm\d+))?", served.build.version)
        is_published = release and self.access.image and engine.exports.has_published_images
        self.image = image or (f"{self.access.image}:v{release[1]}" if release and is_published else None)


def compose(result: Result, best: OperatingPoint, image: str | None = None) -> str:
    box = _Container(result, best, image)
    access, notes = box.access, [*notes_on(result, best), "", "Serve it with: docker compose up"]
    text = partial(_escaped, "${%s:?export it first}")
    address = {"localhost": "127.0.0.1:", "127.0.0.1": "127.0.0.1:", "::1": "[::1]:"}.get(box.host, "")
    files = dict.fromkeys(file.format(index) for file in access.files for index in range(best.devices))
    reserved = {"driver": access.driver, "count": best.devices, "capabilities": ["gpu"]}
    service = {
        "image": text(box.image or "${ENGINE_IMAGE}"),
        "entrypoint": box.program,
        "command": [text(word) for word in box.arguments],
        "environment": {name: text(value) for name, value in box.env.items()},
        "ports": [f"{address}{box.port}:{box.port}"],
        "ipc": "host",
        "privileged": access.is_privileged,
        "devices": [f"{file}:{file}" for file in files],
        "volumes": [
            # The target is the home folder inside the image.
            *["~/.cache/huggingface:/root/.cache/huggingface"] * box.uses_the_hub,
            *(text(f"{path}:{path}:ro") for path in (*box.paths, *access.mounts)),
        ],
        "deploy": access.driver and {"resources": {"reservations": {"devices": [reserved]}}},
    }
    if not box.image:
        notes.append("Set ENGINE_IMAGE to an image that holds the engine build named above.")
    if not (box.kind.is_cpu or access.resource):
        notes.append(f"Add what gives the container {best.devices} x {box.kind}.")
    return as_comments(notes) + _dumped({"services": {box.name: _without_blanks(service)}})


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
        "command": box.program,
        "args": [text(word) for word in box.arguments],
        "env": env,
        "ports": [{"containerPort": box.port}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": box.port}},
        "resources": "" not in limits and {"limits": limits},
    }
    wanting = {
        "Add an image that holds the engine build named above.": not box.image,
        f"Add the resource that gives it {best.devices} x {box.kind}.": "" in limits,
        f"It reads {', '.join(secrets)} from the Secret '{box.name}'.": secrets,
        f"Mount {', '.join(box.paths)}.": box.paths,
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
