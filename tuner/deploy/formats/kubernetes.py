"""Kubernetes: a pod's container is read as the `docker run` that it amounts to, and edited in place."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from yaml import Node, SequenceNode

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.containers import (
    POD_KEYS,
    ContainerFormat,
    command_words,
    container_entries,
    docker_run_of,
    set_count,
    variables_of,
)
from tuner.deploy.formats.document import YamlDocument, at, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.yaml_text import child, items_of, keys_of, written
from tuner.deploy.importing.in_pod import imported_pod
from tuner.devices.device import DeviceKind
from tuner.devices.node_labels import vendor_behind
from tuner.devices.vendors import vendor_of
from tuner.spec.container import SHARED_MEMORY
from tuner.spec.docker_run import DockerRun, Option
from tuner.spec.pod import PodTemplate

ConfigMaps = Mapping[str, Mapping[str, Any]]
_REPLICATED = ("Deployment", "StatefulSet", "LeaderWorkerSet")


class Kubernetes(ContainerFormat):
    name = "a Kubernetes manifest"
    keywords = "(?m:^[ -]*(image|containers):)|ConfigMap"
    is_fallback = True
    arguments_key = "args"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        maps = config_maps(document.everything)
        for name, place in self.containers(document):
            is_in_a_pod = place[-2:-1] == ("containers",)
            pod = at(document.data, *place[:-2]) if is_in_a_pod else None
            entry = at(document.data, *place)
            imported = imported_pod(pod, entry, maps, at(document.data, "metadata", "namespace"))
            for deployment in document.deployments_of(pod_container(entry, maps, pod), place, name):
                yield replace(deployment, pod=imported)

    def containers(self, document: YamlDocument) -> Iterator[tuple[str, Place]]:
        for entry, place in container_entries(document.data):
            if entry.keys() & POD_KEYS:
                key = place[-1] if place else ""
                yield str(entry.get("name", key)), place

    def escaped(self, word: str) -> str:
        return re.sub(r"\$(?=\()", "$$", word)

    def variable(self, file: EditedFile, name: str) -> str | None:
        env = file.node(*file.in_container("env"))
        index = _index_of(name, env)
        node = None if index is None else child(env, index, "value")
        return str(node.value) if node else None

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        env = file.node(*file.in_container("env"))
        index = _index_of(name, env)
        if env and index is not None:
            node = child(env, name) or child(env, index, "value")
            if value is not None and node and node.value:
                file.edit(
                    yaml_text.replaced(file.text, node, written(self.escaped(value), node, in_flow=True))
                )
                return
            file.edit(yaml_text.without(file.text, env, index))
        if value is not None:
            _add_variable(file, name, written(self.escaped(value), in_flow=True))

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        for part in ("limits", "requests"):
            place = file.in_container("resources", part)
            for name in keys_of(file.node(*place)):
                if vendor_behind(name) or name == kind.resource:
                    set_count(file, (*place, name), count)
        self.shorten_card_variables(file, kind, count)

    def shorten_card_variables(self, file: EditedFile, kind: DeviceKind, count: int) -> bool:
        """A device plugin numbers a Pod's cards from 0, so a list of them can grow too."""
        for name in vendor_of(kind).variables if _template_of(file).card_resource else ():
            if re.fullmatch(r"0[\d,]*", self.variable(file, name) or ""):
                self.set_variable(file, name, ",".join(map(str, range(count))))
        return super().shorten_card_variables(file, kind, count)

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        owner = child(file.root(), *takewhile(lambda key: key != "spec", file.deployment.place))
        kind, spec = child(owner, "kind"), child(owner, "spec")
        if not (kind and spec and kind.value in _REPLICATED):
            raise BadInput(f"{file.origin}: --replicas needs a {' or '.join(_REPLICATED)} to set them in.")
        if node := child(spec, "replicas"):
            file.edit(yaml_text.replaced(file.text, node, str(replicas)))
        else:
            file.edit(yaml_text.with_entries(file.text, spec, [f"replicas: {replicas}"]))

    def mounted_folders(self, file: EditedFile) -> list[str]:
        return [str(mount.get("mountPath")) for mount, _ in _template_of(file).mounts]

    def has_shared_memory(self, file: EditedFile) -> bool:
        return bool(_template_of(file).spec.get("hostIPC")) or super().has_shared_memory(file)


def _template_of(file: EditedFile) -> PodTemplate:
    return PodTemplate(file.deployment.pod.template if file.deployment.pod else {})


def config_maps(documents: Iterable[Any]) -> ConfigMaps:
    maps = (each for each in documents if at(each, "kind") == "ConfigMap")
    return {str(at(m, "metadata", "name")): m["data"] for m in maps if isinstance(m.get("data"), dict)}


def pod_container(entry: Mapping[str, Any], maps: ConfigMaps, pod: Any = None) -> DockerRun:
    """Kubernetes leaves ${NAME} in a command as it is."""
    sources = [
        str(at(each, "configMapRef", "name") or at(each, "secretRef", "name"))
        for each in listed(entry.get("envFrom"))
    ]
    env = {name: str(value) for source in sources for name, value in maps.get(source, {}).items()}
    env |= variables_of(entry.get("environment") or entry.get("env"), maps)
    volumes = {str(at(each, "name")): each for each in listed(at(pod, "volumes"))}
    found = docker_run_of(entry, command_words(entry), env, partial(_options, volumes))
    found.env_files += [source for source in sources if source not in maps]
    found.files = _mounted_files(entry, volumes, maps)
    return found


def _mounted_files(entry: Mapping[str, Any], volumes: Mapping[str, Any], maps: ConfigMaps) -> dict[str, str]:
    """The entries of ConfigMaps, by their paths in the container."""
    files = {}
    for mount in listed(entry.get("volumeMounts")):
        source = at(volumes, str(at(mount, "name")), "configMap", "name")
        target, only = str(at(mount, "mountPath")).rstrip("/"), at(mount, "subPath")
        for name, text in maps.get(str(source), {}).items():
            if only is None:
                files[f"{target}/{name}"] = str(text)
            elif only == name:
                files[target] = str(text)
    return files


def _options(volumes: Mapping[str, Any], key: str, value: Any) -> list[Option]:
    if key == "resources":
        return list(_limits(at(value, "limits")))
    if key == "securityContext" and is_on(at(value, "privileged")):
        return [("--privileged", None)]
    if key == "volumeMounts":
        return [_mount(mount, volumes.get(str(at(mount, "name")))) for mount in listed(value)]
    return []


def _limits(limits: Any) -> Iterator[Option]:
    for name, limit in limits.items() if isinstance(limits, dict) else ():
        if "/" in name and not re.search(r"^rdma|gpu(mem|cores)", name):
            yield "--gpus", str(limit)
        elif name == "memory":
            yield "--memory", str(limit).lower().removesuffix("i")
        elif name == "cpu":
            yield "--cpus", re.sub(r"^(\d+)m$", lambda found: f"{int(found[1]) / 1000:g}", str(limit))


def _mount(mount: Any, volume: Any) -> Option:
    target = at(mount, "mountPath")
    if source := at(volume, "hostPath", "path"):
        if inner := at(mount, "subPath"):
            source = f"{source}/{inner}"
        mode = ":ro" if is_on(at(mount, "readOnly")) else ""
        return "--volume", f"{source}:{target}{mode}"
    if target == "/dev/shm":
        return "--shm-size", at(volume, "emptyDir", "sizeLimit") or SHARED_MEMORY
    return f"the volume at {target}", None


def _index_of(name: str, env: Node | None) -> int | None:
    """Some charts take a mapping there."""
    names = keys_of(env) or [(child(item, "name") or item).value for item in items_of(env)]
    return names.index(name) if name in names else None


def _add_variable(file: EditedFile, name: str, value: str) -> None:
    env = file.node(*file.in_container("env"))
    if isinstance(env, SequenceNode):
        file.edit(yaml_text.with_entries(file.text, env, [f"name: {name}\nvalue: {value}"]))
    elif keys_of(env):
        file.add_entry(file.in_container("env"), name, f"{name}: {value}")
    else:
        file.add_block(file.in_container("env"), f"- name: {name}\n  value: {value}")
