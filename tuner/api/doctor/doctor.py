"""Reports the devices, engines and cluster that a run would find, and what is wrong with them."""

import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from tuner.api.doctor.checkup import Checkup, check_cluster, check_node
from tuner.api.references import referenced_values
from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.version import __version__
from tuner.devices.device import Device
from tuner.devices.vendors import capabilities_of, vendor_of
from tuner.engines.build_fit import fit_to_build
from tuner.engines.registry import ENGINES
from tuner.engines.specs import as_loaded, engine_section
from tuner.execution.device_pools import pools_on, undeclared
from tuner.execution.executors import open_executor
from tuner.execution.nodes import Node
from tuner.models.wanted import is_path
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.storage.definition import devices_needed
from tuner.study.preparation.capacity import checked_room
from tuner.study.preparation.definition import users_config
from tuner.study.preparation.devices import device_variables, select_kinds
from tuner.study.preparation.each_node import EachNode
from tuner.study.progress import Clock, Progress


class _Problems(Progress):
    def __init__(self) -> None:
        self.found: list[str] = []

    def warning(self, text: str) -> None:
        self.found.append(text)


def doctor(spec: Spec | SpecSource | None = None, *, ray_address: str | None = None) -> dict[str, Any]:
    """The devices, engines and cluster that a run would find, and what is wrong with them or with `spec`."""
    spec = None if spec is None else as_loaded(spec)
    referenced = referenced_values(spec) if spec else {}
    problems = _Problems()
    checkups = _check_nodes(spec, referenced, ray_address, problems)
    changes: list[str] = []
    if spec:
        if not ray_address:
            _check_models_exist(spec, problems)
        try:
            for change in _changes_to(spec, checkups, referenced):
                changes.append(change)  # those before a refusal are shown too
        except BadInput as error:
            problems.warning(str(error))
    return {
        "tuner": __version__,
        "cluster": ray_address,
        "nodes": [_node(node, checkup, spec) for node, checkup in checkups.items()],
        "changes": list(dict.fromkeys(changes)),
        "problems": problems.found,
    }


def _check_nodes(
    spec: Spec | None, referenced: dict[str, str], ray_address: str | None, problems: _Problems
) -> dict[Node, Checkup]:
    engines = [spec.engine] if spec else [engine_section({"kind": kind}) for kind in ENGINES]
    variables = device_variables([spec] if spec else [])
    if spec and spec.engine.container.is_pod:
        checkups = {Node("", "", None): check_cluster(Channel(dict(os.environ)), spec, referenced)}
    elif ray_address:
        with open_executor(ray_address) as executor:
            each_node = EachNode(executor, problems, Clock(time.monotonic(), None, threading.Event()))
            checkups = each_node.run(executor.nodes(), check_node, engines, referenced, variables)
    else:
        checkups = {Node("", "", None): check_node(Channel(dict(os.environ)), engines, referenced, variables)}
    for node, checkup in checkups.items():
        node.survey = checkup.survey
    return checkups


def _check_models_exist(spec: Spec, problems: _Problems) -> None:
    for model in spec.model:
        path = spec.engine.path_on_host(model)
        may_be_inside = spec.engine.image and path == model
        if is_path(model) and not (may_be_inside or os.path.exists(path)):
            problems.warning(f"the model {model} does not exist.")


def _changes_to(spec: Spec, checkups: dict[Node, Checkup], referenced: dict[str, str]) -> Iterator[str]:
    """What a run would translate. Raises what a run would refuse."""
    pools = [(node, pool) for node in checkups for pool in pools_on(node, spec)]
    for kind in select_kinds(spec, [pool.kind for _, pool in pools]):
        alike = {node: pool for node, pool in pools if pool.kind.identity == kind.identity}
        idle = sorted((pool.without_busy().capacity for pool in alike.values()), reverse=True)
        for node in alike:
            for build in checkups[node].builds:
                fitted = fit_to_build(spec, users_config(spec, node.survey.tuning_env, referenced), build)
                room = checked_room(spec, fitted.config, kind, [pool.widest for pool in alike.values()])
                yield from (*fitted.notes, *room.notes)
                left = room.nodes * idle[room.nodes - 1]
                needed = devices_needed(build.kind, kind, room.baseline, 1)
                if needed > left:
                    problem = f"the baseline needs {needed} x {kind}, and other processes leave {left} idle."
                    raise BadInput(problem)


def _node(node: Node, checkup: Checkup, spec: Spec | None) -> dict[str, Any]:
    survey = checkup.survey
    pools = pools_on(node, spec) if spec else []
    described = [device for pool in pools for device in pool.devices if device not in survey.devices]
    devices = [*survey.devices, *described]
    problems = [*checkup.problems, *undeclared(node)]
    if survey.tuner_version != __version__:
        problems.append(f"it has tuner {survey.tuner_version}, and a run needs the same on every node")
    declared = node.resources or {}
    counted = {name: amount for name, amount in declared.items() if ":" not in name and "memory" not in name}
    return {
        "hostname": survey.hostname,
        "address": node.address or None,
        "resources": None if node.resources is None else counted,
        "devices": [_device(device, is_busy=device in survey.busy) for device in devices],
        "engines": [b.model_dump(exclude={"tools"}) | {"flags": len(b.flags)} for b in checkup.builds],
        "problems": problems,
    }


def _device(device: Device, *, is_busy: bool) -> dict[str, Any]:
    vendor = vendor_of(device.kind)
    return {
        **device.kind.model_dump(),
        **device.model_dump(include={"index", "driver", "host_cores"}),
        "used_gib": None if device.kind.variable or device.plugin_resource else round(device.used_gib, 2),
        "busy": is_busy,
        "variable": None if device.plugin_resource else next(iter(vendor.variables), None),
        "resource": device.plugin_resource or vendor.resource,
        "notes": list(capabilities_of(device.kind).notes),
    }
