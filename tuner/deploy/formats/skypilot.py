"""A SkyPilot task."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.command import CommandEditor
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import DeploymentFormat, EditedFile
from tuner.deploy.formats.platforms import mapping, platform_deployments, set_text
from tuner.deploy.formats.yaml_text import items_of, keys_of, with_value, written_as_typed
from tuner.devices.device import DeviceKind


class SkyPilot(DeploymentFormat):
    name = "a SkyPilot task"
    keywords = "(?m:^run:)"
    can_edit = True

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        task = document.data
        if not isinstance(at(task, "run"), str) or not task.keys() & {"envs", "resources", "setup"}:
            return
        devices, nodes = _device_count(at(task, "resources", "accelerators")), task.get("num_nodes")
        given = f"SKYPILOT_NUM_NODES={nodes or 1}; SKYPILOT_NODE_RANK=0; "
        if devices:
            given = f"SKYPILOT_NUM_GPUS_PER_NODE={devices}; {given}"
        variables = mapping(task.get("envs"), "envs") | dict.fromkeys(mapping(task.get("secrets"), "secrets"))
        container = {
            "image": str(at(task, "resources", "image_id") or "").partition("docker:")[2],
            "command": ["bash", "-c", given + task["run"]],
            "env": [{"name": name, "value": value} for name, value in variables.items()],
        }
        notes = []
        if "setup" in task:
            notes.append("Its `setup` is not run. Name the vLLM that it installs in engine.install.")
        name = str(task.get("name") or "the task")
        yield from platform_deployments(
            document, (), container, name=name, devices=devices, nodes=nodes, notes=notes
        )

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        for name, value in flags.items():
            _script(file).set_flag(name, value)

    def set_variable(self, file: EditedFile, name: str, value: str | None) -> None:
        text = None if value is None else written_as_typed(value, file.node("envs", name))
        file.set_or_remove(("envs", name), text)

    def set_model(self, file: EditedFile, model: str) -> None:
        _script(file).set_model(model)

    def set_image(self, file: EditedFile, image: str) -> None:
        set_text(file, ("resources", "image_id"), f"docker:{image}")

    def set_replicas(self, file: EditedFile, replicas: int) -> None:
        if not file.node("service") or file.node("service", "replica_policy"):
            self._refuse(file, "the replicas of a task with no service, or with a replica_policy,")
        file.set_value(("service", "replicas"), str(replicas))

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        """Of each kind that it would take, whether written as L4:2 or as {L4: 2}."""
        place = ("resources", "accelerators")
        accelerators = file.node(*place)
        if accelerators and isinstance(accelerators.value, str):
            set_text(file, place, _with_count(accelerators.value, count))
        for index in range(len(items_of(accelerators))):
            item = items_of(file.node(*place))[index]
            file.edit(with_value(file.text, item, _with_count(str(item.value), count)))
        for key in keys_of(accelerators):
            if ":" in key:  # a set, as in {L4:2, A10G:2}
                file.edit(file.text.replace(key, _with_count(key, count), 1))
            else:
                file.set_value((*place, key), str(count))

    def has_shared_memory(self, file: EditedFile) -> bool:
        return True  # it has a machine to itself


def _script(file: EditedFile) -> CommandEditor:
    return CommandEditor(file, [("run",)], ("run",), str, is_script=True)


def _with_count(accelerator: str, count: int) -> str:
    return f"{accelerator.partition(':')[0]}:{count}"


def _device_count(accelerators: Any) -> str | None:
    """None unless it is the same for each kind that the task would take."""
    if isinstance(accelerators, dict):
        accelerators = [f"{kind}:{count}" if count else kind for kind, count in accelerators.items()]
    counts = {str(each).partition(":")[2] or "1" for each in listed(accelerators)}
    return counts.pop() if len(counts) == 1 else None
