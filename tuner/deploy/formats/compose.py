"""Docker Compose: a service is read as the `docker run` that it amounts to, and edited where it stands."""

import re
from collections.abc import Iterator
from typing import Any

from yaml import MappingNode, Node, SequenceNode

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.containers import (
    ESCAPED_DOLLAR,
    POD_KEYS,
    ContainerFormat,
    command_words,
    container_entries,
    docker_run_of,
    require_enough_cards,
    set_count,
    variables_of,
)
from tuner.deploy.formats.document import YamlDocument, at, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.yaml_text import child, items_of, keys_of, written
from tuner.deploy.interpolation import interpolated, variables_read_by, with_defaults
from tuner.devices.device import DeviceKind
from tuner.spec.docker_run import COMPOSE_OPTIONS, DockerRun, Option

_CARD_FILE = re.compile(r"(/dev/(?:davinci|dri/renderD)|nvidia\.com/gpu=)(\d+)")
_RESERVED = ("deploy", "resources", "reservations", "devices")


class Compose(ContainerFormat):
    name = "a Compose file"
    keywords = "(?m:^[ -]*(image|services):)"
    is_fallback = True
    arguments_key = "command"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        data = document.data
        if isinstance(data, dict) and "services" in data:
            data = interpolated(data, document.variables)
        for name, place in self.containers(document):
            yield from document.deployments_of(_docker_run(at(data, *place)), place, name)

    def containers(self, document: YamlDocument) -> Iterator[tuple[str, Place]]:
        for entry, place in container_entries(document.data):
            if not entry.keys() & POD_KEYS:
                yield str(place[-1]) if place else "", place

    def escaped(self, word: str) -> str:
        return re.sub(r"\$(?!\{)", "$$", word)

    def variable(self, file: EditedFile, name: str) -> str | None:
        environment = file.node("environment")
        names = _variable_names(environment)
        if name not in names:
            return None
        node = child(environment, name) or items_of(environment)[names.index(name)]
        return str(node.value).removeprefix(f"{name}=")

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        if value is None:
            _remove_variable(file, name)
        elif isinstance(environment := file.node("environment"), SequenceNode):
            _set_in_list(file, environment, name, self.escaped(value))
        else:
            _set_in_mapping(file, name, self.escaped(value))

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        requests: list[Place] = []
        for holder in (_RESERVED, ("gpus",)):
            requests += [(*holder, index) for index in range(len(items_of(file.node(*holder))))]
        for request in requests:
            set_count(file, (*request, "count"), count)
        # A variable counts among the cards that the container is given, so those must then stay.
        may_shrink = not self.shorten_card_variables(file, kind, count)
        for place in [*((*request, "device_ids") for request in requests), ("devices",)]:
            _shorten_cards(file, place, count, may_shrink=may_shrink)

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        problem = f"{file.origin}: Compose would give every replica the same cards and ports."
        raise BadInput(problem, "--format compose --replicas writes a service for each.")


def _docker_run(service: dict[str, Any]) -> DockerRun:
    words = [with_defaults(word).replace("$$", ESCAPED_DOLLAR) for word in command_words(service)]
    found = docker_run_of(service, words, variables_of(service.get("environment")), _options)
    found.defaults_taken = variables_read_by(str(service), with_default=True)
    return found


def _options(key: str, value: Any) -> list[Option]:
    if key == "ulimits" and isinstance(value, dict):
        return [("--ulimit", f"{name}={_ulimit(limit)}") for name, limit in value.items()]
    if key == "privileged":
        return [("--privileged", None)] if is_on(value) else []
    if key in COMPOSE_OPTIONS or key == "shm_size":
        return [(COMPOSE_OPTIONS.get(key, "--shm-size"), str(item)) for item in listed(value)]
    if key == "deploy":
        return _resources(at(value, "resources"))
    readers = {"volumes": _volume, "devices": _device, "ports": _port, "gpus": _gpus}
    return [readers[key](item) for item in listed(value)] if key in readers else []


def _ulimit(limit: Any) -> str:
    return f"{limit.get('soft')}:{limit.get('hard')}" if isinstance(limit, dict) else str(limit)


def _resources(resources: Any) -> list[Option]:
    limits = {name: at(resources, "limits", name) for name in ("memory", "cpus")}
    options: list[Option] = [(f"--{name}", str(limit)) for name, limit in limits.items() if limit]
    return options + [_gpus(item) for item in listed(at(resources, "reservations", "devices"))]


def _volume(item: Any) -> Option:
    if isinstance(item, dict):
        mode = "ro" if is_on(item.get("read_only")) else None
        item = ":".join(str(part) for part in (item.get("source"), item.get("target"), mode) if part)
    # Compose puts its project's name before a volume's, and that name is not in the file.
    is_a_path = re.match(r"[/.~$].*:", str(item))
    return ("--volume", str(item)) if is_a_path else (f"the volume {item}", None)


def _device(item: Any) -> Option:
    return "--device", str(at(item, "source") or item)


def _port(item: Any) -> Option:
    if not isinstance(item, dict):
        return "--publish", str(item)
    host = str(item.get("host_ip") or "")
    if ":" in host:
        host = f"[{host}]"
    return "--publish", f"{host}:{item.get('published') or ''}:{item.get('target')}".lstrip(":")


def _gpus(item: Any) -> Option:
    ids = [str(each).rpartition("=")[2] for each in listed(at(item, "device_ids"))]
    return "--gpus", f"device={','.join(ids)}" if ids else str(at(item, "count") or "all")


def _variable_names(environment: Node | None) -> list[str]:
    if isinstance(environment, MappingNode):
        return keys_of(environment)
    return [str(item.value).partition("=")[0] for item in items_of(environment)]


def _remove_variable(file: EditedFile, name: str) -> None:
    environment = file.node("environment")
    names = _variable_names(environment)
    if environment and name in names:
        file.edit(yaml_text.without(file.text, environment, names.index(name)))


def _set_in_list(file: EditedFile, environment: Node, name: str, value: str) -> None:
    names, items = _variable_names(environment), items_of(environment)
    if name in names:
        file.edit(yaml_text.with_value(file.text, items[names.index(name)], f"{name}={value}"))
    else:
        entry = written(f"{name}={value}", items[0] if items else None, in_flow=True)
        file.edit(yaml_text.with_entries(file.text, environment, [entry]))


def _set_in_mapping(file: EditedFile, name: str, value: str) -> None:
    """One that `<<` merges in is outranked, and left as it is for the others that share it."""
    is_own = name in keys_of(file.node("environment"))
    node = file.node("environment", name)
    if is_own and node and node.value:
        file.edit(yaml_text.replaced(file.text, node, written(value, node, in_flow=True)))
    else:
        file.add_entry(("environment",), name, f"{name}: {written(value, in_flow=True)}")


def _shorten_cards(file: EditedFile, place: Place, count: int, *, may_shrink: bool) -> None:
    cards = []
    for index, item in enumerate(items_of(file.node(*place))):
        if place[-1] == "device_ids" or _CARD_FILE.match(str(item.value)):
            cards.append(index)
    if cards:
        require_enough_cards(file, str(place[-1]), len(cards), count)
    for index in reversed(cards[count:]) if may_shrink else ():
        if holder := file.node(*place):
            file.edit(yaml_text.without(file.text, holder, index))
