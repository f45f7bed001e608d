"""The Pod that runs a command: the user's template, with its cards, its cache and its guard."""

import copy
import os
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.secrets import REFERENCE, references
from tuner.devices.device import Device
from tuner.devices.node_labels import vendor_behind
from tuner.devices.vendors import confinement_variables
from tuner.runtimes.runtime import Command
from tuner.spec.docker_run import CARD_VARIABLES
from tuner.spec.pod import SHARED_MEMORY_PATH, Json, PodTemplate

LAUNCH_LABEL, HEARTBEAT = "tuner.launch", "tuner.heartbeat"
CACHE_FOLDER, _POD_FOLDER = "/tuner/cache", "/tuner/pod"  # as guard.sh has them
CACHE_VOLUME = "tuner-cache"
_GUARD = Path(__file__).with_name("guard.sh")
# A service mesh's proxy would be measured too, and would keep the Pod alive after its engine.
_LABELS = {"app.kubernetes.io/managed-by": "tuner", "sidecar.istio.io/inject": "false"}
_ANNOTATIONS = {"linkerd.io/inject": "disabled"}
_OF_A_HELPER = {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "4Gi"}}
_SHARED_MEMORY = {"medium": "Memory", "sizeLimit": "16Gi"}
_SECRET_PREFIX = "TUNER_SECRET_"


def heartbeat(*, keep_cache: bool = False) -> dict[str, str]:
    return {HEARTBEAT: f"{time.time():.0f}{' keep-cache' if keep_cache else ''}"}


def expansion_escaped(text: str, variable_of: Callable[[str], str] = str) -> str:
    """Each ${NAME} as a variable that Kubernetes expands, and every other dollar sign as plain text."""
    pieces = enumerate(REFERENCE.split(text))
    return "".join(f"$({variable_of(each)})" if n % 2 else each.replace("$", "$$") for n, each in pieces)


def with_cards(resources: Json, resource: str | None, count: int) -> Json:
    """The user's requests and limits, with that many cards in place of theirs."""
    changed = {
        part: {name: amount for name, amount in amounts.items() if not vendor_behind(name)}
        for part, amounts in resources.items()
    }
    if resource:
        changed["limits"] = changed.get("limits", {}) | {resource: count}
        changed.get("requests", {}).pop(resource, None)  # which then is the limit
    return {part: amounts for part, amounts in changed.items() if amounts}


@dataclass(frozen=True, repr=False)
class Manifest:
    template: PodTemplate
    image: str
    command: Command
    cache_key: str | None = None  # None for a helper, which compiles nothing
    launch_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def pod(self, slot: int = 0, node: str | None = None) -> Json:
        """No two Pods have one name, so each `slot` of the cache has one writer."""
        name = f"tuner-{self.cache_key[:8]}-{slot}" if self.cache_key else f"tuner-helper-{self.launch_id}"
        own = self.template.metadata
        metadata = {
            "name": name,
            "labels": own.get("labels", {}) | _LABELS | {LAUNCH_LABEL: self.launch_id},
            "annotations": own.get("annotations", {}) | _ANNOTATIONS | heartbeat(),
        }
        volumes, mounts = self._own_volumes(slot)
        # A Service named vllm would set VLLM_PORT, which vLLM takes for a setting.
        spec: Json = {"automountServiceAccountToken": False, "enableServiceLinks": False}
        spec |= copy.deepcopy(self.template.spec) | {
            "restartPolicy": "Never",
            "volumes": [*self.template.spec.get("volumes", ()), *volumes],
            "containers": [self._container(mounts)],
        }
        if self.command.devices:
            _place_near(spec, self.command.devices[0])
        if node:
            _place_on(spec, node)
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def secret(self, pod: Json) -> Json | None:
        """The values behind its references. The cluster removes it with the Pod that was created."""
        if not self._secret_values:
            return None
        owner = {"apiVersion": "v1", "kind": "Pod"} | {key: pod["metadata"][key] for key in ("name", "uid")}
        metadata = {"name": self.secret_name, "labels": _LABELS, "ownerReferences": [owner]}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": self._secret_values}

    @property
    def secret_name(self) -> str:
        return f"tuner-{self.launch_id}"

    @property
    def _secret_values(self) -> dict[str, str]:
        """Without those that only the Pod's own variables know, which stand for themselves."""
        values = self.command.referenced
        used = references([list(self.command.argv), dict(self.command.env)])
        return {name: values[name] for name in used if values[name] != f"${{{name}}}"}

    def _container(self, mounts: list[Json]) -> Json:
        own, command = self.template.container, self.command
        if command.only_near_devices:
            resources = _OF_A_HELPER
        else:
            resource = command.devices[0].plugin_resource if command.devices else None
            resources = with_cards(own.get("resources", {}), resource, len(command.devices))
        guard = re.sub(r"(?m)^ *#.*\n", "", _GUARD.read_text()).replace("$", "$$")
        return own | {
            "name": "engine",
            "image": self.image,
            "command": ["sh", "-c", guard, "guard"],
            "args": [self._text(word) for word in (*command.fetch_first, *command.argv)],
            "env": self._variables(),
            "resources": resources,
            "volumeMounts": [*own.get("volumeMounts", ()), *mounts],
            "stdin": command.takes_input,
        }

    def _variables(self) -> list[Json]:
        """Kubernetes expands a variable only after the entry that defines it."""
        texts = {name: self._text(value) for name, value in self.command.env.items()}
        given = {name: text for name, text in texts.items() if text != f"$({name})"}
        own = [entry for entry in self.template.container.get("env", ()) if entry.get("name") not in given]
        secrets = [
            {
                "name": _SECRET_PREFIX + name,
                "valueFrom": {"secretKeyRef": {"name": self.secret_name, "key": name}},
            }
            for name in self._secret_values
        ]
        entries = [*own, *secrets, *({"name": name, "value": text} for name, text in given.items())]
        # The device plugin sets these. The user's would hide the trial's cards, or show it production's.
        of_cards = {name for card in self.command.devices for name in confinement_variables(card.kind)}
        return [entry for entry in entries if entry.get("name") not in {*of_cards, *CARD_VARIABLES}]

    def _text(self, word: str) -> str:
        secret = self._secret_values
        return expansion_escaped(word, lambda name: _SECRET_PREFIX + name if name in secret else name)

    def _own_volumes(self, slot: int) -> tuple[list[Json], list[Json]]:
        """With their mounts."""
        beat = {"path": "heartbeat", "fieldRef": {"fieldPath": f"metadata.annotations['{HEARTBEAT}']"}}
        volumes: list[Json] = [{"name": "tuner-pod", "downwardAPI": {"items": [beat]}}]
        mounts: list[Json] = [{"name": "tuner-pod", "mountPath": _POD_FOLDER}]
        if not self.cache_key:
            return volumes, mounts
        if not (self.template.shared_memory or self.template.spec.get("hostIPC")):
            volumes.append({"name": "tuner-shm", "emptyDir": _SHARED_MEMORY})
            mounts.append({"name": "tuner-shm", "mountPath": SHARED_MEMORY_PATH})
        if kept := _place_for_the_cache(self.template):
            folder = os.path.join(kept.get("subPath", ""), ".tuner", "compiled", self.cache_key, str(slot))
            mounts.append({"name": kept["name"], "mountPath": CACHE_FOLDER, "subPath": folder})
        else:
            volumes.append({"name": "tuner-compiled", "emptyDir": {}})
            mounts.append({"name": "tuner-compiled", "mountPath": CACHE_FOLDER})
        return volumes, mounts


def _place_for_the_cache(template: PodTemplate) -> Json | None:
    """A mount that lasts and may be written to. Of the host's folders, only one that is a cache already."""
    if any(volume.get("name") == CACHE_VOLUME for volume in template.spec.get("volumes", ())):
        return {"name": CACHE_VOLUME}
    for mount, volume in template.mounts:
        claim = volume.get("persistentVolumeClaim")
        is_a_cache = "hostPath" in volume and "cache" in str(mount.get("mountPath"))
        if not mount.get("readOnly") and (is_a_cache or (claim and not claim.get("readOnly"))):
            return mount
    return None


def _place_near(spec: Json, card: Device) -> None:
    if card.node_labels:
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | card.node_labels
    if card.plugin_resource:  # which clouds taint their nodes with, and tolerate for whoever asks for it
        taint = {"key": card.plugin_resource, "operator": "Exists", "effect": "NoSchedule"}
        spec["tolerations"] = [*spec.get("tolerations", ()), taint]


def _place_on(spec: Json, node: str) -> None:
    """Through the scheduler, which waits for the node's cards. `nodeName` would fail if they are taken."""
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).append(
            {"key": "metadata.name", "operator": "In", "values": [node]}
        )
