"""Ray Serve's LLM configs: alone, in an application, or in a RayService."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.errors import BadInput
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats.document import YamlDocument, at, children_of, listed
from tuner.deploy.formats.format import DeploymentFormat, EditedFile
from tuner.deploy.formats.platforms import (
    flag_of,
    flags_from,
    mapping,
    model_at,
    platform_deployments,
    served_as,
    serving,
    set_text,
)
from tuner.deploy.formats.yaml_text import keys_of, written_as_typed
from tuner.devices.device import DeviceKind
from tuner.spec.document import parse_document


class RayServe(DeploymentFormat):
    name = "a Ray Serve config"
    keywords = "model"
    can_edit = True

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        if isinstance(document.data, dict):
            yield from _search(document, document.data, (), {})

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        for name, value in flags.items():
            head, *inner = name.split(".")
            own = (key for key in keys_of(file.node("engine_kwargs")) if flag_of(key) == head)
            place = ("engine_kwargs", next(own, head.replace("-", "_")), *inner)
            file.set_or_remove(place, None if value is None else written_as_typed(value, file.node(*place)))

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        place = ("runtime_env", "env_vars", name)
        file.set_or_remove(place, None if value is None else written_as_typed(value, file.node(*place)))

    def set_model(self, file: EditedFile, model: str) -> None:
        set_text(file, ("model_loading_config", "model_source"), model)

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        """Ray reserves as many as the flags need, unless the config lists its own bundles."""
        if file.node("placement_group_config"):
            self._refuse(file, "the bundles of a placement_group_config")

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        scales = file.node("deployment_config", "autoscaling_config")
        most = file.node("deployment_config", "autoscaling_config", "max_replicas")
        if most and str(most.value).isdigit() and int(most.value) < replicas:
            file.set_value(("deployment_config", "autoscaling_config", "max_replicas"), str(replicas))
        place = ("autoscaling_config", "min_replicas") if scales else ("num_replicas",)
        file.set_value(("deployment_config", *place), str(replicas))

    def has_shared_memory(self, file: EditedFile) -> bool:
        return True  # which Ray itself needs


def llm_config_deployments(
    document: YamlDocument, config: Any, place: Place, inherited: Mapping[str, Any]
) -> list[Deployment]:
    """From an LLMConfig. `inherited` are the variables of its application."""
    notes: list[str] = []
    source = at(config, "model_loading_config", "model_source")
    name = at(config, "model_loading_config", "model_id")
    model = model_at(at(source, "bucket_uri") or source or name, notes)
    flags = flags_from(at(config, "engine_kwargs")) | served_as(name, model)
    env = [f"{variable}={value}" for variable, value in {**inherited, **_variables(config)}.items()]
    if at(config, "lora_config"):
        notes.append("Its lora_config is left out. Name the adapters in lora-modules.")
    return platform_deployments(
        document, place, serving([], env), name=str(name), model=model, flags=flags, notes=notes
    )


def _search(
    document: YamlDocument, data: Any, place: Place, inherited: Mapping[str, Any]
) -> Iterator[Deployment]:
    if at(data, "model_loading_config"):
        yield from llm_config_deployments(document, data, place, inherited)
        return
    if files := [each for each in listed(at(data, "llm_configs")) if isinstance(each, str)]:
        raise BadInput(f"its llm_configs are in other files. Import one of them: {', '.join(files)}.")
    for key, inner in children_of(data):
        if key == "serveConfigV2" and isinstance(inner, str):  # a RayService holds it as text
            inner = parse_document(inner, key).data
        yield from _search(document, inner, (*place, key), {**inherited, **_variables(data)})


def _variables(holder: Any) -> dict[str, Any]:
    return mapping(at(holder, "runtime_env", "env_vars"), "env_vars")
