"""The VLLMRuntime of production-stack's operator."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.containers import set_count
from tuner.deploy.formats.document import YamlDocument, at, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.platforms import (
    NVIDIA_GPU,
    Mounts,
    Platform,
    from_a_secret,
    platform_deployments,
    serving,
    set_text,
    unread_keys,
    without_note,
)
from tuner.deploy.formats.production_stack import CACHING, CHUNKED_PREFILL, EXTRA_ARGS, passed_flags
from tuner.deploy.importing.in_pod import node_affinity
from tuner.devices.device import DeviceKind
from tuner.spec.pod import Json

_KEYS: dict[str, Place] = {
    "enable-lora": ("model", "enableLoRA"),
    "enable-auto-tool-choice": ("model", "enableTool"),
    "tool-call-parser": ("model", "toolCallParser"),
    CHUNKED_PREFILL: ("vllmConfig", "enableChunkedPrefill"),
    CACHING: ("vllmConfig", "enablePrefixCaching"),
    "max-model-len": ("model", "maxModelLen"),
    "dtype": ("model", "dtype"),
    "tensor-parallel-size": ("vllmConfig", "tensorParallelSize"),
    "max-num-seqs": ("model", "maxNumSeqs"),
    "gpu-memory-utilization": ("vllmConfig", "gpuMemoryUtilization"),
    "max-loras": ("vllmConfig", "maxLoras"),
    "port": ("vllmConfig", "port"),
}
_HOLD_TEXT = ("gpuMemoryUtilization", "dtype", "toolCallParser")
_KNOWN = {
    "model": ("modelURL", "hfTokenSecret", "hfTokenName", "chatTemplate"),
    "vllmConfig": ("extraArgs", "env", "v1"),
    "deploymentConfig": (
        *("image", "resources", "shmSize", "nodeSelectorTerms", "toleration", "runtimeClass"),
        *("replicas", "deploymentStrategy"),
    ),
}
_TEMPLATE = "/etc/chat-template.json"


class VllmRuntime(Platform):
    name = "a VLLMRuntime"
    keywords = "model"
    replicas_place = ("deploymentConfig", "replicas")
    needed_keys = (CACHING, CHUNKED_PREFILL)  # without its key, the operator turns each off

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if at(document.data, "kind") != "VLLMRuntime":
            return
        spec, name = at(document.data, "spec"), str(at(document.data, "metadata", "name") or "")
        settings, mounts = at(spec, "deploymentConfig"), _mounts(spec, name)
        image = "/".join(str(part) for key in ("registry", "name") if (part := at(settings, "image", key)))
        arguments = list(listed(at(spec, *EXTRA_ARGS)))
        if at(spec, "model", "chatTemplate"):
            arguments += ["--chat-template", _TEMPLATE]
        container = serving(arguments, _variables(spec), image)
        container |= {"resources": _resources(at(settings, "resources")), "volumeMounts": mounts.mounts}
        pull_secret = at(settings, "image", "pullSecretName")
        pod = {
            "affinity": node_affinity(at(settings, "nodeSelectorTerms")),
            "tolerations": at(settings, "toleration"),
            "runtimeClassName": at(settings, "runtimeClass") or "nvidia",
            "imagePullSecrets": [{"name": pull_secret}] if pull_secret else [],
            "volumes": mounts.volumes,
        }
        passed = {flag: value for flag, value in passed_flags(spec, _KEYS).items() if value != "0"}
        yield from platform_deployments(
            document,
            ("spec",),
            {key: value for key, value in container.items() if value},
            pod=pod,
            container_place=("vllmConfig",),
            name=name,
            model=at(spec, "model", "modelURL"),
            flags=dict.fromkeys(self.needed_keys, "false") | passed,
            notes=without_note(_unread(spec)),
        )

    def own_keys(self, file: EditedFile) -> Mapping[str, Place]:
        return _KEYS

    def key_text(self, file: EditedFile, key: Place, value: Any) -> str | None:
        """The cluster holds each key to its type."""
        if key[-1] in _HOLD_TEXT:
            return json.dumps(str(value))
        return json.dumps(value) if isinstance(value, int) and value >= 0 else None

    def arguments(self, file: EditedFile) -> CommandEditor:
        return CommandEditor(file, [EXTRA_ARGS], EXTRA_ARGS, self.escaped)

    def set_model(self, file: EditedFile, model: str) -> None:
        set_text(file, ("model", "modelURL"), model)

    def set_image(self, file: EditedFile, image: str) -> None:
        registry, slash, name = image.partition("/")
        if not slash:
            raise BadInput(f"--image {image}: the operator needs a registry. Write it as REGISTRY/NAME:TAG.")
        set_text(file, ("deploymentConfig", "image", "registry"), registry)
        set_text(file, ("deploymentConfig", "image", "name"), name)

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        set_count(file, ("deploymentConfig", "resources", "gpu"), count)
        self.shorten_card_variables(file, kind, count)


def _variables(spec: Any) -> list[Any]:
    env: list[Any] = [] if is_on(at(spec, "vllmConfig", "v1")) else ["VLLM_USE_V1=0"]
    env += listed(at(spec, "vllmConfig", "env"))
    token = at(spec, "model", "hfTokenSecret")  # older operators have the second of each
    if secret := at(token, "hfTokenSecretName") or at(token, "name"):
        key = at(token, "hfTokenKeyName") or at(spec, "model", "hfTokenName") or "token"
        env.append(from_a_secret("HF_TOKEN", secret, key))
    return env


def _resources(given: Any) -> Json:
    names = {"cpu": "cpu", "memory": "memory", "gpu": str(at(given, "gpuType") or NVIDIA_GPU)}
    limits = {name: at(given, key) for key, name in names.items() if at(given, key)}
    return {"limits": limits} if limits else {}


def _mounts(spec: Any, name: str) -> Mounts:
    mounts = Mounts()
    if is_on(at(spec, "storageConfig", "enabled")):
        mounts.add_claim("storage", at(spec, "storageConfig", "mountPath") or "/data", name)
    if at(spec, "model", "chatTemplate"):
        source = {"configMap": {"name": f"{name}-chat-template"}}
        mounts.add("chat-template", _TEMPLATE, source, subPath="chatTemplate")
    if size := at(spec, "deploymentConfig", "shmSize"):
        mounts.add_shared_memory(size)
    return mounts


def _unread(spec: Any) -> list[str]:
    found = unread_keys(spec, (*_KNOWN, "storageConfig", "autoscalingConfig"))
    for holder, known in _KNOWN.items():
        flags = [key for section, key in _KEYS.values() if section == holder]
        found += unread_keys(at(spec, holder), (*known, *map(str, flags)), f"{holder}.")
    known = ("hfTokenSecretName", "hfTokenKeyName", "name")
    return found + unread_keys(at(spec, "model", "hfTokenSecret"), known, "model.hfTokenSecret.")
