"""A whole retune: the check, then the search, then the summaries."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuner.analysis import unpack
from tuner.analysis.phrases import differences
from tuner.analysis.result import Result
from tuner.analysis.retuning import Change, Retuning, Search
from tuner.commands.exported_study import ExportedStudy
from tuner.commands.preparation.planning import Inputs, Preparation
from tuner.commands.preparation.references import referenced_values
from tuner.commands.retune import carrying
from tuner.commands.retune.accepting import refuse_accept_with_check, require_accepted, require_no_edits
from tuner.commands.retune.launching import plan_on, referenced_with
from tuner.commands.retune.sides import ScheduledCheck, Sides
from tuner.commands.retune.specs import require_paths, stored_spec, wanted_spec
from tuner.commands.run import Context, check_before_starting
from tuner.core.accepted import Accepted
from tuner.core.errors import BadInput, Interrupted, MachineFault, OutOfTime, disk_errors
from tuner.core.records import Config
from tuner.engines.registry import FLAGS
from tuner.execution.executor import Executor
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_traffic
from tuner.exports.deployment import CommittedYaml
from tuner.exports.files import is_held_back, is_settled
from tuner.exports.loading import load_result, result_file
from tuner.exports.report.index import write_index
from tuner.exports.retune_summaries import remove_summaries, write_summaries
from tuner.spec.loading import SpecSource, checked_keys
from tuner.spec.schema import Spec
from tuner.storage.store import Store, database_errors
from tuner.storage.workspace import Workspace
from tuner.study.check import Check
from tuner.study.loop import run_experiments
from tuner.study.plan import Plan
from tuner.study.progress import StoppedEarly


@dataclass(frozen=True)
class Request:
    path: str | os.PathLike[str]
    spec: Spec | SpecSource | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    trials: int | str | None = None  # of the search, as is the time
    time: float | str | None = None
    check_only: bool = False
    accept: bool = False
    threshold: float = 0.05
    old_command: str | list[str] | None = None
    old_engine: Mapping[str, Any] | None = None  # overrides that name it, whatever the result says
    stored: bool = False
    out: Path | None = None


def run_retune(request: Request, context: Context) -> Retuning:
    if not 0 < request.threshold < 1:
        raise BadInput("the threshold is a share of the capacity, above 0 and below 1. Write 0.05 or 5%.")
    if request.stored and request.old_command:
        raise BadInput("--stored leaves the old engine alone, so it can't be combined with --old-command.")
    refuse_accept_with_check(accept=request.accept, check_only=request.check_only)
    result = load_result(request.path)
    if result.best is None:
        raise BadInput(f"{result_file(request.path)} holds no working config. Start afresh with `tuner run`.")
    remove_summaries((request.out or Path(result.out)) / "reports" / result.name, result)
    if not request.accept:
        require_accepted(result)
    retune = _Retune(request, result, context)
    opening = open_executor(context.ray_address, context.progress.preparing, context.interrupt)
    with disk_errors(), retune.workspace.writing() as store, opening as executor:
        try:
            return retune.carry_out(executor, store)
        except StoppedEarly as early:
            if early.stop.reason == "time":
                raise OutOfTime(f"nothing was launched, since {early.stop.message}.") from None
            raise Interrupted("it was interrupted before anything was launched.") from None


class _Retune:
    def __init__(self, request: Request, result: Result, context: Context) -> None:
        assert result.best is not None
        self._request, self._result, self._best = request, result, result.best
        self._context, self._clock, self._progress = context, context.clock(None), context.progress
        self._spec = wanted_spec(result, request.spec, request.overrides)
        check_before_starting([self._spec], local=not context.ray_address)
        require_paths(self._spec, local=not context.ray_address)
        self._asked = checked_keys({"budget.trials": request.trials, "budget.time": request.time}).budget
        self._own = own_traffic(self._spec.workload)
        self._referenced = referenced_with(self._spec, unpack.config_of(result.best))
        self._yaml = CommittedYaml(result, result.best)
        require_no_edits(self._yaml, result, self._spec, check_only=request.check_only)
        self.workspace = Workspace(request.out or Path(result.out), result.name, context.storage)

    def carry_out(self, executor: Executor, store: Store) -> Retuning:
        request, result, best = self._request, self._result, self._best
        self._preparation = Preparation(executor, [self._spec], self._progress)
        plan = self._prepare(self._spec)
        now, sides = plan.definition, Sides(result, best, plan)
        carried = carrying.carry(sides.committed, self._spec, now)
        start, changes = self._start(sides), carrying.changes_since(result, best, now)
        changes += [
            Change(what=name, old=old, new=new) for name, old, new in differences(carried.config, start)
        ]
        for line in (*(f"{c.what}: {c.old} -> {c.new}" for c in changes), *carried.translations):
            self._progress.preparing(line)
        has_new_goal = any(change.what.startswith(("workload.", "slo.")) for change in changes)
        # The user's edits may suit only the newer workload. Without one, they are held to the old figures.
        sides.add_new(carried, carried.config if has_new_goal else start)
        if not request.stored:
            sides.add_old(self._prepare, request.old_command, request.old_engine)
        if has_new_goal:
            sides.add_new_spec(start)
        check = Check(sides.scorer, sides.setups, request.threshold, now.gate, sides.accepted)

        def so_far(**more: Any) -> Retuning:
            verdict, reason = check.verdict()
            found = Retuning(
                verdict=verdict,
                reason=reason,
                name=result.name,
                model=now.model,
                device=str(now.device),
                changes=changes,
                translations=carried.translations,
                basis=check.basis,
                threshold=request.threshold,
                loads=[str(load) for load in sides.scorer.loads],
                new_spec=check.new_spec,
                comparison=check.gain,
                capacity_ratio=check.capacity_ratio,
                quality=check.quality,
                launches=check.launches,
                notes=[*sides.notes, *check.notes()],
                interrupted=self._clock.interrupt.is_set(),
                folder=str(self.workspace.reports(now.folder)),
                **more,
            )
            write_summaries(self.workspace.reports(now.folder), found)
            return found

        so_far()
        scheduled = ScheduledCheck(check, sides, self.workspace, self._clock, self._progress, so_far)
        run_experiments(executor, [scheduled])
        found = so_far()
        if stop := self._clock.stop():
            is_done = request.check_only and not check.next_side()
            return so_far(out_of_time=stop.reason == "time" and not is_done)
        if request.check_only:
            return found
        self._progress.preparing(f"the committed config is {found.verdict}; searching again")
        accepted = None if request.accept else check.accepted
        try:
            with disk_errors(), database_errors(store.url):
                return so_far(**self._search(found, accepted, sides, start, executor, store))
        except MachineFault as error:  # it must not take the check's verdict with it
            return so_far(search=Search(message=str(error), exit_status=error.exit_status))

    def _prepare(self, spec: Spec) -> Plan:
        referenced = self._referenced if spec is self._spec else referenced_values(spec)
        kind = unpack.kind_of(self._result)
        # The old engine's plan is given the result's own requests later, so its file need not be there.
        spec = spec if spec is self._spec else spec.model_copy(update={"workload": self._spec.workload})
        return plan_on(kind, self._preparation, Inputs(spec, referenced, self._own), self._clock)

    def _start(self, sides: Sides) -> Config:
        specs = (stored_spec(self._result), self._spec)
        before, after = (FLAGS.measured_part(Config(flags=s.engine.flags, env=s.engine.env)) for s in specs)
        pins = [name for name in self._spec.engine.pin if name not in specs[0].engine.pin]
        edited = carrying.with_edits(sides.committed, before, after, pins)
        now = sides.plan.definition
        if now.capacities and FLAGS.device_count(edited) != FLAGS.device_count(sides.committed):
            edited = now.engine.ranks.spread(edited, now.device, now.capacities)
        return carrying.carry(edited, self._spec, now).config

    def _search(
        self,
        checked: Retuning,
        accepted: Accepted | None,
        sides: Sides,
        start: Config,
        executor: Executor,
        store: Store,
    ) -> dict[str, Any]:
        result, best, own, asked = self._result, self._best, self._spec.budget, self._asked
        trials = asked.trials or min(own.trials or carrying.USUAL_TRIALS, carrying.USUAL_TRIALS)
        budget = own.model_copy(update={"trials": trials, "time": asked.time or own.time})
        spec, now, clock = self._spec, sides.plan.definition, self._context.clock(budget.time)
        successor, prior = carrying.successor_of(result, best, spec, now, start, budget)
        successor = carrying.with_history(successor, result, best, checked, spec, accepted)
        plan = replace(sides.plan, definition=successor)
        home = None if self._request.out else Path(result.folder or "")
        study = ExportedStudy(plan, self.workspace, store, clock, self._progress, [prior], home)
        run_experiments(executor, [study])
        found, exported = study.result, not is_held_back(study.result)
        is_same = not exported or self._yaml.keep_if_alike(Path(found.folder or "", "best.yaml"))
        write_index(self.workspace.out, [found])
        moved = differences(sides.committed, unpack.config_of(found.best)) if found.best else []
        sides.notes += found.notices
        search = Search(
            verdict=found.verdict,
            trials=sum(trial.state in ("complete", "pruned") for trial in found.trials),
            message=found.stop.message if found.stop else "",
            exit_status=found.exit_status,
            exported=exported,
            awaits_acceptance=found.awaits_acceptance and is_settled(found),
            best_yaml_changed=not is_same,
            folder=found.folder,
            changes=[Change(what=name, old=old, new=new) for name, old, new in moved],
            gain=found.gain,
            against_stored=carrying.against_stored(result, best, found),
        )
        return {"search": search, "result": found, "accepted": exported and self._request.accept}
