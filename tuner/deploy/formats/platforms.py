"""What serving platforms share: each keeps settings under keys of its own, and makes a pod of them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.units import describe
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.document import YamlDocument, at, is_off, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.kubernetes import Kubernetes, config_maps, pod_container
from tuner.deploy.importing.in_pod import HELM_RELEASE, imported_pod
from tuner.engines.registry import DEFAULT_ENGINE
from tuner.spec.pod import SHARED_MEMORY_PATH, Json

SERVE = list(DEFAULT_ENGINE.command_line.program)
NVIDIA_GPU = "nvidia.com/gpu"
# By their keys in the `parallelism` of llm-d and KServe.
WIDTHS = {
    "tensor": "tensor-parallel-size",
    "pipeline": "pipeline-parallel-size",
    "data": "data-parallel-size",
    "dataLocal": "data-parallel-size-local",
    "expert": "enable-expert-parallel",
}


class Platform(Kubernetes):
    """A flag goes under the platform's own key where it has one, and else among its extra arguments."""

    is_fallback = False
    replicas_place: Place
    needed_keys: Collection[str] = ()  # flags whose key does more than pass them

    def containers(self, document: YamlDocument) -> Iterator[tuple[str, Place]]:
        for each in self.find(document):
            yield each.name, each.place

    def own_keys(self, file: EditedFile) -> Mapping[str, Place]:
        """By flag."""
        return {}

    def key_text(self, file: EditedFile, key: Place, value: Any) -> str | None:
        """None where the key can't hold the value."""
        node = file.node(*key)
        if isinstance(value, bool):  # in quotes, a chart would take "false" for true
            return "true" if value else "false"
        if yaml_text.is_bare_number(str(value)) and not getattr(node, "style", None):
            return str(value)
        return yaml_text.written(str(value), node, in_flow=True)

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        for flag, value in flags.items():
            self.set_flag(file, flag, value)

    def set_flag(self, file: EditedFile, flag: str, value: Any) -> None:
        """Wherever it stands, so that no stale value is left beside the new one."""
        arguments, key = self.arguments(file), self.own_keys(file).get(flag)
        if key and (file.node(*key) or flag in self.needed_keys or not arguments.has_flag(flag)):
            file.set_or_remove(key, None if value is None else self.key_text(file, key, value))
        if key is None or file.deployment.canonical_flags.get(flag) != value:
            arguments.set_flag(flag, value)

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        file.set_value(self.replicas_place, str(replicas))


def set_text(file: EditedFile, key: Place, text: str) -> None:
    file.set_value(key, yaml_text.written(text, file.node(*key), in_flow=True))


def set_repository_and_tag(file: EditedFile, holder: Place, image: str) -> None:
    repository, _, tag = image.rpartition(":")
    if not repository or "/" in tag:
        raise BadInput(f"--image {image}: the chart needs a tag. Write it as NAME:TAG.")
    set_text(file, (*holder, "repository"), repository)
    set_text(file, (*holder, "tag"), tag)


def set_cards(file: EditedFile, resources: Place, resource: str, count: int) -> None:
    """Both parts, since a chart fills in the one that is missing, and Kubernetes wants them equal."""
    for part in ("limits", "requests"):
        node = file.node(*resources, part, resource)
        file.set_value(
            (*resources, part, resource), f'"{count}"' if getattr(node, "style", None) else str(count)
        )


def platform_deployments(
    document: YamlDocument,
    place: Place,
    container: Mapping[str, Any],
    *,
    pod: Json | None = None,
    container_place: Place = (),
    name: str = "",
    role: str = "",
    model: Any = None,
    flags: Mapping[str, Any] = {},
    devices: Any = None,
    nodes: Any = None,
    notes: Sequence[str] = (),
) -> list[Deployment]:
    """`container` is as in a pod, and its arguments outrank `model` and `flags`. `devices` is per node.

    `pod` is the rest of its Pod's spec, where the platform makes one.
    """
    if not isinstance(model, str | None):
        raise BadInput(f"expected the model's id or folder, but found {describe(model)}.")
    if pinned := re.fullmatch(r"([\w.-]+/[\w.-]+):([\w.-]+)", model or ""):
        model = pinned[1]
        flags = {"revision": pinned[2], **flags}
    maps = config_maps(document.everything)
    run = pod_container(container, maps, pod)
    if str(devices).isdigit():
        run.device_count = int(devices) or None
    if run.arguments[-1:] == SERVE[-1:]:  # which alone would be taken for a mention of the command
        run.arguments += ["--model", ""]
    if role:
        notes = [*notes, one_role_note(role)]
    deployments = document.deployments_of(run, place, name)
    for each in deployments:
        given = {flag.removeprefix("no-") for flag in each.flags}
        each.flags = {flag: value for flag, value in flags.items() if flag not in given} | each.flags
        each.model = each.model or model
        each.max_nodes = int(nodes) if str(nodes).isdigit() else None
        each.notes = [*notes, *each.notes]
        each.role, each.container_place = role, container_place
        if pod is not None:
            each.pod = imported_pod(pod, container, maps, at(document.data, "metadata", "namespace"))
    return deployments


def one_role_note(role: str) -> str:
    return f"This is its {role} server. Prefill and decode servers are tuned one at a time, each alone."


def release_of(document: YamlDocument) -> str:
    """The Helm release, after which a chart names its claims and Secrets. Its values don't say which."""
    return document.variables.get(HELM_RELEASE, f"${{{HELM_RELEASE}}}")


def unread_keys(settings: Any, known: Collection[str], prefix: str = "") -> list[str]:
    """Those that are set to something, and not turned off."""
    entries = settings.items() if isinstance(settings, dict) else ()
    is_set = (
        (key, value)
        for key, value in entries
        if value and not (is_off(value) or is_off(at(value, "enabled")))
    )
    return [prefix + key for key, _ in is_set if key not in known]


def without_note(keys: Sequence[str]) -> list[str]:
    return [f"Trials run without: {', '.join(keys)}."] if keys else []


class Mounts:
    """The volumes that a platform gives its Pod, with where its container has them."""

    def __init__(self, volumes: Any = None, mounts: Any = None) -> None:
        self.volumes, self.mounts = list(listed(volumes)), list(listed(mounts))

    def add(self, name: str, path: Any, source: Json, **options: Any) -> None:
        self.volumes.append({"name": name, **source})
        self.mounts.append({"name": name, "mountPath": path, **options})

    def add_claim(self, name: str, path: Any, claim: Any, **options: Any) -> None:
        self.add(name, path, {"persistentVolumeClaim": {"claimName": str(claim)}}, **options)

    def add_shared_memory(self, size: Any) -> None:
        self.add("shm", SHARED_MEMORY_PATH, {"emptyDir": {"medium": "Memory", "sizeLimit": size}})


def from_a_secret(variable: str, secret: Any, key: Any) -> Json:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": str(secret), "key": str(key)}}}


def serving(arguments: Any, env: Any, image: str = "") -> dict[str, Any]:
    """A pod's container that runs the engine."""
    program = ["/opt/venv/bin/vllm", "serve"] if "lmcache/" in image else SERVE  # whose PATH lacks it
    return {"image": image, "command": program, "args": listed(arguments), "env": listed(env)}


def mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise BadInput(f"{what}: expected 'name: value' pairs, but found {describe(value)}.")
    return dict(value or {})


def flags_from(settings: Any, leaving: Sequence[str] = ()) -> dict[str, Any]:
    entries = settings.items() if isinstance(settings, dict) else ()
    return {flag_of(key): value for key, value in entries if key not in leaving and value not in (None, "")}


def flag_of(key: str) -> str:
    """From camelCase or snake_case."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", "-", key).lower()


def model_at(uri: Any, notes: list[str]) -> str | None:
    """With `:REVISION` behind it, if it names one. Adds to `notes`."""
    scheme, _, path = str(uri or "").partition("?")[0].rpartition("://")  # a query may hold a signature
    if scheme in ("", "hf"):
        return path or None
    notes.append(
        f"The platform fetches the model from {scheme}://{path}. Give its id, or a folder that holds it."
    )
    return None


def served_as(name: Any, model: str | None) -> dict[str, Any]:
    """The flag that gives the model another name, if it has one."""
    return {"served-model-name": name} if name and name != model else {}


def parallel_flags(parallelism: Any) -> dict[str, Any]:
    """From the `parallelism` of llm-d and KServe."""
    sizes = {flag: at(parallelism, key) for key, flag in WIDTHS.items()}
    return {flag: size for flag, size in sizes.items() if size not in (None, "1") and not is_off(size)}
