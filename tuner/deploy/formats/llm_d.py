"""The values of llm-d's modelservice chart."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.document import YamlDocument, at, is_off, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.platforms import (
    NVIDIA_GPU,
    SERVE,
    WIDTHS,
    Mounts,
    Platform,
    from_a_secret,
    mapping,
    model_at,
    platform_deployments,
    served_as,
    set_cards,
    unread_keys,
    without_note,
)
from tuner.deploy.importing.in_pod import node_affinity
from tuner.devices.device import DeviceKind
from tuner.spec.pod import Json

_ROLES = ("decode", "prefill")
# The chart gives a container these variables, from the keys of its role's `parallelism`.
_SIZES = {"TP_SIZE": "tensor", "DP_SIZE": "data", "DP_SIZE_LOCAL": "dataLocal"}
_RESOURCES = {  # by `accelerator.type`
    "nvidia": NVIDIA_GPU,
    "amd": "amd.com/gpu",
    "intel-i915": "gpu.intel.com/i915",
    "intel-xe": "gpu.intel.com/xe",
    "intel-gaudi": "habana.ai/gaudi",
    "google": "google.com/tpu",
    "rebellions-atom": "rebellions.ai/ATOM",
}
_OF_THE_POD = ("nodeSelector", "tolerations", "imagePullSecrets", "schedulerName", "priorityClassName")
_KNOWN_OF_A_ROLE = (
    *_OF_THE_POD,
    *("create", "parallelism", "containers", "volumes", "extraConfig"),
    *("podSecurityContext", "acceleratorTypes"),
    # These have no bearing on the engine.
    *("replicas", "autoscaling", "monitoring", "annotations", "strategy", "enableServiceLinks"),
    "terminationGracePeriodSeconds",
)


class LlmD(Platform):
    name = "llm-d's Helm values"
    keywords = "modelArtifacts"
    replicas_place = ("replicas",)

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        values = document.data
        if not at(values, "modelArtifacts"):
            return
        roles = [
            each
            for each in _ROLES
            if at(values, each, "containers") and not is_off(at(values, each, "create"))
        ]
        for role in roles:
            for index in range(len(listed(at(values, role, "containers")))):
                yield from _Server(document, role, index).deployments(is_alone=len(roles) == 1)

    def own_keys(self, file: EditedFile) -> Mapping[str, Place]:
        return {WIDTHS[key]: ("parallelism", key) for key in _SIZES.values()}

    def set_model(self, file: EditedFile, model: str) -> None:
        uri = yaml_text.child(file.root(), "modelArtifacts", "uri")
        is_shared = len(list(self.find(file.yaml_document))) > 1
        if not (uri and str(uri.value).startswith("hf://")) or is_shared or model.startswith("/"):
            self._refuse(file, "a model that lies in a claim, or that prefill and decode share,")
        file.edit(yaml_text.with_value(file.text, uri, f"hf://{model}"))
        if file.deployment.model != model:  # its own command names it
            super().set_model(file, model)

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        """The chart counts them from `parallelism`, unless the container states them."""
        server = _Server(
            file.yaml_document, str(file.deployment.place[0]), int(file.deployment.container_place[1])
        )
        if server.resource and server.usual_cards != count:
            set_cards(file, file.in_container("resources"), server.resource, count)
        super().set_device_count(file, kind, count)


class _Server:
    """A container of a role, as the Pod that the chart makes of it."""

    def __init__(self, document: YamlDocument, role: str, index: int) -> None:
        self._document, self._role, self._index = document, role, index
        self._values, self._own = document.data, mapping(document.data[role], role)
        self._artifacts = mapping(self._values["modelArtifacts"], "modelArtifacts")
        self._container = mapping(listed(self._own["containers"])[index], "a container")
        self._container |= mapping(self._container.pop("extraConfig", None), "extraConfig")
        name = self._artifacts.get("name")
        uri = re.sub(
            r'"?\{\{ *\.Values\.modelArtifacts\.name *\}\}"?',
            str(name),
            str(self._artifacts.get("uri") or f"hf://{name}"),
        )
        self._scheme, _, self._path = uri.partition("://")

    @property
    def resource(self) -> str:
        kind = str(
            at(self._own, "accelerator", "type") or at(self._values, "accelerator", "type") or "nvidia"
        )
        return str(at(self._values, "accelerator", "resources", kind) or _RESOURCES.get(kind, ""))

    @property
    def usual_cards(self) -> int:
        return self._size("tensor") * self._size("dataLocal")

    def deployments(self, *, is_alone: bool) -> list[Deployment]:
        container, notes = dict(self._container), list(self._notes())
        model, mounts = self._model(notes), self._mounts()
        flags = {}
        container.pop("mountModelVolume", None)
        if container.pop("modelCommand", None) in ("vllmServe", "imageDefault"):
            container["command"] = SERVE
            flags = {WIDTHS[key]: str(self._size(key)) for key in _SIZES.values() if self._size(key) > 1}
            flags |= served_as(self._artifacts.get("name"), model)
        container |= {"env": self._variables(), "resources": self._resources(), "volumeMounts": mounts.mounts}
        found = platform_deployments(
            self._document,
            (self._role,),
            {key: value for key, value in container.items() if value},
            pod=self._placement() | {"volumes": mounts.volumes, "containers": self._own["containers"]},
            container_place=("containers", self._index),
            name=self._role,
            role="" if is_alone else self._role,
            model=model,
            flags=flags,
            nodes=self._size("workers") if self._size("workers") > 1 else None,
            notes=notes,
        )
        for each in found:  # they have done their work in its command
            each.env = {name: value for name, value in each.env.items() if name not in _SIZES}
        return found

    def _size(self, key: str) -> int:
        """The chart's own values set each to 1, so none is worked out from the others."""
        size = str(at(self._own, "parallelism", key))
        return int(size) if size.isdigit() and len(size) < 6 else 1

    def _model(self, notes: list[str]) -> str | None:
        if self._scheme == "pvc":
            return f"{self._mount_path}/{self._path.partition('/')[2]}"
        if self._scheme == "pvc+hf":
            return "/".join(self._path.split("/")[-2:])
        return model_at(f"{self._scheme}://{self._path}", notes)

    @property
    def _mount_path(self) -> str:
        return str(self._artifacts.get("mountPath") or "/model-cache")

    @property
    def _mounts_the_model(self) -> bool:
        return is_on(self._container.get("mountModelVolume"))

    def _mounts(self) -> Mounts:
        mounts = Mounts(self._own.get("volumes"), self._container.get("volumeMounts"))
        if self._mounts_the_model and self._scheme.startswith("pvc"):
            is_read_only = not is_off(self._artifacts.get("readOnly"))
            mounts.add_claim(
                "model-storage", self._mount_path, self._path.partition("/")[0], readOnly=is_read_only
            )
        elif self._mounts_the_model:
            mounts.add("model-storage", self._mount_path, {"emptyDir": {}})
        return mounts

    def _variables(self) -> list[Any]:
        env = [
            *listed(self._container.get("env")),
            *(f"{name}={self._size(key)}" for name, key in _SIZES.items()),
        ]
        if self._mounts_the_model and self._scheme == "hf":
            env.append({"name": "HF_HOME", "value": self._mount_path})
        if self._mounts_the_model and self._scheme == "pvc+hf":
            env.append(
                {"name": "HF_HUB_CACHE", "value": "/".join(["/model-cache", *self._path.split("/")[1:-2]])}
            )
        if secret := self._artifacts.get("authSecretName"):
            env.append(from_a_secret("HF_TOKEN", secret, "HF_TOKEN"))
        return env

    def _resources(self) -> Json:
        resources = mapping(self._container.get("resources"), "resources")
        cards = {self.resource: self.usual_cards} if self.resource else {}
        limits = cards | mapping(resources.get("limits"), "limits")
        return resources | {"limits": limits} if limits else resources

    def _placement(self) -> Json:
        pod = {key: self._own.get(key) for key in _OF_THE_POD}
        pod["schedulerName"] = pod["schedulerName"] or self._values.get("schedulerName")
        pod["serviceAccountName"] = self._values.get("serviceAccountOverride")
        pod["securityContext"] = self._own.get("podSecurityContext")
        if label := at(self._own, "acceleratorTypes", "labelKey"):
            kinds = {
                "key": label,
                "operator": "In",
                "values": at(self._own, "acceleratorTypes", "labelValues"),
            }
            pod["affinity"] = node_affinity([{"matchExpressions": [kinds]}])
        return pod | mapping(self._own.get("extraConfig"), "extraConfig")

    def _notes(self) -> Iterator[str]:
        unread = unread_keys(self._own, (*_KNOWN_OF_A_ROLE, "accelerator"), f"{self._role}.")
        unread += unread_keys(self._own.get("parallelism"), (*_SIZES.values(), "workers"), "parallelism.")
        switches = {"tracing": "enabled", "accelerator": "dra", "requester": "enable"}
        unread += [
            f"{holder}.{key}" for holder, key in switches.items() if is_on(at(self._values, holder, key))
        ]
        if at(self._values, "accelerator", "env"):
            unread.append("accelerator.env")
        if self._role == "decode" and not is_off(at(self._values, "routing", "proxy", "enabled")):
            unread.append("its routing proxy")
        if not self._values.get("serviceAccountOverride"):
            unread.append("the service account that the chart makes")
        yield from without_note(unread)
        if self._size("workers") > 1:
            yield f"It spans {self._size('workers')} Pods, and a trial is one. Tune one node's share."
