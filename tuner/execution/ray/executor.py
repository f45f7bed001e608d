"""The driver's side of Ray: starts tasks on nodes, and follows them."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.engines.registry import modelscope_switches
from tuner.execution.executor import Part, Resident, Task, Update, Work, WorkerLost, WorkerOutOfMemory
from tuner.execution.nodes import Node
from tuner.execution.ray.resident import RayResident
from tuner.execution.ray.worker import HEARTBEAT_S, Driver, stream_task

# These say where models come from, so a shared cluster's workers get the driver's.
_HUB_VARIABLES = ("HF_ENDPOINT", "HF_TOKEN", "MODELSCOPE_ENDPOINT", "MODELSCOPE_API_TOKEN")
_SILENCE_S = 24 * HEARTBEAT_S
_CANCEL_S = 10.0
_NODE_ID = "ray.io/node-id"


class RayExecutor:
    def __init__(self, environ: Mapping[str, str], *, is_shared: bool) -> None:
        """`environ` is the user's, as it was before Ray changed it."""
        import ray

        self._ray: Any = ray
        self.is_shared = is_shared
        forwarded = (*_HUB_VARIABLES, *modelscope_switches()) if is_shared else environ
        given = {name: value for name, value in environ.items() if name in forwarded}
        self._driver = Driver(os.getcwd(), given, is_shared)
        # Ray would otherwise launch the engine again behind the search's back.
        self._remote = ray.remote(max_retries=0)(stream_task)
        self._groups: dict[Task, Any] = {}
        self._residents: list[RayResident] = []

    def nodes(self) -> list[Node]:
        here = self._ray.get_runtime_context().get_node_id()
        found = []
        for node in (each for each in self._ray.nodes() if each["Alive"]):
            resources = node["Resources"] if self.is_shared else None
            found.append(Node(node["NodeID"], node["NodeManagerAddress"], resources))
        return sorted(found, key=lambda node: (node.id != here, node.id))

    def start(self, node: Node, work: Work, *arguments: Any, reserved: Mapping[str, float] = {}) -> Task:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return self._submit(
            node, work, arguments, reserved, NodeAffinitySchedulingStrategy(node.id, soft=False)
        )

    def start_together(self, work: Work, parts: Sequence[Part]) -> list[Task]:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        bundles = [dict(part.reserved) for part in parts]
        nodes = [{_NODE_ID: part.node.id} for part in parts]
        group = self._ray.util.placement_group(bundles, "STRICT_SPREAD", bundle_label_selector=nodes)
        tasks = [
            self._submit(node, work, (argument,), reserved, PlacementGroupSchedulingStrategy(group, number))
            for number, (node, argument, reserved) in enumerate(parts)
        ]
        self._groups |= dict.fromkeys(tasks, group)
        return tasks

    def _submit(
        self, node: Node, work: Work, arguments: tuple[Any, ...], reserved: Mapping[str, float], pin: object
    ) -> Task:
        others = dict(reserved)
        cpus, gpus = others.pop("CPU", 0), others.pop("GPU", 0)
        placed = self._remote.options(num_cpus=cpus, num_gpus=gpus, resources=others, scheduling_strategy=pin)
        return Task(node, placed.remote(work, arguments, self._driver))

    def poll(self, tasks: Sequence[Task], timeout_s: float) -> list[tuple[Task, Update]]:
        asked_at = time.monotonic()
        self._ray.wait([task.handle for task in tasks], timeout=timeout_s)
        if time.monotonic() - asked_at > HEARTBEAT_S:
            return []  # this process was suspended, so the silence is not the workers'
        updates = []
        for task in tasks:
            if self._ray.wait([task.handle], timeout=0)[0]:
                task.heard_at = time.monotonic()
                updates.append((task, self._read(task)))
            elif task.heard_at is not None and time.monotonic() - task.heard_at > _SILENCE_S:
                self._ray.cancel(task.handle, force=True)
                lost = WorkerLost("the Ray worker stopped answering")
                updates.append((task, Update(done=True, error=lost)))
        return updates

    def _read(self, task: Task) -> Update:
        errors = self._ray.exceptions
        try:
            update: Update = self._ray.get(next(task.handle))
        except errors.OutOfMemoryError:
            cause = "Ray killed the worker because its node ran low on memory"
            return Update(done=True, error=WorkerOutOfMemory(cause))
        except (errors.RayError, StopIteration) as error:
            lines = str(error).strip().splitlines() or [type(error).__name__]
            said = lines[-1] if isinstance(error, errors.RaySystemError | errors.RayTaskError) else lines[0]
            return Update(done=True, error=WorkerLost(f"the Ray worker was lost: {said[:300]}"))
        return update

    def cancel(self, tasks: Sequence[Task]) -> None:
        """A watchdog ends the engine of a task that does not stop in time."""
        if not tasks:
            return
        for task in tasks:
            self._ray.cancel(task.handle)
        ends = [task.handle.completed() for task in tasks]
        _, unfinished = self._ray.wait(ends, num_returns=len(ends), timeout=_CANCEL_S)
        for task, end in zip(tasks, ends, strict=True):
            if end in unfinished:
                self._ray.cancel(task.handle, force=True)
        for group in {self._groups.pop(task) for task in tasks if task in self._groups}:
            self._ray.util.remove_placement_group(group)

    def settle(self, node: Node, resident: Resident) -> RayResident:
        self._residents.append(RayResident(node, resident, self._driver))
        return self._residents[-1]

    def close(self) -> None:
        for resident in self._residents:
            resident.close()
