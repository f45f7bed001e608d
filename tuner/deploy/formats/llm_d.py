"""The values of llm-d's modelservice chart."""

from collections.abc import Iterator
from typing import Any

from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.formats.platforms import (
    SERVE,
    mapping,
    model_at,
    parallel_flags,
    platform_deployments,
    served_as,
)

# The chart gives a container these variables, from the keys of its role's `parallelism`.
_SIZES = {"TP_SIZE": "tensor", "DP_SIZE": "data", "DP_SIZE_LOCAL": "dataLocal"}


class LlmD(DeploymentFormat):
    name = "llm-d's Helm values"
    keywords = "modelArtifacts"

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        data = document.data
        if not at(data, "modelArtifacts"):
            return
        roles = [
            role
            for role in ("decode", "prefill")
            if at(data, role, "containers") and at(data, role, "create") != "false"
        ]
        for role in roles:
            for index, entry in enumerate(listed(at(data, role, "containers"))):
                notes = [f"This is its {role} server, which trials run alone."] if len(roles) > 1 else []
                yield from _deployments(document, (role, "containers", index), entry, notes)


def _deployments(document: YamlDocument, place: Place, entry: Any, notes: list[str]) -> list[Deployment]:
    artifacts, parallelism = at(document.data, "modelArtifacts"), at(document.data, place[0], "parallelism")
    model = model_at(at(artifacts, "uri"), notes)
    container = mapping(entry, "a container")
    container.pop("mountModelVolume", None)
    sizes = [f"{name}={at(parallelism, key) or 1}" for name, key in _SIZES.items() if name in str(entry)]
    container["env"] = [*sizes, *listed(container.get("env"))]
    flags = {}
    if container.pop("modelCommand", None) != "custom":
        container["command"] = SERVE
        flags = parallel_flags(parallelism) | served_as(at(artifacts, "name"), model)
    return platform_deployments(document, place, container, model=model, flags=flags, notes=notes)
