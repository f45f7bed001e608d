"""The values of the Helm chart in vLLM's own repository."""

import json
from collections.abc import Iterator
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.document import YamlDocument, at, is_off, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.platforms import (
    NVIDIA_GPU,
    Mounts,
    Platform,
    mapping,
    platform_deployments,
    release_of,
    set_cards,
    set_repository_and_tag,
    unread_keys,
    without_note,
)
from tuner.deploy.importing.in_pod import node_affinity
from tuner.devices.device import DeviceKind
from tuner.spec.pod import Json

_COMMAND = ("image", "command")
_USUAL_AMOUNTS = {"cpu": "4", "memory": "16Gi", NVIDIA_GPU: "1"}  # which Helm merges the user's with
_KNOWN = (
    *("image", "resources", "shm", "gpuModels", "configs", "secrets", "externalConfigs", "extraInit"),
    *("nodeSelector", "tolerations"),
    # These have no bearing on the engine.
    *("containerPort", "serviceName", "servicePort", "extraPorts", "replicaCount", "deploymentStrategy"),
    *("autoscaling", "customObjects", "maxUnavailablePodDisruptionBudget", "labels"),
    *("readinessProbe", "livenessProbe", "startupProbe"),
)


class VllmChart(Platform):
    name = "the values of vLLM's Helm chart"
    keywords = "(?m:^image:)"
    replicas_place = ("replicaCount",)

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        values = document.data
        if not isinstance(at(values, *_COMMAND), list):
            if at(values, "image") and (at(values, "gpuModels") or at(values, "extraInit", "s3modelpath")):
                problem = "these values of vLLM's chart have no image.command."
                raise BadInput(problem, "Copy it in from the chart's own values.yaml.")
            return
        image, release = values["image"], release_of(document)
        mounts, resources = _mounts(values, release), _resources(values.get("resources"))
        env = [f"{name}={value}" for name, value in mapping(values.get("configs"), "configs").items()]
        secrets = [{"secretRef": {"name": f"{release}-secrets"}}] if values.get("secrets") else []
        container = {
            "image": f"{image.get('repository') or 'vllm/vllm-openai'}:{image.get('tag') or 'latest'}",
            "command": image["command"],
            "env": [*env, *listed(image.get("env"))],
            "envFrom": [*secrets, *listed(values.get("externalConfigs"))],
            "resources": resources,
            "securityContext": image.get("securityContext"),
            "volumeMounts": mounts.mounts,
        }
        pod = {key: values.get(key) for key in ("nodeSelector", "tolerations")} | {"volumes": mounts.volumes}
        if NVIDIA_GPU in resources["limits"]:
            models = {"key": f"{NVIDIA_GPU}.product", "operator": "In", "values": values.get("gpuModels")}
            terms = [{"matchExpressions": [models]}] if models["values"] else None
            pod |= {"runtimeClassName": "nvidia", "affinity": node_affinity(terms)}
        unread = unread_keys(values, _KNOWN)
        unread += unread_keys(image, ("repository", "tag", "command", "env", "securityContext"), "image.")
        if at(values, "extraInit", "initContainers"):
            unread.append("extraInit.initContainers")
        if values.get("extraInit", {}) is not None and not is_off(
            at(values, "extraInit", "modelDownload", "enabled")
        ):
            unread.append("the init container that waits for its model")
        yield from platform_deployments(
            document,
            (),
            {key: value for key, value in container.items() if value},
            pod=pod,
            container_place=("image",),
            name="vllm",
            notes=without_note(unread),
        )

    def arguments(self, file: EditedFile) -> CommandEditor:
        return CommandEditor(file, [_COMMAND], _COMMAND, self.escaped)

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        """Among its `configs`, if it stands there."""
        if not file.node("configs", name):
            super().set_variable(file, name, value)
            return
        file.set_or_remove(("configs", name), None if value is None else json.dumps(value))
        if self.variable(file, name) is not None:
            super().set_variable(file, name, value)

    def set_image(self, file: EditedFile, image: str) -> None:
        set_repository_and_tag(file, ("image",), image)

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        set_cards(file, ("resources",), NVIDIA_GPU, count)
        self.shorten_card_variables(file, kind, count)


def _resources(given: Any) -> Json:
    """The chart passes on only these three, and cards only if both parts ask for some."""
    requests, limits = (
        {name: at(given, part, name) or usual for name, usual in _USUAL_AMOUNTS.items()}
        for part in ("requests", "limits")
    )
    if "0" in (requests.pop(NVIDIA_GPU), limits[NVIDIA_GPU]):
        del limits[NVIDIA_GPU]
    return {"requests": requests, "limits": limits}


def _mounts(values: Json, release: str) -> Mounts:
    mounts = Mounts()
    mounts.add_claim("storage", "/data", f"{release}-storage-claim")
    if is_on(at(values, "shm", "enabled")):
        mounts.add_shared_memory(at(values, "shm", "size") or "16Gi")
    return mounts
