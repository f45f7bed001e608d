"""The values of the Helm chart of vLLM's production stack."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.containers import set_count
from tuner.deploy.formats.document import YamlDocument, at, is_off, is_on, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.platforms import (
    NVIDIA_GPU,
    Mounts,
    Platform,
    from_a_secret,
    mapping,
    one_role_note,
    platform_deployments,
    release_of,
    serving,
    set_repository_and_tag,
    set_text,
    unread_keys,
    without_note,
)
from tuner.deploy.importing.in_pod import node_affinity
from tuner.devices.device import DeviceKind
from tuner.spec.pod import Json

_MODELS = ("servingEngineSpec", "modelSpec")
EXTRA_ARGS = ("vllmConfig", "extraArgs")
CACHING, CHUNKED_PREFILL = "enable-prefix-caching", "enable-chunked-prefill"
# By flag, the keys of a model that the chart passes on.
_KEYS: dict[str, Place] = {
    "enable-lora": ("enableLoRA",),
    "enable-auto-tool-choice": ("enableTool",),
    "tool-call-parser": ("toolCallParser",),
    CHUNKED_PREFILL: ("vllmConfig", "enableChunkedPrefill"),
    CACHING: ("vllmConfig", "enablePrefixCaching"),
    "max-model-len": ("vllmConfig", "maxModelLen"),
    "dtype": ("vllmConfig", "dtype"),
    "tensor-parallel-size": ("vllmConfig", "tensorParallelSize"),
    "max-num-seqs": ("vllmConfig", "maxNumSeqs"),
    "gpu-memory-utilization": ("vllmConfig", "gpuMemoryUtilization"),
    "max-loras": ("vllmConfig", "maxLoras"),
    "runner": ("vllmConfig", "runner"),
    "convert": ("vllmConfig", "convert"),
    "revision": ("modelRevision",),
}
_AMOUNTS = {
    "CPU": "cpu",
    "Memory": "memory",
    "GPUMem": "nvidia.com/gpumem",
    "GPUMemPercentage": "nvidia.com/gpumem-percentage",
    "GPUCores": "nvidia.com/gpucores",
}
_KNOWN_OF_A_MODEL = (
    *(str(place[0]) for place in _KEYS.values()),
    *(f"{part}{name}" for part in ("request", "limit") for name in _AMOUNTS),
    *("name", "enabled", "repository", "tag", "modelURL", "chatTemplate", "chatTemplateConfigMap", "env"),
    *("envFromSecret", "hf_token", "resources", "requestGPU", "requestGPUType", "shmSize", "pvcStorage"),
    *("pvcExistingClaimName", "extraVolumes", "extraVolumeMounts"),
    *("affinity", "nodeSelectorTerms", "nodeName"),
    *("tolerations", "tolerationsPolicy", "runtimeClassName", "serviceAccountName", "imagePullSecret"),
    # These have no bearing on the engine.
    *("replicaCount", "annotations", "labels", "podLabels", "serviceAnnotations", "keda", "storageClass"),
    *("pvcAccessMode", "pvcMatchLabels", "pvcLabels", "pvcAnnotations"),
)
_KNOWN_OF_ALL_MODELS = (
    *("enableEngine", "modelSpec", "configs", "env", "vllmApiKey", "imagePullPolicy", "tolerations"),
    *("runtimeClassName", "schedulerName", "securityContext", "containerSecurityContext"),
    # These have no bearing on the engine.
    *("labels", "extraPorts", "containerPort", "servicePort", "strategy", "serviceMonitor", "pdb"),
    *("startupProbe", "livenessProbe", "readinessProbe", "maxUnavailablePodDisruptionBudget"),
)
_KNOWN_OF_ITS_CONFIG = (*(place[-1] for place in _KEYS.values() if place[1:]), "extraArgs", "v0")
_KNOWN_OF_LMCACHE = ("enabled", "kvRole", "cpuOffloadingBufferSize", "logLevel")
_NO_CONFIG = (
    "It has no vllmConfig, so prefix caching is left to the engine. `tuner export --into` can't add flags "
    "and keep it so. To use it, first set vllmConfig.enablePrefixCaching and import the file again."
)


class ProductionStack(Platform):
    name = "production-stack's Helm values"
    keywords = "modelSpec"
    replicas_place = ("replicaCount",)
    # The chart always passes the first, and mounts /dev/shm only for the second.
    needed_keys = (CACHING, "tensor-parallel-size")

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if is_off(at(document.data, "servingEngineSpec", "enableEngine")):
            return
        for index, entry in enumerate(listed(at(document.data, *_MODELS))):
            if not is_off(at(entry, "enabled")):
                yield from _Model(document, mapping(entry, "a model"), index).deployments()

    def containers(self, document: YamlDocument) -> Iterator[tuple[str, Place]]:
        yield from super().containers(document)
        for key in ("routerSpec", "cacheserverSpec"):
            if at(document.data, key):
                yield key, (key,)

    def own_keys(self, file: EditedFile) -> Mapping[str, Place]:
        """Older charts ignore `modelRevision`, so a first revision goes among the extra arguments."""
        needs_no_config = file.node("modelRevision") or not file.node("vllmConfig")
        return {flag: key for flag, key in _KEYS.items() if flag != "revision" or needs_no_config}

    def arguments(self, file: EditedFile) -> CommandEditor:
        return CommandEditor(file, [EXTRA_ARGS], EXTRA_ARGS, self.escaped)

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        ray = file.node("raySpec", "enabled")
        if file.node("raySpec") and not (ray and is_off(ray.value)):  # which another template reads
            self._refuse(file, "the flags of a model with a raySpec")
        caching = flags.get(CACHING, file.deployment.canonical_flags.get(CACHING))
        if caching is None and flags.keys() != {"revision"}:
            problem = (
                f"{file.origin}: flags go into the vllmConfig of '{file.deployment.name}', with which the "
                "chart turns prefix caching on or off. This config was measured with the engine's own choice."
            )
            raise BadInput(
                problem, "Set vllmConfig.enablePrefixCaching, import the file again and tune that."
            )
        super().set_flags(file, flags)
        if caching is not None and CACHING not in file.deployment.canonical_flags:  # it has lost its last key
            self.set_flag(file, CACHING, caching)

    def set_model(self, file: EditedFile, model: str) -> None:
        set_text(file, ("modelURL",), model)

    def set_image(self, file: EditedFile, image: str) -> None:
        set_repository_and_tag(file, (), image)

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        set_count(file, ("requestGPU",), count)
        super().set_device_count(file, kind, count)


def passed_flags(settings: Any, keys: Mapping[str, Place]) -> dict[str, Any]:
    """Most switches are passed only if they are on, so off leaves the engine's default."""
    flags = {flag: at(settings, *place) for flag, place in keys.items()}
    given = {flag: value for flag, value in flags.items() if value not in (None, "")}
    return {flag: v for flag, v in given.items() if not is_off(v) or flag in (CACHING, CHUNKED_PREFILL)}


def _is_positive(value: Any) -> bool:
    """As the chart tests it, which takes a fraction for 0."""
    return bool(re.match(r"[1-9]", str(value)))


class _Model:
    """An entry of `modelSpec`, as the Pod that the chart makes of it."""

    def __init__(self, document: YamlDocument, entry: Json, index: int) -> None:
        self._document, self._entry, self._index = document, entry, index
        self._shared = mapping(at(document.data, "servingEngineSpec"), "servingEngineSpec")
        self._config = mapping(entry.get("vllmConfig"), "vllmConfig")
        self._lmcache = mapping(entry.get("lmcacheConfig"), "lmcacheConfig")
        self._name, self._release = str(entry.get("name") or index), release_of(document)
        self._shares_storage = is_on(at(document.data, "sharedPvcStorage", "enabled"))

    def deployments(self) -> list[Deployment]:
        entry, mounts = self._entry, self._mounts()
        image = ":".join(str(entry[key]) for key in ("repository", "tag") if entry.get(key))
        secret = at(entry, "envFromSecret", "name")
        container = serving(self._arguments(), self._variables(), image) | {
            "resources": entry.get("resources") or self._resources(),
            "volumeMounts": mounts.mounts,
            "envFrom": [{"secretRef": {"name": secret}}] if secret else [],
            "securityContext": self._shared.get("containerSecurityContext"),
            "imagePullPolicy": self._shared.get("imagePullPolicy"),
        }
        return platform_deployments(
            self._document,
            (*_MODELS, self._index),
            {key: value for key, value in container.items() if value},
            pod=self._placement() | {"volumes": mounts.volumes},
            name=self._name,
            model=entry.get("modelURL"),
            flags=({CACHING: "false"} if self._config else {}) | passed_flags(entry, _KEYS),
            notes=list(self._notes()),
        )

    @property
    def _offloads(self) -> bool:
        """Only to its own host. A trial must not fill production's cache server, or join its prefill."""
        return is_on(self._lmcache.get("enabled")) and "enablePD" not in self._lmcache

    def _arguments(self) -> list[Any]:
        """The chart passes its own last, so they outrank the extra ones."""
        words = list(listed(self._config.get("extraArgs")))
        if self._offloads:
            connector = "LMCacheConnector" if self._config.get("v0") == "1" else "LMCacheConnectorV1"
            transfer = {"kv_connector": connector, "kv_role": self._lmcache.get("kvRole") or "kv_both"}
            words += ["--kv-transfer-config", json.dumps(transfer)]
        if revision := self._entry.get("modelRevision"):
            words += ["--revision", revision]
        if template := self._entry.get("chatTemplate"):
            words += ["--chat-template", f"/templates/{template}"]
        return words

    def _variables(self) -> list[Any]:
        env: list[Any] = [
            f"{name}={value}" for name, value in mapping(self._shared.get("configs"), "configs").items()
        ]
        if self._shares_storage or self._entry.get("pvcStorage"):
            env.append(
                {"name": "HF_HOME", "value": "/data/shared-pvc-storage" if self._shares_storage else "/data"}
            )
        elif self._shared.get("securityContext") or self._shared.get("containerSecurityContext"):
            env.append({"name": "HF_HOME", "value": "/tmp"})  # its user may have no home
        if self._config.get("v0") == "1":
            env.append("VLLM_USE_V1=0")
        if self._offloads:
            env += ["LMCACHE_USE_EXPERIMENTAL=True", "VLLM_RPC_TIMEOUT=1000000"]
            if _is_positive(size := self._lmcache.get("cpuOffloadingBufferSize")):
                env += ["LMCACHE_LOCAL_CPU=True", f"LMCACHE_MAX_LOCAL_CPU_SIZE={size}"]
        env += self._secret("HF_TOKEN", self._entry.get("hf_token"), f"hf_token_{self._name}")
        env += self._secret("VLLM_API_KEY", self._shared.get("vllmApiKey"), "vllmApiKey")
        return [*env, *listed(self._shared.get("env")), *listed(self._entry.get("env"))]

    def _secret(self, variable: str, given: Any, own_key: str) -> list[Json]:
        """One that is written in the values goes into the chart's own Secret."""
        if given and isinstance(given, str):
            return [from_a_secret(variable, f"{self._release}-secrets", own_key)]
        name = at(given, "secretName")
        return [from_a_secret(variable, name, at(given, "secretKey"))] if name else []

    def _resources(self) -> Json:
        entry, resources = self._entry, {}
        count = entry.get("requestGPU")
        cards = {str(entry.get("requestGPUType") or NVIDIA_GPU): count} if _is_positive(count) else {}
        for part in ("request", "limit"):
            amounts = {name: entry[part + key] for key, name in _AMOUNTS.items() if entry.get(part + key)}
            if amounts or cards:
                resources[f"{part}s"] = amounts | cards
        return resources

    def _mounts(self) -> Mounts:
        entry, own = self._entry, f"{self._release}-{self._name}"
        mounts = Mounts(entry.get("extraVolumes"), entry.get("extraVolumeMounts"))
        if isinstance(storage := entry.get("pvcStorage"), dict):
            mounts.add("storage", "/data", {"emptyDir": storage.get("emptyDir") or {}})
        elif storage:
            mounts.add_claim("storage", "/data", entry.get("pvcExistingClaimName") or f"{own}-storage-claim")
        if self._shares_storage:
            mounts.add_claim(
                "shared-storage", "/data/shared-pvc-storage", f"{self._release}-shared-pvc-storage-claim"
            )
        if self._config.get("tensorParallelSize"):
            mounts.add_shared_memory(entry.get("shmSize") or "20Gi")
        if entry.get("chatTemplate") and entry.get("chatTemplateConfigMap"):
            mounts.add("templates", "/templates", {"configMap": {"name": f"{own}-chat-templates"}})
        elif entry.get("chatTemplate"):
            mounts.add_claim("templates", "/templates", "vllm-templates-pvc", readOnly=True)
        return mounts

    def _placement(self) -> Json:
        entry, shared = self._entry, self._shared
        replaces = entry.get("tolerations") and entry.get("tolerationsPolicy") == "override"
        pull_secret = entry.get("imagePullSecret")
        return {
            "nodeName": entry.get("nodeName"),
            "affinity": entry.get("affinity") or node_affinity(entry.get("nodeSelectorTerms")),
            "tolerations": [
                *listed(None if replaces else shared.get("tolerations")),
                *listed(entry.get("tolerations")),
            ],
            "runtimeClassName": entry.get("runtimeClassName", shared.get("runtimeClassName", "nvidia")),
            "schedulerName": shared.get("schedulerName"),
            "securityContext": shared.get("securityContext"),
            "serviceAccountName": entry.get("serviceAccountName"),
            "imagePullSecrets": [{"name": pull_secret}] if pull_secret else [],
        }

    def _notes(self) -> Iterator[str]:
        unread = unread_keys(
            self._entry, (*_KNOWN_OF_A_MODEL, *(["lmcacheConfig"] if self._offloads else []))
        )
        unread += unread_keys(self._shared, _KNOWN_OF_ALL_MODELS, "servingEngineSpec.")
        if self._offloads:
            unread += unread_keys(self._lmcache, _KNOWN_OF_LMCACHE, "lmcacheConfig.")
            unread += unread_keys({"cacheserverSpec": at(self._document.data, "cacheserverSpec")}, ())
        yield from without_note(unread)
        if is_on(self._lmcache.get("enablePD")):
            yield one_role_note("prefill" if self._lmcache.get("nixlRole") == "sender" else "decode")
        known = (*_KNOWN_OF_ITS_CONFIG, "prometheusMultiprocDir")
        if ignored := [key for key in self._config if key not in known]:
            yield f"The chart ignores these keys of vllmConfig, and so do trials: {', '.join(ignored)}."
        if not self._config:
            yield _NO_CONFIG
