"""What serving platforms share: each keeps settings under keys of its own, and makes a pod of them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.units import describe
from tuner.deploy.deployment import Deployment, Place
from tuner.deploy.formats.document import YamlDocument, at, listed
from tuner.deploy.formats.kubernetes import config_maps, pod_container
from tuner.engines.registry import DEFAULT_ENGINE

SERVE = list(DEFAULT_ENGINE.command_line.program)
_WIDTHS = {
    "tensor": "tensor-parallel-size",
    "pipeline": "pipeline-parallel-size",
    "data": "data-parallel-size",
    "dataLocal": "data-parallel-size-local",
    "expert": "enable-expert-parallel",
}


def platform_deployments(
    document: YamlDocument,
    place: Place,
    container: Mapping[str, Any],
    *,
    name: str = "",
    model: Any = None,
    flags: Mapping[str, Any] = {},
    devices: Any = None,
    nodes: Any = None,
    shm_size: Any = None,
    notes: Sequence[str] = (),
) -> list[Deployment]:
    """`container` is as in a pod, and its arguments outrank `model` and `flags`. `devices` is per node."""
    if not isinstance(model, str | None):
        raise BadInput(f"expected the model's id or folder, but found {describe(model)}.")
    if pinned := re.fullmatch(r"([\w.-]+/[\w.-]+):([\w.-]+)", model or ""):
        model = pinned[1]
        flags = {"revision": pinned[2], **flags}
    run = pod_container(container, config_maps(document.everything))
    if shm_size:
        run.add([("--shm-size", str(shm_size))])
    if str(devices).isdigit():
        run.device_count = int(devices) or None
    if run.arguments == SERVE:  # which alone would be taken for a mention of the command
        run.arguments += ["--model", ""]
    deployments = document.deployments_of(run, place, name)
    for each in deployments:
        given = {flag.removeprefix("no-") for flag in each.flags}
        each.flags = {flag: value for flag, value in flags.items() if flag not in given} | each.flags
        each.model = each.model or model
        each.max_nodes = int(nodes) if str(nodes).isdigit() else None
        each.notes = [*notes, *each.notes]
    return deployments


def serving(arguments: Any, env: Any, image: str = "") -> dict[str, Any]:
    """A pod's container that runs the engine."""
    return {"image": image, "command": SERVE, "args": listed(arguments), "env": listed(env)}


def mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise BadInput(f"{what}: expected 'name: value' pairs, but found {describe(value)}.")
    return dict(value or {})


def flags_from(settings: Any, leaving: Sequence[str] = ()) -> dict[str, Any]:
    entries = settings.items() if isinstance(settings, dict) else ()
    return {flag_of(key): value for key, value in entries if key not in leaving and value not in (None, "")}


def flag_of(key: str) -> str:
    """From camelCase or snake_case."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", "-", key).lower()


def model_at(uri: Any, notes: list[str]) -> str | None:
    """With `:REVISION` behind it, if it names one. Adds to `notes`."""
    scheme, _, path = str(uri or "").partition("?")[0].rpartition("://")  # a query may hold a signature
    if scheme in ("", "hf"):
        return path or None
    notes.append(
        f"The platform fetches the model from {scheme}://{path}. Give its id, or a folder that holds it."
    )
    return None


def served_as(name: Any, model: str | None) -> dict[str, Any]:
    """The flag that gives the model another name, if it has one."""
    return {"served-model-name": name} if name and name != model else {}


def parallel_flags(parallelism: Any) -> dict[str, Any]:
    """From the `parallelism` of llm-d and KServe."""
    sizes = {flag: at(parallelism, key) for key, flag in _WIDTHS.items()}
    return {flag: size for flag, size in sizes.items() if size not in (None, "1", "false")}
