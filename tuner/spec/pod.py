"""`engine.container.pod`: the template of a trial's Pod, as Kubernetes writes one.

Only its outline is checked here. The cluster checks the rest, before the first launch.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from tuner.core import secrets, units
from tuner.core.errors import BadInput, suggestion
from tuner.core.harmless import is_harmless
from tuner.devices.node_labels import vendor_behind
from tuner.spec.document import Bare, Location
from tuner.spec.settings import Misplaced

Json = dict[str, Any]
SHARED_MEMORY_PATH = "/dev/shm"
_METADATA_KEYS = ("namespace", "labels", "annotations")
POD_KEYS = (
    *("nodeSelector", "affinity", "tolerations", "runtimeClassName", "schedulerName", "priorityClassName"),
    *("serviceAccountName", "automountServiceAccountToken", "imagePullSecrets", "securityContext"),
    *("hostIPC", "hostAliases", "dnsPolicy", "dnsConfig", "volumes", "containers"),
)
CONTAINER_KEYS = (
    *("resources", "volumeMounts", "env", "envFrom", "securityContext", "workingDir", "imagePullPolicy"),
)
_LISTS = ("tolerations", "imagePullSecrets", "volumes", "containers", "volumeMounts", "env", "envFrom")
_MAPPINGS = (
    *("metadata", "spec", "labels", "annotations", "nodeSelector", "affinity", "securityContext"),
    *("resources", "limits", "requests"),
)
_BELONG_ELSEWHERE = {
    "image": "Name it under engine.image.",
    "command": "Name the program under engine.command.",
    "args": "Put them under engine.flags.",
    "nodeName": "Choose the node with nodeSelector, so that the scheduler counts its cards.",
}
# These variables say where the Pod's own volumes are, so they belong with those.
_PLACES_OF_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "MODELSCOPE_CACHE", "HOME")
_OF_THE_NETWORK = re.compile(r"rdma|roce|sriov|infiniband|mlnx|/efa$|/ib$")
_FREE_TEXT = ("volumeAttributes", "options")  # of a volume's driver, which may take a password there
_PREFIXES = {"m": 1e-3, "": 1}
_PREFIXES |= {prefix: 1000**power for power, prefix in enumerate("kMGTP", 1)}
_PREFIXES |= {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTP", 1)}


def quantity(text: Any) -> float:
    """As Kubernetes reads 500m or 16Gi."""
    found = re.fullmatch(r"(\d*\.?\d+(?:[eE]\d+)?)([a-zA-Z]*)", str(text))
    if found is None or found[2] not in _PREFIXES:
        raise BadInput(f"expected a quantity such as 4, 500m or 16Gi, but found {units.describe(text)}.")
    return float(found[1]) * _PREFIXES[found[2]]


@dataclass(frozen=True)
class PodTemplate:
    written: Mapping[str, Any]

    @property
    def metadata(self) -> Json:
        return dict(self.written.get("metadata", {}))

    @property
    def spec(self) -> Json:
        return dict(self.written.get("spec", {}))

    @property
    def container(self) -> Json:
        return dict(next(iter(self.spec.get("containers", ())), {}))

    def amounts(self, part: str) -> Json:
        """Its container's `limits` or `requests`."""
        return dict(self.container.get("resources", {}).get(part, {}))

    @property
    def needs(self) -> Json:
        """What the scheduler must find room for. A limit stands for a request that is missing."""
        return self.amounts("limits") | self.amounts("requests")

    @property
    def card_resource(self) -> str | None:
        return next(filter(vendor_behind, self.needs), None)

    @property
    def unknown_cards(self) -> list[str]:
        """The resources that may be cards, though of no vendor that the tuner knows."""
        of_plugins = (name for name in self.needs if "/" in name and not vendor_behind(name))
        return [name for name in of_plugins if not _OF_THE_NETWORK.search(name)]

    @property
    def variables(self) -> list[str]:
        return [str(entry.get("name")) for entry in self.container.get("env", ())]

    @property
    def mounts(self) -> list[tuple[Json, Json]]:
        """Each with its volume."""
        volumes = {volume.get("name"): volume for volume in self.spec.get("volumes", ())}
        return [(each, volumes.get(each.get("name"), {})) for each in self.container.get("volumeMounts", ())]

    @property
    def lasting_folders(self) -> list[str]:
        """Where its container has a volume that outlives the Pod."""
        passing = {"emptyDir", "ephemeral", "secret", "configMap", "projected", "downwardAPI"}
        # One that names no source is an emptyDir.
        return [str(mount.get("mountPath")) for mount, v in self.mounts if v.keys() - {"name", *passing}]

    @property
    def shared_memory(self) -> Json | None:
        """The volume that it has there."""
        return next((v for mount, v in self.mounts if mount.get("mountPath") == SHARED_MEMORY_PATH), None)

    @property
    def identity(self) -> list[Any]:
        """What changes the figures. Where it may run, and where its volumes come from, do not."""
        amounts = [
            {name: quantity(each) for name, each in self.amounts(part).items() if not vendor_behind(name)}
            for part in ("limits", "requests")
        ]
        targets = sorted(str(mount.get("mountPath")) for mount, _ in self.mounts)
        return [amounts, targets, sorted(self.variables), self.container.get("envFrom")]

    def additions_to(self, other: "PodTemplate") -> Iterator[Location]:
        """Where it has what `other` lacks. Each trial sets the number of cards, so that may differ."""
        return _additions(self.written, other.written, ())


def _additions(own: Any, other: Any, place: Location) -> Iterator[Location]:
    if place[-1:] == ("containers",) and own and other:
        yield from _additions(own[0], other[0], (*place, 0))
    elif isinstance(own, Mapping) and isinstance(other, Mapping):
        for key, value in own.items():
            if not (key in other and vendor_behind(key)):
                yield from _additions(value, other.get(key), (*place, key))
    elif isinstance(own, list) and isinstance(other, list):
        yield from ((*place, index) for index, item in enumerate(own) if item not in other)
    elif own != other:
        yield place


def is_place_of_a_cache(variable: str, value: str) -> bool:
    return variable in _PLACES_OF_CACHES and "$" not in value and is_harmless(variable, value)


def typed(raw: Any) -> Any:
    """With the numbers and switches that kubectl would read in it, and without keys that are left empty."""
    if isinstance(raw, Mapping):
        return {str(key): typed(value) for key, value in raw.items() if value is not None}
    if isinstance(raw, list):
        return [typed(item) for item in raw]
    if isinstance(raw, Bare):
        is_typed = units.truth_in(raw) is not None or re.fullmatch(r"-?\d{1,18}", raw)
        return yaml.safe_load(str(raw)) if is_typed else str(raw)
    return raw


def read_pod(raw: Any) -> Json:
    written = typed(raw)
    if not isinstance(written, dict):
        raise ValueError(f"expected a Pod's metadata and spec, but found {units.describe(raw)}.")
    _check_keys(written, ("metadata", "spec"), ())
    pod = PodTemplate(written)
    _check_keys(pod.metadata, _METADATA_KEYS, ("metadata",))
    _check_keys(pod.spec, POD_KEYS, ("spec",))
    if len(pod.spec.get("containers", ())) > 1:
        raise Misplaced(("spec", "containers"), "a trial has one container. Keep the engine's.")
    place: Location = ("spec", "containers", 0)
    _check_keys({k: v for k, v in pod.container.items() if k != "name"}, CONTAINER_KEYS, place)
    _check_keys(pod.container.get("resources", {}), ("limits", "requests"), (*place, "resources"))
    for part in ("limits", "requests"):
        for name, amount in pod.amounts(part).items():
            try:
                quantity(amount)
            except BadInput as error:
                raise Misplaced((*place, "resources", part, name), str(error)) from None
    for index, entry in enumerate(pod.container.get("env", ())):
        if "value" in entry and not is_place_of_a_cache(str(entry.get("name")), str(entry["value"])):
            problem = "has a value, which is part of the config. Put it under engine.env."
            raise Misplaced((*place, "env", index), f"{problem} For a secret, use valueFrom.")
    secrets.map_strings(written, _refuse_a_secret)
    return written


def _check_keys(given: Json, known: tuple[str, ...], place: Location) -> None:
    for key, value in given.items():
        if key not in known:
            advice = _BELONG_ELSEWHERE.get(key) or suggestion(key, known)
            raise Misplaced((*place, key), f"a trial's Pod can't have this key. {advice}")
        if key in _MAPPINGS and not isinstance(value, dict):
            raise Misplaced(
                (*place, key), f"expected 'name: value' pairs, but found {units.describe(value)}."
            )
        if key in _LISTS and not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
            raise Misplaced((*place, key), f"expected a list of mappings, but found {units.describe(value)}.")


def _refuse_a_secret(keys: list[str], text: str) -> str:
    is_a_password = secrets.is_secret_name(keys[-1]) and any(key in _FREE_TEXT for key in keys)
    if is_a_password or secrets.without_passwords(text) != text:
        raise Misplaced(tuple(keys), "holds a secret. Refer to a Secret of the cluster instead.")
    if secret := next(filter(secrets.is_secret_name, secrets.references(text)), None):
        raise Misplaced(tuple(keys), f"would write ${{{secret}}} into the Pod. Put it under engine.env.")
    return text
