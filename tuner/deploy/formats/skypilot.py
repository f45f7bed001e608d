"""A SkyPilot task."""

from collections.abc import Iterator
from typing import Any

from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.formats.platforms import mapping, platform_deployments


class SkyPilot(DeploymentFormat):
    name = "a SkyPilot task"
    keywords = "(?m:^run:)"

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
        yield from platform_deployments(
            document, ("run",), container, devices=devices, nodes=nodes, notes=notes
        )


def _device_count(accelerators: Any) -> str | None:
    """None unless it is the same for each kind that the task would take."""
    if isinstance(accelerators, dict):
        accelerators = [f"{kind}:{count}" if count else kind for kind, count in accelerators.items()]
    counts = {str(each).partition(":")[2] or "1" for each in listed(accelerators)}
    return counts.pop() if len(counts) == 1 else None
