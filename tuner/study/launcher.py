"""The launches that are running: their devices, their workers and their logs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import MachineFault
from tuner.core.records import Failure, Launch, Outcome, fault
from tuner.devices.device import DeviceKind
from tuner.execution.executor import Executor, Task, Update, WorkerOutOfMemory
from tuner.execution.launch import run_launch
from tuner.execution.nodes import Node
from tuner.study.plan import Plan
from tuner.study.scheduled import Scheduled

_POLL_S = 0.2
_LONGEST_LOG = 64 * 2**20


@dataclass
class _Running:
    owner: Scheduled
    launch: Launch
    node: Node
    kind: DeviceKind
    devices: int
    log: Path


class Launcher:
    def __init__(self, executor: Executor, scheduled: Sequence[Scheduled]) -> None:
        self._executor, self._scheduled = executor, scheduled
        self.running: dict[Task, _Running] = {}

    def free_devices(self, plan: Plan) -> dict[Node, int]:
        """On each of its nodes, those that no launch of this run holds."""
        kind, free = plan.definition.device, plan.capacities
        for running in (each for each in self.running.values() if each.node in free):
            # A trial on the CPU is measured on all cores, so it shares its node with nothing.
            if kind.is_cpu or running.kind.is_cpu:
                free[running.node] = 0
            elif running.kind.identity == kind.identity:
                free[running.node] -= running.devices
        return free

    def has_room_for(self, plan: Plan) -> bool:
        return any(self.free_devices(plan).values())

    def start(self, owner: Scheduled, launch: Launch) -> bool:
        """False if too few devices are free. A comparison stays on the node and devices where it began."""
        plan, earlier = owner.plan_for(launch), owner.journal.launches if launch.contest else []
        compared = [each for each in earlier if each.contest == launch.contest and each.state == "complete"]
        count, hosts = plan.definition.devices_for(launch.config), {each.node for each in compared}
        same = [node for node, n in plan.capacities.items() if node.survey.hostname in hosts and n >= count]
        free = self.free_devices(plan)
        if not (fitting := [node for node in same or free if free[node] >= count]):
            return False
        node = min(fitting, key=free.__getitem__)  # the fullest, which keeps whole nodes free for wide trials
        (log := owner.new_log(launch)).touch()
        where = {"node": node.survey.hostname, "log": str(log.relative_to(owner.workspace.out))}
        launch = owner.journal.note(launch, phase="waiting for a worker", started_at=time.time(), **where)
        used = {index for each in compared if each.outcome for index in each.outcome.devices}
        request = plan.request(node, launch, owner.experiment.assignment(launch), used)
        reserved = plan.sites[node].pool.reservation(count, choose=not launch.is_trial)
        task = self._executor.start(node, run_launch, request, reserved=reserved)
        self.running[task] = _Running(owner, launch, node, plan.definition.device, count, log)
        owner.waiting = None
        owner.on_launch(launch)
        return True

    def poll(self) -> Iterator[tuple[Scheduled, Launch, Outcome]]:
        """Waits a moment, and gives the launches that have ended."""
        updates = self._executor.poll(list(self.running), _POLL_S) if self.running else []
        if self._executor.is_shared:  # first, so that a lost node is not held against a config
            alive = {node.id for node in self._executor.nodes()}
            for each in self._scheduled:
                each.keep_nodes(alive)
        for task, update in updates:
            running = self.running[task]
            _append_to_log(running.log, update.log)
            for phase in update.phases:
                running.owner.on_launch(running.owner.journal.note(running.launch, phase=phase))
            if update.done:
                yield running.owner, self._release(task), _outcome_of(update)

    def cancel(self, owner: Scheduled | None = None) -> list[Launch]:
        tasks = [task for task, running in self.running.items() if owner in (None, running.owner)]
        self._executor.cancel(tasks)
        return [self._release(task) for task in tasks]

    def _release(self, task: Task) -> Launch:
        running = self.running.pop(task)
        running.owner.device_seconds += (time.time() - running.launch.started_at) * running.devices
        return running.launch


def _outcome_of(update: Update) -> Outcome:
    if isinstance(update.error, WorkerOutOfMemory):
        return Outcome(failure=Failure(kind="host_out_of_memory", cause=str(update.error)))
    if isinstance(update.error, MachineFault):
        return fault("unknown", str(update.error))
    if update.error:
        raise update.error
    outcome: Outcome = update.value
    return outcome


def _append_to_log(log: Path, lines: list[str]) -> None:
    with log.open("a", encoding="utf-8") as file:
        if lines and file.tell() < _LONGEST_LOG:
            file.write("\n".join(lines) + "\n")
            if file.tell() >= _LONGEST_LOG:
                file.write("[The rest of this log is left out. It was still read for a failure's cause.]\n")
