"""vLLM's production stack: the values of its Helm chart, and its operator's VLLMRuntime."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.containers import set_count
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import DeploymentFormat, EditedFile
from tuner.deploy.formats.kubernetes import Kubernetes, mount_paths
from tuner.deploy.formats.platforms import (
    flag_of,
    flags_from,
    mapping,
    platform_deployments,
    serving,
)
from tuner.deploy.formats.yaml_text import keys_of, written
from tuner.devices.device import DeviceKind

_MODELS = ("servingEngineSpec", "modelSpec")
_EXTRA_ARGS = ("vllmConfig", "extraArgs")
_CACHING = "enable-prefix-caching"
# Keys whose flags have other names.
_RENAMED = {"enable-lo-ra": "enable-lora", "enable-tool": "enable-auto-tool-choice"}
_NO_FLAGS = ("extraArgs", "env", "v0", "v1", "prometheusMultiprocDir")
_FLAGS_OF_THE_MODEL = ("enableLoRA", "enableTool", "toolCallParser", "chatTemplate")
# The keys of vllmConfig that the chart passes on. It ignores any other.
_PASSED_ON = (
    "enableChunkedPrefill",
    "enablePrefixCaching",
    "maxModelLen",
    "dtype",
    "tensorParallelSize",
    "maxNumSeqs",
    "gpuMemoryUtilization",
    "maxLoras",
)
# Older charts lack some of those, so a new flag goes into extraArgs. These two can't: the chart always
# passes the first, and mounts /dev/shm only for the second.
_ALWAYS_KEYS = {_CACHING: "enablePrefixCaching", "tensor-parallel-size": "tensorParallelSize"}
_OF_THE_POD = (
    "requestCPU",
    "requestMemory",
    "initContainer",
    "extraVolumes",
    "raySpec",
    "chatTemplateConfigMap",
)
_LIMITS = {"cpu": "limitCPU", "memory": "limitMemory"}
_NO_CONFIG = (
    "It has no vllmConfig, so prefix caching is left to the engine. `tuner export --into` can't add flags "
    "and keep it so. To use it, first set vllmConfig.enablePrefixCaching and import the file again."
)


class ProductionStack(Kubernetes):
    """A model's `env` and `resources` are as in a pod."""

    name = "production-stack's Helm values"
    keywords = "modelSpec"
    is_fallback = False

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        for index, entry in enumerate(listed(at(document.data, *_MODELS))):
            image = ":".join(str(at(entry, key)) for key in ("repository", "tag") if at(entry, key))
            env = _variables(entry, at(document.data, "servingEngineSpec"))
            yield from platform_deployments(
                document,
                (*_MODELS, index),
                serving(at(entry, *_EXTRA_ARGS), env, image) | _resources(entry),
                name=str(at(entry, "name") or index),
                model=at(entry, "modelURL"),
                flags=_flags_of_model(entry),
                devices=at(entry, "requestGPU"),
                shm_size=at(entry, "shmSize"),
                notes=_unused(entry) + ([] if at(entry, "vllmConfig") else [_NO_CONFIG]),
            )

    def containers(self, document: YamlDocument) -> Iterator[tuple[str, Place]]:
        for each in self.find(document):
            yield each.name, each.place
        for key in ("routerSpec", "cacheserverSpec"):
            if at(document.data, key):
                yield key, (key,)

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        name = file.deployment.name
        if file.node("raySpec"):  # which another of the chart's templates reads
            self._refuse(file, "the flags of a model with a raySpec")
        caching = flags.get(_CACHING, file.deployment.canonical_flags.get(_CACHING))
        if caching is None:
            problem = (
                f"{file.origin}: flags go into the vllmConfig of '{name}', with which the chart turns prefix "
                "caching on or off. This config was measured with the engine's own choice."
            )
            raise BadInput(
                problem, "Set vllmConfig.enablePrefixCaching, import the file again and tune that."
            )
        for flag, value in flags.items():
            self._set_flag(file, flag, value)
        if _CACHING not in file.deployment.canonical_flags:  # its vllmConfig has lost its last key
            self._set_flag(file, _CACHING, caching)

    def set_model(self, file: EditedFile, model: str) -> None:
        file.set_value(("modelURL",), written(model, file.node("modelURL"), in_flow=True))

    def set_image(self, file: EditedFile, image: str) -> None:
        repository, _, tag = image.rpartition(":")
        if not repository or "/" in tag:
            raise BadInput(f"--image {image}: the chart needs a tag. Write it as NAME:TAG.")
        for key, value in (("repository", repository), ("tag", tag)):
            file.set_value((key,), written(value, file.node(key), in_flow=True))

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        set_count(file, ("requestGPU",), count)
        super().set_device_count(file, kind, count)

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        file.set_value(("replicaCount",), str(replicas))

    def mounted_folders(self, file: EditedFile) -> list[str]:
        folders = mount_paths(file.node("extraVolumeMounts"))
        if file.node("pvcStorage"):
            folders.append("/data")
        return folders

    def has_shared_memory(self, file: EditedFile) -> bool:
        is_mounted = "/dev/shm" in self.mounted_folders(file)
        return is_mounted or file.node("vllmConfig", "tensorParallelSize") is not None

    def _set_flag(self, file: EditedFile, flag: str, value: Any) -> None:
        """Wherever it stands, so that no stale value is left beside the new one."""
        extra_args = CommandEditor(file, [_EXTRA_ARGS], _EXTRA_ARGS, self.escaped)
        own_keys = [key for key in keys_of(file.node("vllmConfig")) if _flag_of(key) == flag]
        passed_on = [key for key in _PASSED_ON if _flag_of(key) == flag and file.node("vllmConfig", key)]
        key = passed_on[0] if passed_on else _ALWAYS_KEYS.get(flag)
        if extra_args.has_flag(flag) or key is None:
            extra_args.set_flag(flag, value)
        if key and value is not None:
            _set_key(file, key, value)
        for each in own_keys:
            if value is None or each != key:
                file.remove_key(("vllmConfig",), each)


class VllmRuntime(DeploymentFormat):
    name = "a VLLMRuntime"
    keywords = "model"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if at(document.data, "kind") != "VLLMRuntime":
            return
        spec = at(document.data, "spec")
        model, config = at(spec, "model"), at(spec, "vllmConfig")
        flags = flags_from(model, ("modelURL", "hfTokenSecret", "hfTokenName")) | flags_from(
            config, _NO_FLAGS
        )
        env = list(listed(at(config, "env")))
        if at(model, "hfTokenSecret", "name"):
            env.append("HF_TOKEN")
        image = at(spec, "deploymentConfig", "image")
        image_name = "/".join(str(at(image, key)) for key in ("registry", "name") if at(image, key))
        resources = at(spec, "deploymentConfig", "resources")
        limits = {name: at(resources, name) for name in _LIMITS if at(resources, name)}
        yield from platform_deployments(
            document,
            ("spec",),
            serving(at(config, "extraArgs"), env, image_name) | {"resources": {"limits": limits}},
            model=at(model, "modelURL"),
            flags=_as_passed(flags),
            devices=at(resources, "gpu"),
            notes=_unused(spec),
        )


def _flag_of(key: str) -> str:
    return _RENAMED.get(flag_of(key), flag_of(key))


def _as_passed(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Most switches are passed only if they are on, so off leaves the engine's default."""
    return {
        _RENAMED.get(name, name): value
        for name, value in flags.items()
        if value != "false" or name in (_CACHING, "enable-chunked-prefill")
    }


def _flags_of_model(entry: Any) -> dict[str, Any]:
    config = mapping(at(entry, "vllmConfig"), "vllmConfig")
    flags = {_CACHING: "false"} if config else {}  # the chart turns it off unless it is asked for
    flags |= flags_from({key: at(entry, key) for key in _FLAGS_OF_THE_MODEL})
    flags |= flags_from(config, _NO_FLAGS)
    if template := at(entry, "chatTemplate"):
        flags["chat-template"] = f"/templates/{template}"
    return _as_passed(flags)


def _resources(entry: Any) -> dict[str, Any]:
    """As a pod's container has them. A model's `resources` outrank its single keys."""
    if resources := at(entry, "resources"):
        return {"resources": resources}
    limits = {name: at(entry, key) for name, key in _LIMITS.items() if at(entry, key)}
    return {"resources": {"limits": limits}} if limits else {}


def _variables(entry: Any, shared: Any) -> list[Any]:
    env = [f"{name}={value}" for name, value in mapping(at(shared, "configs"), "configs").items()]
    env += listed(at(entry, "env"))
    if at(entry, "vllmConfig", "v0") in ("1", "true"):
        env.append("VLLM_USE_V1=0")
    if at(entry, "hf_token"):
        env.append("HF_TOKEN")
    if at(shared, "vllmApiKey"):
        env.append("VLLM_API_KEY")
    return env


def _unused(settings: Any) -> list[str]:
    unused = [key for key in _OF_THE_POD if at(settings, key)]
    if any(at(settings, key, "enabled") == "true" for key in ("lmcacheConfig", "lmCacheConfig")):
        unused.append("LMCache")
    return [f"Trials run without: {', '.join(unused)}."] if unused else []


def _set_key(file: EditedFile, key: str, value: Any) -> None:
    node = file.node("vllmConfig", key)
    if isinstance(value, bool):  # in quotes, the chart would take "false" for true
        text = "true" if value else "false"
    elif yaml_text.is_bare_number(str(value)) and not getattr(node, "style", None):
        text = str(value)
    else:
        text = written(str(value), node, in_flow=True)
    file.set_value(("vllmConfig", key), text)
