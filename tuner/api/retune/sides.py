"""What a check launches: the committed config on each engine, under the workload of its result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuner.api.relaunch import check_room
from tuner.api.retune.changes import has_same_weights
from tuner.api.retune.successor import Carried, answers_for
from tuner.api.stored_spec import old_engines, old_spec, stored_spec
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.errors import BadInput, TunerError
from tuner.core.launch import Launch
from tuner.core.point import Load
from tuner.core.quality_sample import QualitySample
from tuner.execution.assignment import Assignment
from tuner.execution.nodes import Node
from tuner.quality.reference import probe_tokens
from tuner.quality.task import QualityTask
from tuner.report import phrases
from tuner.report.retune import SIDES
from tuner.results.result import OperatingPoint, Result
from tuner.results.retuning import SideName
from tuner.spec.schema import Spec
from tuner.spec.workload import Workload
from tuner.storage.workspace import Workspace
from tuner.study.plan import Plan
from tuner.study.preparation.requests import requests_for
from tuner.study.progress import Clock, Progress
from tuner.study.retune.capacity import CapacityScorer
from tuner.study.retune.check import Check, Setup
from tuner.study.scheduled import ScheduledExperiment
from tuner.workload.files.own_traffic import OwnTraffic


@dataclass
class Sides:
    """`plan` is today's."""

    result: Result
    best: OperatingPoint
    plan: Plan
    notes: list[str] = field(default_factory=list)
    setups: dict[SideName, Setup] = field(default_factory=dict)
    plans: dict[SideName, Plan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.committed, now = self.best.config, self.plan.definition
        check_room(self.committed, now)
        self._workload = Workload.model_validate(self.result.workload.model_dump())
        self._sample = self._old_prompts()
        is_comparable = (self._sample and self._sample.digest) == self.result.prompts_digest
        self._traffic = self.result.traffic
        if not is_comparable:
            gone = "The requests that were measured are gone, or their file is now read more fully"
            self.notes.append(f"{gone}, so the stored figures don't compare.")
            self._workload, self._sample, self._traffic = now.workload, self.plan.own, now.traffic
        if self.best.speed and not self._workload.trace:
            raise BadInput("the trace that was replayed is gone. Name one, or start afresh with `tuner run`.")
        self.scorer = CapacityScorer(self.result, self.best, is_comparable=is_comparable)

    def add_new(self, carried: Carried, config: Config) -> None:
        """`config` is the carried one, or that with the user's edits."""
        now, sample, check = self.plan.definition, self.result.output_sample, dict[str, Any]()
        check_room(config, now)
        if carried.has_other_flags:
            self._add("verbatim", self.plan, self.committed, levels=[])
        if sample and now.output_check and has_same_weights(self.result, self.best, now):
            is_edited = config != carried.config
            tokens = (
                probe_tokens(now.model_copy(update={"baseline": config}))
                if is_edited
                else sample.prompt_tokens
            )
            check = {"asks_probes": True, "reference": answers_for(sample, tokens), "probe_tokens": tokens}
        elif now.output_check:
            why = "other weights may answer otherwise" if sample else "the result holds no answers"
            self.notes.append(f"Its output was not checked, since {why}.")
        soaks = self.result.soaks_of(self.best)
        if soaks and not any(soak.slowdown for soak in soaks):  # it lasted then, so it must now
            check |= {"soak_s": now.soak_s, "soak_load": self.best.load}
        self._add("new", self.plan, config, quality=self._quality_task(), **check)

    @property
    def accepted(self) -> Accepted:
        return Accepted(capacity_ratio=self.result.accepted.capacity_ratio, quality=self.stored_quality)

    @property
    def stored_quality(self) -> QualitySample | None:
        """The accepted score, if today's gate asks the same."""
        gate, stored = self.plan.definition.gate, self.result.accepted.quality or self.result.quality_sample
        if not (gate and stored and stored.basis == gate.basis):
            return None
        is_comparable = stored.text and has_same_weights(self.result, self.best, self.plan.definition)
        return stored if is_comparable or not gate.is_by_agreement else None

    def _quality_task(self) -> QualityTask | None:
        gate, task, stored = self.plan.definition.gate, self.plan.definition.quality_task, self.stored_quality
        if not (gate and task and (stored or not gate.is_by_agreement)):
            return None
        return replace(task, reference=tuple(stored.text)) if stored else task

    def add_new_spec(self, config: Config) -> None:
        """At the exported load, and at the lightest, which shows whether it can meet the SLO at all."""
        now = self.plan.definition
        loads = {Load(concurrency=1), self.best.load} - {Load(speed=self.best.speed)}
        loads = {Load(speed=self.best.speed or 1)} if now.workload.trace else loads
        levels = now.workload.levels or sorted(loads, key=lambda load: load.amount)
        is_scored = self.result.flags.numerics(config) == self.result.flags.numerics(
            self.setups["new"].config
        )
        assignment = Assignment(
            now.goal, levels, is_repeat=True, quality=None if is_scored else self._quality_task()
        )
        self.setups["new_spec"] = Setup(
            config, assignment, self.result.flags.is_lossy(config, self.committed)
        )
        self.plans["new_spec"] = self._on_the_nodes(self.plan, config)

    def add_old(
        self, prepare: Callable[[Spec], Plan], command: Any, engine: Mapping[str, Any] | None
    ) -> None:
        """Only where it differs from the new one: against itself, an engine would hide a slower driver."""
        result, now, build = self.result, self.plan.definition, self.result.engine
        weights = result.checkpoints.get(result.model)
        revision = weights.revision if weights and weights.source == "huggingface" else None
        has_old_weights = revision is not None and revision != now.checkpoint.revision
        is_same = build.identity == now.build.identity and build.command == now.build.command
        if is_same and not (has_old_weights or command):
            return
        problems = []
        for named in old_engines(result, command, engine):
            try:
                plan = prepare(old_spec(result, self.plan.spec, revision if has_old_weights else None, named))
                self._check_is_old(plan, may_be_the_new=bool(has_old_weights or command))
            except TunerError as error:
                if command:
                    raise BadInput(f"--old-command: {str(error).rstrip('.')}.") from None
                problems.append(error.cause.rstrip("."))
            else:
                referenced = self.plan.referenced | plan.referenced
                quality = None if self.stored_quality else self._quality_task()
                self._add("old", replace(plan, referenced=referenced), self.committed, quality=quality)
                return
        self.notes.append(f"The old engine can't be run: {problems[-1]}.")

    def _check_is_old(self, plan: Plan, *, may_be_the_new: bool) -> None:
        build, found, now = self.result.engine, plan.definition.build, self.plan.definition
        if found.version != build.version:
            raise BadInput(f"its command now starts {found.version}, not {build.version}")
        if found.image and build.image and found.image.digest != build.image.digest:
            raise BadInput(f"{found.image.name} is now another image")
        is_in_its_place = found.command == now.build.command and not (found.image or now.build.image)
        if is_in_its_place and not may_be_the_new:
            raise BadInput("it was changed in place")
        if (
            self._nodes_for(self.committed) - plan.sites.keys()
            or plan.definition.device.identity != now.device.identity
        ):
            raise BadInput("it does not run on the same devices")

    def _add(self, name: SideName, plan: Plan, config: Config, **changes: Any) -> None:
        """Under the result's own workload."""
        seed = self.result.spec.seed
        then = plan.definition.model_copy(
            update={"workload": self._workload, "traffic": self._traffic, "seed": seed}
        )
        assignment = Assignment(self.scorer.goal, self.scorer.loads, is_repeat=self.best.confirmed)
        self.setups[name] = Setup(
            config, replace(assignment, **changes), self.result.flags.is_lossy(config, self.committed)
        )
        self.plans[name] = self._on_the_nodes(replace(plan, definition=then, own=self._sample), config)

    def _nodes_for(self, config: Config) -> set[Node]:
        """All sides run on the same: the largest."""
        capacities = self.plan.capacities
        return set(
            sorted(capacities, key=lambda node: -capacities[node])[: self.plan.definition.nodes_for(config)]
        )

    def _on_the_nodes(self, plan: Plan, config: Config) -> Plan:
        nodes = self._nodes_for(config)
        return replace(plan, sites={node: site for node, site in plan.sites.items() if node in nodes})

    def _old_prompts(self) -> OwnTraffic | None:
        if self.plan.own and self.plan.own.digest == self.result.prompts_digest:
            return self.plan.own
        try:
            return requests_for(stored_spec(self.result), self.result.model)
        except BadInput:
            return None


class ScheduledCheck(ScheduledExperiment):
    def __init__(
        self,
        check: Check,
        sides: Sides,
        workspace: Workspace,
        clock: Clock,
        progress: Progress,
        on_change: Callable[[], object],
    ) -> None:
        # Each check launch is of the committed config, whatever the spec's baseline is.
        study = sides.plan.definition.model_copy(update={"baseline": sides.committed})
        super().__init__(check, replace(sides.plans["new"], definition=study), workspace, clock, progress)
        self._check, self._plans, self._on_change = check, sides.plans, on_change

    @property
    def place_in_line(self) -> float:
        """One that has begun goes first: its launches stay close in time, and its device stays its own."""
        return -self.device_seconds

    def plan_for(self, launch: Launch) -> Plan:
        return self._plans[self._check.side_of[launch.number]]

    def new_log(self, launch: Launch) -> Path:
        side, folder = self._check.side_of[launch.number], self.plan_for(launch).definition.log_folder
        return self.workspace.new_log(folder, launch.number + 1, f"check-{side}-")

    def on_launch(self, launch: Launch) -> None:
        said = launch.phase or "it starts"
        if failure := launch.failure:
            said = f"{'not counted' if failure.fault else failure.kind}: {failure.cause}"
        elif launch.curve:
            said = phrases.ending(launch.state, launch.curve, None, self.plan.definition.goal.slo)
        side = SIDES[self._check.side_of[launch.number]]
        self.progress.preparing(f"check {launch.number + 1}, {side}: {said}")

    def on_change(self) -> None:
        self._on_change()
