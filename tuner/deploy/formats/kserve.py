"""KServe: an InferenceService with its ServingRuntime, and an LLMInferenceService."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.formats.platforms import (
    mapping,
    model_at,
    parallel_flags,
    platform_deployments,
    served_as,
    serving,
)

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


class InferenceService(DeploymentFormat):
    name = "KServe's InferenceService"
    keywords = "model"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        own = at(document.data, "spec", "predictor", "model")
        if at(document.data, "kind") != "InferenceService" or not isinstance(own, dict):
            return
        notes = []
        runtime = _runtime_container(document, own.get("runtime"))
        if not runtime:
            notes.append("Its ServingRuntime is not in the text, so its image and any flags are missing.")
        typed = [*listed(at(runtime, "args")), *listed(own.get("args"))]
        arguments = _engine_arguments(typed, str(at(document.data, "metadata", "name")), notes)
        image = str(own.get("image") or at(runtime, "image") or "")
        if "huggingfaceserver" in image:  # KServe's own server, which has no `vllm serve`
            image = ""
        container = serving(arguments, [*listed(at(runtime, "env")), *listed(own.get("env"))], image)
        container["resources"] = own.get("resources") or {}
        model = model_at(own.get("storageUri"), notes)
        yield from platform_deployments(document, ("spec", "predictor"), container, model=model, notes=notes)


class LlmInferenceService(DeploymentFormat):
    name = "KServe's LLMInferenceService"
    keywords = "model"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if at(document.data, "kind") != "LLMInferenceService":
            return
        spec = at(document.data, "spec")
        container = mapping(_first(at(spec, "template", "containers")), "a container")
        if not container.get("command"):
            env = listed(container.get("env"))
            added = [at(each, "value") for each in env if at(each, "name") == _MORE_ARGUMENTS]
            arguments = [*filter(None, added), *listed(container.get("args"))]
            others = [each for each in env if at(each, "name") != _MORE_ARGUMENTS]
            container |= serving(arguments, others, container.get("image") or "")
        notes: list[str] = []
        model = model_at(at(spec, "model", "uri"), notes)
        flags = parallel_flags(at(spec, "parallelism")) | served_as(at(spec, "model", "name"), model)
        yield from platform_deployments(document, ("spec",), container, model=model, flags=flags, notes=notes)


def _first(value: Any) -> Any:
    return at(listed(value), 0)


def _runtime_container(document: YamlDocument, name: Any) -> Any:
    for each in document.everything:
        if str(at(each, "kind")).endswith("ServingRuntime") and at(each, "metadata", "name") == name:
            return _first(at(each, "spec", "containers"))
    return None


def _engine_arguments(words: list[Any], service: str, notes: list[str]) -> list[str]:
    """Under the engine's names, and without KServe's own. Adds to `notes`."""
    line = shlex.join(map(str, words)).replace("{{.Name}}", service)
    line = re.sub(r"(?<![\w-])--(\w+)(?=[= ])", lambda found: f"--{_RENAMED.get(found[1], found[1])}", line)
    if dropped := [found[0] for found in re.finditer(_OWN_FLAGS, line)]:
        notes.append(f"Left out, since they are KServe's own: {', '.join(dropped)}.")
    return shlex.split(re.sub(rf"{_OWN_FLAGS}([= ][^-\s]\S*)?|--model[= ]{_MOUNTED}/?(?!\S)", "", line))
