"""KServe: an InferenceService with its ServingRuntime, and an LLMInferenceService with its configs."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.formats.platforms import (
    WIDTHS,
    Mounts,
    Platform,
    mapping,
    model_at,
    parallel_flags,
    platform_deployments,
    served_as,
    serving,
    set_text,
    unread_keys,
    without_note,
)
from tuner.deploy.formats.yaml_text import child, items_of
from tuner.engines.command import argument_groups
from tuner.spec.pod import CONTAINER_KEYS, POD_KEYS, Json

_MOUNTED = "/mnt/models"  # where KServe puts what it downloads
_RENAMED = {
    "model_id": "model",
    "model_dir": "model",
    "model_name": "served-model-name",
    "model_revision": "revision",
    "max_length": "max-model-len",
    "http_port": "port",
}
_OWN_FLAGS = (
    r"--(backend|grpc.port|workers|enable.(grpc|docs.url|latency.logging)|predictor.\w+|return.\w+)\b"
)
_MORE_ARGUMENTS = "VLLM_ADDITIONAL_ARGS"
_KNOWN_OF_A_MODEL = (
    *CONTAINER_KEYS,
    "modelFormat",
    "runtime",
    "storageUri",
    "image",
    "args",
    "name",
    "ports",
)
_OF_SCALING = ("replicas", "minReplicas", "maxReplicas", "scaleTarget", "scaleMetric", "scaling")
_KNOWN_OF_A_PREDICTOR = (*POD_KEYS, *_OF_SCALING, "model", "timeout")
_KNOWN_OF_A_SERVER = (*_OF_SCALING, "model", "template", "parallelism", "prefill", "baseRefs", "router")


class _KServe(Platform):
    uri_place: Place

    def set_flag(self, file: EditedFile, flag: str, value: Any) -> None:
        """KServe downloads the model itself, so only its address can pin a revision."""
        if flag == "revision" and (model := self._hub_id(file)):
            self._set_uri(file, f"hf://{model}:{value}" if value else f"hf://{model}")
        else:
            super().set_flag(file, flag, value)

    def set_model(self, file: EditedFile, model: str) -> None:
        if not self._hub_id(file) or model.startswith("/"):
            self._refuse(file, "a model that is not fetched from the hub")
        self._set_uri(file, f"hf://{model}")

    def set_image(self, file: EditedFile, image: str) -> None:
        set_text(file, file.in_container("image"), image)

    def _hub_id(self, file: EditedFile) -> str | None:
        uri = child(file.root(), *self.uri_place)
        found = re.fullmatch(r"hf://([^:]+)(:.*)?", str(uri.value)) if uri else None
        return found[1] if found else None

    def _set_uri(self, file: EditedFile, uri: str) -> None:
        node = child(file.root(), *self.uri_place)
        assert node is not None
        file.edit(yaml_text.with_value(file.text, node, uri))


class InferenceService(_KServe):
    name = "KServe's InferenceService"
    keywords = "model|ServingRuntime"
    replicas_place = ("minReplicas",)
    uri_place = ("spec", "predictor", "model", "storageUri")

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        predictor = at(document.data, "spec", "predictor")
        own = at(predictor, "model")
        if at(document.data, "kind") != "InferenceService" or not isinstance(own, dict):
            return
        name = str(at(document.data, "metadata", "name"))
        unread = [
            *unread_keys(predictor, _KNOWN_OF_A_PREDICTOR),
            *unread_keys(own, _KNOWN_OF_A_MODEL, "model."),
        ]
        notes = without_note(unread)
        runtime = mapping(_spec_named(document, "ServingRuntime", own.get("runtime")), "a ServingRuntime")
        usual = mapping(_first(runtime.get("containers")), "a container")
        if not usual:
            missing = "Its ServingRuntime is not in the text, so its image and any flags are missing."
            notes.append(missing if own.get("image") else f"{missing} Add it, or trials run on this machine.")
        arguments = _engine_arguments([*listed(usual.get("args")), *listed(own.get("args"))], name, notes)
        image = str(own.get("image") or usual.get("image") or "")
        if "huggingfaceserver" in image:  # KServe's own server, which has no `vllm serve`
            image = ""
        container = _merged(_only(usual, CONTAINER_KEYS), _only(own, CONTAINER_KEYS))
        container |= serving(arguments, container.get("env"), image)
        pod = _merged(_only(runtime, POD_KEYS), _only(predictor, POD_KEYS)) | {"containers": []}
        model = _with_its_model(own.get("storageUri"), pod, container, notes)
        yield from platform_deployments(
            document,
            ("spec", "predictor"),
            container,
            pod=pod,
            container_place=("model",),
            name=name,
            model=model,
            notes=notes,
        )

    def set_flag(self, file: EditedFile, flag: str, value: Any) -> None:
        """KServe's own server has other names for some, which outrank the engine's."""
        arguments = self.arguments(file)
        own = next((name for name, meant in _RENAMED.items() if meant == flag), "")
        has_it = arguments.has_flag(own.replace("_", "-"))
        if has_it or (flag == "revision" and arguments.has_flag("model-id")):
            arguments.set_flag(own.replace("_", "-"), None)
            arguments.set_flag(own, value)
        else:
            super().set_flag(file, flag, value)

    def set_model(self, file: EditedFile, model: str) -> None:
        if self.arguments(file).has_flag("model-id"):
            self.arguments(file).set_flag("model-id", model)
        else:
            super().set_model(file, model)


class LlmInferenceService(_KServe):
    name = "KServe's LLMInferenceService"
    keywords = "LLMInferenceService"
    replicas_place = ("replicas",)
    uri_place = ("spec", "model", "uri")

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if at(document.data, "kind") != "LLMInferenceService":
            return
        own = mapping(at(document.data, "spec"), "spec")
        spec: Json = {}
        missing = []
        for name in (at(each, "name") for each in listed(own.get("baseRefs"))):
            base = _spec_named(document, "LLMInferenceServiceConfig", name)
            spec = _merged(spec, mapping(base, str(name)))
            missing += [] if base else [str(name)]
        spec = _merged(spec, own)
        notes = (
            [f"Its baseRefs {', '.join(missing)} are not in the text, so what they set is missing."]
            if missing
            else []
        )
        has_prefill = spec.get("prefill") is not None
        yield from _servers(document, ("spec",), spec, spec, "decode" if has_prefill else "", notes)
        if has_prefill:
            prefill = mapping(spec["prefill"], "prefill")
            yield from _servers(document, ("spec", "prefill"), spec, prefill, "prefill", notes)

    def own_keys(self, file: EditedFile) -> Mapping[str, Place]:
        """Only those that it has: not every preset passes them on."""
        return {flag: ("parallelism", key) for key, flag in WIDTHS.items() if file.node("parallelism", key)}

    def arguments(self, file: EditedFile) -> CommandEditor:
        if file.node(*file.in_container("command")):
            return super().arguments(file)
        places = [file.in_container("args"), *self._more_arguments(file)]
        return CommandEditor(file, places, file.in_container("args"), self.escaped)

    def set_flag(self, file: EditedFile, flag: str, value: Any) -> None:
        """A preset passes `args` through a shell, which would eat a JSON value's quotes."""
        is_pinned = flag == "revision" and self._hub_id(file)
        has_a_place = is_pinned or flag in self.own_keys(file) or self.arguments(file).has_flag(flag)
        if (
            value is None
            or has_a_place
            or self._more_arguments(file)
            or file.node(*file.in_container("command"))
        ):
            super().set_flag(file, flag, value)
            return
        plain = json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else value
        words = [word for group in argument_groups(file.engine.name, {flag: plain}) for word in group]
        self.set_variable(file, _MORE_ARGUMENTS, shlex.join(words))

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        self._make_its_container(file)
        super().set_variable(file, name, value)

    def set_image(self, file: EditedFile, image: str) -> None:
        self._make_its_container(file)
        super().set_image(file, image)

    def _make_its_container(self, file: EditedFile) -> None:
        if not items_of(file.node("template", "containers")):
            file.add_block(("template", "containers"), "- name: main")

    def _more_arguments(self, file: EditedFile) -> list[Place]:
        entries = enumerate(items_of(file.node(*file.in_container("env"))))
        named = (
            index for index, each in entries if getattr(child(each, "name"), "value", "") == _MORE_ARGUMENTS
        )
        places = (file.in_container("env", index, "value") for index in named)
        return [place for place in places if getattr(file.node(*place), "value", "")]


def _servers(
    document: YamlDocument, place: Place, spec: Json, server: Json, role: str, notes: list[str]
) -> list[Deployment]:
    """`server` is the service's whole `spec`, or its `prefill`."""
    pod = mapping(server.get("template"), "template")
    container = mapping(_first(pod.get("containers")), "a container")
    if not container.get("command"):
        env = listed(container.get("env"))
        added = [at(each, "value") for each in env if at(each, "name") == _MORE_ARGUMENTS]
        arguments = [*filter(None, added), *listed(container.get("args"))]
        others = [each for each in env if at(each, "name") != _MORE_ARGUMENTS]
        container |= serving(arguments, others, str(container.get("image") or ""))
    unread = unread_keys(server, _KNOWN_OF_A_SERVER) + unread_keys(
        spec.get("model"), ("uri", "name"), "model."
    )
    notes = [*notes, *without_note(unread)]
    model = _with_its_model(at(spec, "model", "uri"), pod, container, notes)
    found = platform_deployments(
        document,
        place,
        container,
        pod=pod,
        container_place=("template", "containers", 0),
        name=role or str(at(document.data, "metadata", "name") or ""),
        role=role,
        model=model,
        flags=parallel_flags(server.get("parallelism")) | served_as(at(spec, "model", "name"), model),
        notes=notes,
    )
    for each in found:
        if model and (each.model or "").rstrip("/") == _MOUNTED:  # as its own command names it
            each.model = model.partition(":")[0]
    return found


def _with_its_model(uri: Any, pod: Json, container: Json, notes: list[str]) -> str | None:
    """Adds the claim that holds it, if one does."""
    if not str(uri).startswith("pvc://"):
        return model_at(uri, notes)
    claim, _, folder = uri.removeprefix("pvc://").partition("/")
    mounts = Mounts(pod.get("volumes"), container.get("volumeMounts"))
    mounts.add_claim("model", _MOUNTED, claim, readOnly=True, subPath=folder or None)
    pod["volumes"], container["volumeMounts"] = mounts.volumes, mounts.mounts
    return _MOUNTED


def _first(value: Any) -> Any:
    return at(listed(value), 0)


def _only(settings: Any, keys: tuple[str, ...]) -> Json:
    return {key: settings[key] for key in keys if at(settings, key)}


def _merged(base: Any, own: Any) -> Any:
    """As Kubernetes merges: mappings by key, and lists of named things by name."""
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    if isinstance(base, list) and isinstance(own, list) and all(at(each, "name") for each in (*base, *own)):
        by_name = [{str(each["name"]): each for each in side} for side in (base, own)]
        return list(_merged(*by_name).values())
    return own


def _spec_named(document: YamlDocument, kind: str, name: Any) -> Any:
    for each in document.everything:
        if str(at(each, "kind")).endswith(kind) and at(each, "metadata", "name") == name:
            return at(each, "spec")
    return None


def _engine_arguments(words: list[Any], service: str, notes: list[str]) -> list[str]:
    """Under the engine's names, and without KServe's own. Adds to `notes`."""
    line = shlex.join(map(str, words)).replace("{{.Name}}", service)
    line = re.sub(r"(?<![\w-])--(\w+)(?=[= ])", lambda found: f"--{_RENAMED.get(found[1], found[1])}", line)
    if dropped := [found[0] for found in re.finditer(_OWN_FLAGS, line)]:
        notes.append(f"Left out, since they are KServe's own: {', '.join(dropped)}.")
    return shlex.split(re.sub(rf"{_OWN_FLAGS}([= ][^-\s]\S*)?|--model[= ]{_MOUNTED}/?(?!\S)", "", line))
