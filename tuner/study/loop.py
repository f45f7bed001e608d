"""The loop: propose, launch, follow and record, for all of a run's studies on one cluster."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.commands.exported_study import ActiveStudy
from tuner.core.records import Launch, Outcome, fault
from tuner.execution.executor import Executor, Task, Update
from tuner.execution.launch import run_launch
from tuner.execution.placement import Placement, Slot
from tuner.study.progress import Progress
from tuner.study.requests import append_to_log, outcome_of

_POLL_S = 0.2
_NODES_EVERY_S = 1.0
# Of a time budget. With no search, there would be nothing to confirm.
_MOST_RESERVED = 0.6


@dataclass
class _Running:
    active: ActiveStudy
    launch: Launch
    slot: Slot
    log: Path


class Scheduler:
    def __init__(self, executor: Executor, studies: Sequence[ActiveStudy], progress: Progress) -> None:
        self._executor, self._studies, self._progress = executor, studies, progress
        self._placement = Placement()
        self._running: dict[Task, _Running] = {}
        self._nodes_seen_at = time.monotonic()

    def run(self) -> None:
        try:
            while self._running or any(active.study.stop is None for active in self._studies):
                self._stop_those_out_of_time()
                if self._executor.is_shared and time.monotonic() - self._nodes_seen_at > _NODES_EVERY_S:
                    self._drop_lost_nodes()
                self._fill_free_devices()
                if self._running:
                    for task, update in list(self._executor.poll(list(self._running), _POLL_S)):
                        self._follow(task, update)
        finally:
            self._executor.cancel(list(self._running))

    def _stop_those_out_of_time(self) -> None:
        for active in self._studies:
            tasks = [task for task, running in self._running.items() if running.active is active]
            if (tasks or active.study.stop is None) and (stop := active.clock.stop()):
                active.study.end(stop)
                self._executor.cancel(tasks)
                for task in tasks:
                    self._finish(task, fault("unknown", f"cut short ({stop.reason})"))
                self._publish(active)

    def _fill_free_devices(self) -> None:
        """The study that has had the least device time goes first, so that all get their share of a night."""
        reserved = set()
        for active in sorted(self._studies, key=lambda a: (a.waiting is None, a.device_seconds)):
            kind = active.definition.device
            while active.study.stop is None and kind.identity not in reserved and self._has_room(active):
                active.waiting = active.waiting or self._propose(active)
                if active.study.stop:
                    self._publish(active)
                if active.waiting is None or not self._start(active, active.waiting):
                    break
            # Narrow trials must not keep taking the devices that a wide one is waiting for.
            if active.waiting:
                reserved.add(kind.identity)

    def _propose(self, active: ActiveStudy) -> Launch | None:
        clock, kind = active.clock, active.definition.device
        if clock.budget_s is None or clock.seconds_left is None:
            return active.study.propose()
        sharing = (other for other in self._studies if other.definition.device.identity == kind.identity)
        reserved_s = min(sum(other.study.reserve_s for other in sharing), _MOST_RESERVED * clock.budget_s)
        return active.study.propose(clock.seconds_left, reserved_s)

    def _has_room(self, active: ActiveStudy) -> bool:
        kind = active.definition.device
        return any(self._placement.free(node, kind, size) for node, size in active.capacities.items())

    def _start(self, active: ActiveStudy, launch: Launch) -> bool:
        definition = active.definition
        slot = self._placement.take(
            active.nodes_for(launch), definition.device, definition.devices_for(launch.config)
        )
        if slot is None:
            return False
        log = active.workspace.new_log(definition.log_folder, launch.number)
        log.touch()
        where = {"node": slot.node.survey.hostname, "log": str(log.relative_to(active.workspace.out))}
        launch = active.study.note(launch, phase="waiting for a worker", started_at=time.time(), **where)
        reserved = active.plan.sites[slot.node].pool.reservation(slot.devices, choose=not launch.is_trial)
        task = self._executor.start(
            slot.node, run_launch, active.request(launch, slot.node), reserved=reserved
        )
        self._running[task], active.waiting = _Running(active, launch, slot, log), None
        self._progress.trial_changed(active.result, launch)
        return True

    def _follow(self, task: Task, update: Update) -> None:
        running = self._running[task]
        if update.log:
            append_to_log(running.log, update.log)
        for phase in update.phases:
            self._progress.trial_changed(
                running.active.result, running.launch.model_copy(update={"phase": phase})
            )
        if update.done:
            if update.error:  # first, so that a lost node is not held against the config
                self._drop_lost_nodes()
            self._finish(task, outcome_of(update))
        elif update.phases:
            running.active.study.note(running.launch, phase=update.phases[-1])

    def _finish(self, task: Task, outcome: Outcome) -> None:
        running = self._running.pop(task)
        active = running.active
        self._placement.release(running.slot)
        launch = active.study.finish(running.launch, outcome)
        active.device_seconds += (time.time() - launch.started_at) * running.slot.devices
        self._progress.trial_changed(active.result, launch)
        self._publish(active)

    def _drop_lost_nodes(self) -> None:
        alive, self._nodes_seen_at = {node.id for node in self._executor.nodes()}, time.monotonic()
        for active in self._studies:
            lost = [node for node in active.plan.sites if node.id not in alive]
            for node in lost:
                del active.plan.sites[node]
                self._progress.warning(f"{node.survey.hostname} has left the cluster.")
            if lost:
                widest = max(active.capacities.values(), default=0)
                active.study.on_node_lost(widest)
                if active.waiting and active.definition.devices_for(active.waiting.config) > widest:
                    active.study.finish(active.waiting, fault("unknown", "no node that is left can hold it"))
                    active.waiting = None
                self._publish(active)

    def _publish(self, active: ActiveStudy) -> None:
        if active.study.stop and active.waiting:
            active.study.finish(
                active.waiting, fault("unknown", "the study stopped before its devices were free")
            )
            active.waiting = None
        self._progress.study_changed(active.export(), active.clock.seconds_left)
