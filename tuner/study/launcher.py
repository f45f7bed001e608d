"""The launches that are running: their devices, their workers and their logs."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import MachineFault, TunerError
from tuner.core.failure import Failure
from tuner.core.launch import Launch, Outcome, fault
from tuner.devices.device import DeviceKind
from tuner.execution.executor import Executor, Part, Task, Update, WorkerLost, WorkerOutOfMemory
from tuner.execution.launch import run_launch
from tuner.execution.nodes import Node
from tuner.study.plan import Plan
from tuner.study.ranks import RankReports
from tuner.study.scheduled import ScheduledExperiment

_POLL_S = 0.2
_LONGEST_LOG = 64 * 2**20
_BETWEEN_HOSTS = ", "
_OUTCOMES = (WorkerOutOfMemory, MachineFault)


@dataclass(eq=False)
class _Running:
    owner: ScheduledExperiment
    launch: Launch
    kind: DeviceKind
    devices: int  # on each node
    tasks: list[Task]  # by rank, like the logs
    logs: list[Path]
    ranks: RankReports | None
    bound_to: set[int]  # the devices of the launches that it is compared with
    ended: dict[Task, Outcome] = field(default_factory=dict)
    error: TunerError | None = None  # which is neither its config's doing nor the machine's

    def take(self, task: Task, update: Update) -> None:
        rank = self.tasks.index(task)
        _append_to_log(self.logs[rank], update.log)
        if rank == 0 or not self.ended:  # once a rank has ended, the followers are only being stopped
            for phase in update.phases:
                said = f"rank {rank} is {phase}" if rank else phase
                self.owner.on_launch(self.owner.journal.note(self.launch, phase=said))
        if isinstance(update.error, TunerError) and not isinstance(update.error, _OUTCOMES):
            self.error = update.error
            return
        if update.done:
            self.ended[task] = _outcome_of(update)
        if self.ranks:
            self.ranks.take(rank, update, self.ended.get(task))

    def outcome(self) -> Outcome | None:
        return self.ranks.outcome() if self.ranks else self.ended.get(self.tasks[0])


class Launcher:
    def __init__(self, executor: Executor, scheduled: Sequence[ScheduledExperiment]) -> None:
        self._executor = executor
        self._scheduled = scheduled
        self._running: list[_Running] = []

    def free_devices(self, plan: Plan) -> dict[Node, int]:
        """On each of its nodes, those that no launch of this run holds."""
        kind = plan.definition.device
        free = plan.capacities
        for running in self._running:
            for node in (task.node for task in running.tasks if task.node in free):
                # A trial on the CPU is measured on all cores, so it shares its node with nothing.
                if kind.is_cpu or running.kind.is_cpu:
                    free[node] = 0
                elif running.kind.identity == kind.identity:
                    free[node] -= running.devices
        return free

    def has_room_for(self, plan: Plan) -> bool:
        return any(self.free_devices(plan).values())

    def start(self, owner: ScheduledExperiment, launch: Launch) -> bool:
        """False if too few devices are free. A comparison stays on the nodes and devices where it began."""
        plan = owner.plan_for(launch)
        compared = _compared_with(launch, owner.journal.launches)
        hosts = [host for each in compared for host in each.node.split(_BETWEEN_HOSTS)]
        nodes = self._free_nodes(plan, launch, hosts)
        if not nodes:
            return False
        launch, logs = _with_logs(owner, launch, nodes)
        used = {index for each in compared if each.outcome for index in each.outcome.devices}
        taken = {index for each in self._running if each.tasks[0].node in nodes for index in each.bound_to}
        requests = plan.requests(nodes, launch, owner.assignment(launch), used, taken)
        if hosts:
            requests = [replace(request, node=hosts[-1]) for request in requests]
        count = requests[0].device_count
        reserved = [plan.sites[node].pool.reservation(count, choose=not launch.is_trial) for node in nodes]
        if len(nodes) == 1:
            tasks = [self._executor.start(nodes[0], run_launch, requests[0], reserved=reserved[0])]
            ranks = None
        else:
            tasks = self._executor.start_together(run_launch, list(map(Part, nodes, requests, reserved)))
            ranks = RankReports(len(nodes), requests[0].without_text)
        self._running.append(_Running(owner, launch, plan.definition.device, count, tasks, logs, ranks, used))
        owner.waiting = None
        owner.on_launch(launch)
        return True

    def poll(self) -> Iterator[tuple[ScheduledExperiment, Launch, Outcome | TunerError]]:
        """Waits a moment, and gives the launches that have ended."""
        awaited = {task: each for each in self._running for task in each.tasks if task not in each.ended}
        updates = dict(self._executor.poll(list(awaited), _POLL_S)) if awaited else {}
        if self._executor.is_shared:  # first, so that a lost node is not held against a config
            updates |= self._drop_lost_nodes(awaited)
        for task, update in updates.items():
            awaited[task].take(task, update)
        for running in dict.fromkeys(awaited[task] for task in updates):
            if running not in self._running:  # an error of its experiment's has just cancelled it
                continue
            if running.error:
                self._executor.cancel(running.tasks)
                yield running.owner, self._release(running), running.error
                continue
            outcome = running.outcome()
            if outcome is None:
                continue
            if outcome.placed_on:
                running.owner.journal.place(running.launch, outcome.placed_on)
            if running.ranks:
                self._executor.cancel(running.tasks)
                log = _relative(running.logs[running.ranks.culprit], running.owner)
                running.owner.journal.note(running.launch, log=log)
            yield running.owner, self._release(running), outcome

    def _drop_lost_nodes(self, awaited: dict[Task, _Running]) -> dict[Task, Update]:
        """Gives the end of each rank on one, since Ray would wait for another node to take its place."""
        alive = {node.id for node in self._executor.nodes()}
        for each in self._scheduled:
            each.keep_nodes(alive)
        return {
            task: Update(done=True, error=WorkerLost("its node has left the cluster"))
            for task, running in awaited.items()
            if running.ranks and task.node.id not in alive
        }

    def cancel(self, owner: ScheduledExperiment | None = None) -> list[Launch]:
        cancelled = [running for running in self._running if owner in (None, running.owner)]
        self._executor.cancel([task for running in cancelled for task in running.tasks])
        return [self._release(running) for running in cancelled]

    def _free_nodes(self, plan: Plan, launch: Launch, hosts: list[str]) -> list[Node]:
        """All that it needs, or none. It waits for those of `hosts`, the earliest first."""
        needed = plan.definition.nodes_for(launch.config)
        count = plan.definition.devices_for(launch.config) // needed
        free = self.free_devices(plan)

        def preference(node: Node) -> tuple[int, bool, int]:
            """Then the fullest that has room, which keeps whole nodes free for wide trials."""
            host = node.survey.hostname
            place = hosts.index(host) if host in hosts else len(hosts)
            return place, free[node] < count, free[node]

        able = [node for node, capacity in plan.capacities.items() if capacity >= count]
        wanted = sorted(able, key=preference)[:needed]
        chosen = [node for node in free if node in wanted and free[node] >= count]
        return chosen if len(chosen) == needed else []

    def _release(self, running: _Running) -> Launch:
        self._running.remove(running)
        devices = running.devices * len(running.tasks)
        running.owner.device_seconds += (time.time() - running.launch.started_at) * devices
        return running.launch


def _compared_with(launch: Launch, earlier: Iterable[Launch]) -> list[Launch]:
    if not launch.comparison:
        return []
    return [each for each in earlier if each.comparison == launch.comparison and each.state == "complete"]


def _with_logs(
    owner: ScheduledExperiment, launch: Launch, nodes: Sequence[Node]
) -> tuple[Launch, list[Path]]:
    head = owner.new_log(launch)
    logs = [head, *(head.with_stem(f"{head.stem}-rank{rank}") for rank in range(1, len(nodes)))]
    for log in logs:
        log.touch()
    names = [_relative(log, owner) for log in logs]
    noted = owner.journal.note(
        launch,
        phase="waiting for a worker",
        started_at=time.time(),
        node=_BETWEEN_HOSTS.join(node.survey.hostname for node in nodes),
        log=names[0],
        rank_logs=names if len(names) > 1 else [],
    )
    return noted, logs


def _relative(log: Path, owner: ScheduledExperiment) -> str:
    return str(log.relative_to(owner.workspace.out))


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
