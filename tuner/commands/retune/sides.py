"""What a check launches: the committed config on each engine, under the workload of its result."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.analysis import recall
from tuner.analysis.result import OperatingPoint, Result
from tuner.analysis.retuning import SideName
from tuner.analysis.scoring import Scorer
from tuner.commands.preparation.planning import Plan
from tuner.commands.retune.carrying import Carried, has_same_weights
from tuner.commands.retune.launching import Side
from tuner.commands.retune.specs import old_spec, stored_spec
from tuner.core.errors import BadInput, TunerError
from tuner.core.flags import CHECKPOINT
from tuner.core.records import Config, Load
from tuner.execution.nodes import Node
from tuner.execution.workloads import own_prompts, prompt_plan
from tuner.load.assignment import Assignment
from tuner.load.prompt_files import PromptSample
from tuner.spec.schema import Spec


@dataclass
class Lineup:
    """`plan` is today's, and `own` holds its prompts."""

    result: Result
    best: OperatingPoint
    plan: Plan
    own: PromptSample | None
    notes: list[str] = field(default_factory=list)
    sides: dict[SideName, Side] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.committed, now = recall.config_of(self.best), self.plan.definition
        if (name := self.committed.flags.get(CHECKPOINT)) and name not in now.alternatives:
            raise BadInput(f"the committed config serves {name}, which is not available under search.model.")
        if (needed := now.devices_for(self.committed)) > now.max_devices:
            raise BadInput(
                f"the committed config needs {needed} devices, and a trial here can have {now.max_devices} x "
                f"{now.device}. Tune these afresh with `tuner run`."
            )
        self._workload, self._sample = recall.workload_of(self.result), self._old_prompts()
        is_comparable = (self._sample and self._sample.digest) == self.result.prompts_digest
        if not is_comparable:
            self.notes.append("The prompts that were measured are gone, so the stored figures don't compare.")
            self._workload, self._sample = now.workload, self.own
        self.scorer = Scorer(self.result, self.best, is_comparable=is_comparable)
        self.node: Node = max(self.plan.sites, key=lambda node: self.plan.sites[node].pool.capacity)

    def add_new(self, carried: Carried) -> None:
        side, now = self._side(self.plan, carried.config), self.plan.definition
        if carried.has_other_flags:
            self.sides["verbatim"] = replace(side, config=self.committed, assignment=Assignment(now.goal))
        sample = self.result.output_sample
        if sample and now.output_check and has_same_weights(self.result, self.best, now):
            checked = replace(side.assignment, asks_probes=True, reference=sample.answers)
            side = replace(side, assignment=checked, probe_tokens=sample.prompt_tokens)
        elif now.output_check:
            why = "other weights may answer otherwise" if sample else "the result holds no answers"
            self.notes.append(f"Its output was not checked, since {why}.")
        self.sides["new"] = side

    def add_new_spec(self, config: Config) -> None:
        """Its lightest load shows whether it can meet the SLO at all."""
        now = self.plan.definition
        levels = now.workload.levels or sorted(
            {Load(concurrency=1), self.best.load}, key=lambda load: load.amount
        )
        prompts = prompt_plan(now.workload, self.own, now.checkpoint.vocabulary)
        self.sides["new_spec"] = Side(self.plan, config, Assignment(now.goal, levels), prompts)

    def add_old(
        self, prepare: Callable[[Spec], Plan], command: Any, engine: Mapping[str, Any] | None
    ) -> None:
        """Only where it differs from the new one: against itself, an engine would hide a slower driver."""
        result, now, build = self.result, self.plan.definition, recall.build_of(self.result)
        weights = result.checkpoints.get(result.model)
        revision = weights.revision if weights and weights.source == "huggingface" else None
        has_old_weights = revision is not None and revision != now.checkpoint.revision
        is_same = build.identity == now.build.identity and build.command == now.build.command
        if is_same and not (has_old_weights or command):
            return
        try:
            named = {"engine.command": command} if command else engine
            plan = prepare(old_spec(result, self.plan.spec, revision if has_old_weights else None, named))
            found = plan.definition.build
            if found.version != build.version:
                raise BadInput(
                    f"{os.path.basename(found.command[0])} is now {found.version}, not {build.version}"
                )
            if found.command == now.build.command and not (has_old_weights or command):
                raise BadInput("it was changed in place")
            if self.node not in plan.sites or plan.definition.device.identity != now.device.identity:
                raise BadInput("it does not run on the same devices")
        except TunerError as error:
            if command:
                raise BadInput(f"--old-command: {str(error).rstrip('.')}.") from None
            self.notes.append(f"The old engine can't be run: {str(error).splitlines()[0].rstrip('.')}.")
            return
        self.sides["old"] = self._side(
            replace(plan, referenced=self.plan.referenced | plan.referenced), self.committed
        )

    def _side(self, plan: Plan, config: Config) -> Side:
        then = {"workload": self._workload, "seed": self.result.spec.get("seed", 0)}
        return Side(
            replace(plan, definition=plan.definition.model_copy(update=then)),
            config,
            Assignment(self.scorer.goal, self.scorer.loads),
            prompt_plan(self._workload, self._sample, plan.definition.checkpoint.vocabulary),
            is_repeat=self.best.confirmed,
        )

    def _old_prompts(self) -> PromptSample | None:
        if self.own and self.own.digest == self.result.prompts_digest:
            return self.own
        try:
            return own_prompts(stored_spec(self.result).workload)
        except BadInput:
            return None
