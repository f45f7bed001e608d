"""`tuner retune`: the check, then the search, then the summaries."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from tuner.api.exported_study import ExportedStudy
from tuner.api.opening import Context, Run, open_run
from tuner.api.references import referenced_values
from tuner.api.relaunch import plan_on, relaunch_inputs
from tuner.api.results import load_result
from tuner.api.retune.changes import changed_defaults, changes_since, has_new_demands, in_words
from tuner.api.retune.guards import refuse_accept_with_check, require_accepted, require_no_edits
from tuner.api.retune.sides import ScheduledCheck, Sides
from tuner.api.retune.successor import (
    USUAL_TRIALS,
    Carried,
    against_stored,
    carry,
    successor_of,
    with_edits,
    with_history,
)
from tuner.api.stored_spec import engine_overrides, stored_spec, wanted_spec
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.errors import BadInput, MachineFault, disk_errors
from tuner.core.files import Folder
from tuner.core.time_of_day import Until
from tuner.deploy.exports.served import CommittedYaml
from tuner.engines.specs import checked_keys
from tuner.execution.executor import Executor
from tuner.report.html.index import write_index
from tuner.report.notices import paragraph, sentence
from tuner.report.retune import remove_summaries, write_summaries
from tuner.report.study_files import copy_notice, is_held_back, is_settled
from tuner.results.reading import content_of, result_file
from tuner.results.result import Result
from tuner.results.retuning import ChangeSince, RetuneSearch, Retuning
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.storage.database import database_errors
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.plan import Plan
from tuner.study.preparation.plans import Inputs, Preparation
from tuner.study.progress import Progress
from tuner.study.retune.check import Check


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


def retune(
    result: Folder,
    *,
    install: str | list[str] | None = None,
    command: str | list[str] | None = None,
    image: str | None = None,
    spec: Spec | SpecSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: bool = False,
    accept: bool = False,
    threshold: float = 0.05,
    old_command: str | list[str] | None = None,
    stored: bool = False,
    trials: int | str | None = None,
    time: float | str | None = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    until: Until = None,
    progress: Progress | None = None,
) -> Retuning:
    """Checks the config of a result.json after a change and, unless `check`, searches again.

    Where that config does not pass, nothing is replaced, unless `accept` makes the new figures the reference.
    """
    request = Request(
        path=result,
        spec=spec,
        overrides=engine_overrides(install, command, image) | dict(overrides or {}),
        trials=trials,
        time=time,
        check_only=check,
        accept=accept,
        threshold=threshold,
        old_command=old_command,
        stored=stored,
        out=None if out is None else Path(out),
    )
    context = Context.of(storage, ray_address, until, stop, progress)
    return run_retune(request, context)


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
    work = _Retune(request, result, context)
    with open_run([work.inputs], [work.workspace], context) as run:
        return work.carry_out(run)


class _Retune:
    def __init__(self, request: Request, result: Result, context: Context) -> None:
        assert result.best is not None
        self._request, self._result, self._best = request, result, result.best
        self._context, self._clock, self._progress = context, context.clock(None), context.progress
        self._spec = wanted_spec(result, request.spec, request.overrides)
        self.inputs = relaunch_inputs(self._spec, result.best.config, context)
        self._asked = checked_keys({"budget.trials": request.trials, "budget.time": request.time}).budget
        self._yaml = CommittedYaml(result, result.best)
        require_no_edits(self._yaml, result, self._spec, check_only=request.check_only)
        self.workspace = Workspace(request.out or Path(result.out), result.name, context.storage)

    def carry_out(self, run: Run) -> Retuning:
        request, result, best = self._request, self._result, self._best
        prepare = partial(self._prepare, run.preparation)
        plan = prepare(self._spec)
        now, sides = plan.definition, Sides(result, best, plan)
        carried = carry(sides.committed, self._spec, now)
        start = self._start(sides)
        changes = [*changes_since(result, best, now), *in_words(start.changes_from(carried.config))]
        for line in (*(f"{each.what}: {each.old} -> {each.new}" for each in changes), *carried.translations):
            self._progress.preparing(line)
        is_asked_anew = has_new_demands(result, now)
        # The user's edits may suit only the newer workload. Without one, they are held to the old figures.
        sides.add_new(carried, carried.config if is_asked_anew else start)
        if not request.stored:
            sides.add_old(prepare, request.old_command, request.old_engine)
        if is_asked_anew:
            sides.add_new_spec(start)
        check = Check(sides.scorer, sides.setups, request.threshold, now.gate, sides.accepted)
        so_far = partial(self._summarized, check, sides, changes, carried)
        so_far()
        run_experiments(
            run.executor, [ScheduledCheck(check, sides, self.workspace, self._clock, self._progress, so_far)]
        )
        found = so_far()
        if stop := self._clock.stop():
            is_done = request.check_only and not check.next_side()
            return so_far(out_of_time=stop.reason == "time" and not is_done)
        if request.check_only:
            return found
        self._progress.preparing(f"the committed config is {found.verdict}; searching again")
        accepted, [store] = None if request.accept else check.accepted, run.stores
        try:
            with disk_errors(), database_errors(store.url):
                return so_far(**self._search(found, accepted, sides, start, run.executor, store))
        except MachineFault as error:  # it must not take the check's verdict with it
            return so_far(search=RetuneSearch(message=str(error), exit_status=error.exit_status))

    def _summarized(
        self, check: Check, sides: Sides, changes: list[ChangeSince], carried: Carried, **more: Any
    ) -> Retuning:
        """How it stands now, which is written to its summaries too."""
        now, old, finding = sides.plan.definition, sides.plans.get("old"), check.verdict()
        found = Retuning(
            verdict=finding.verdict,
            reason=paragraph(finding.reasons),
            name=self._result.name,
            model=now.model,
            device=str(now.device),
            changes=changes,
            defaults=changed_defaults(self._result, now, old.definition.defaults if old else None),
            translations=carried.translations,
            basis=check.basis,
            threshold=self._request.threshold,
            loads=[str(load) for load in sides.scorer.loads],
            new_spec=check.new_spec,
            comparison=check.gain,
            capacity_ratio=check.capacity_ratio,
            quality=check.quality,
            launches=check.launches,
            notes=[*sides.notes, *map(sentence, check.notices())],
            interrupted=self._clock.interrupt.is_set(),
            folder=str(self.workspace.reports(now.folder)),
            out=str(self.workspace.out),
            **more,
        )
        write_summaries(self.workspace.reports(now.folder), found)
        return found

    def _prepare(self, preparation: Preparation, spec: Spec) -> Plan:
        inputs = self.inputs
        if spec is not self._spec:
            # The old engine's plan is given the result's own requests later, so its file need not be there.
            with_todays_workload = spec.model_copy(update={"workload": self._spec.workload})
            own = next(iter(inputs.own.values()))
            inputs = Inputs(with_todays_workload, referenced_values(spec), dict.fromkeys(spec.model, own))
        return plan_on(self._result.device.kind, preparation, inputs, self._clock)

    def _start(self, sides: Sides) -> Config:
        specs = (stored_spec(self._result), self._spec)
        before, after = (
            self._result.flags.measured_part(Config(flags=s.engine.flags, env=s.engine.env)) for s in specs
        )
        pins = [name for name in self._spec.engine.pin if name not in specs[0].engine.pin]
        edited = with_edits(sides.committed, before, after, pins)
        now = sides.plan.definition
        if now.capacities and self._result.flags.device_count(edited) != self._result.flags.device_count(
            sides.committed
        ):
            edited = now.engine.ranks.spread(edited, now.device, now.capacities)
        return carry(edited, self._spec, now).config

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
        trials = asked.trials or min(own.trials or USUAL_TRIALS, USUAL_TRIALS)
        budget = own.model_copy(update={"trials": trials, "time": asked.time or own.time})
        spec, now, clock = self._spec, sides.plan.definition, self._context.clock(budget.time)
        successor, prior = successor_of(
            result, content_of(self._request.path), best, spec, now, start, budget
        )
        successor = with_history(successor, result, best, checked, spec, accepted)
        plan = replace(sides.plan, definition=successor)
        home = None if self._request.out else Path(result.folder or "")
        study = ExportedStudy(plan, self.workspace, store, clock, self._progress, [prior], home)
        run_experiments(executor, [study])
        found, exported = study.result, not is_held_back(study.result)
        is_same = not exported or self._yaml.keep_if_alike(Path(found.folder or "", "best.yaml"))
        write_index(self.workspace.out, [found])
        moved = found.best.config.changes_from(sides.committed) if found.best else []
        sides.notes += [copy_notice(Path(copy)) for copy in found.copies]
        search = RetuneSearch(
            verdict=found.verdict,
            trials=sum(trial.state in ("complete", "pruned") for trial in found.trials),
            message=found.stop.message if found.stop else "",
            exit_status=found.exit_status,
            exported=exported,
            awaits_acceptance=found.awaits_acceptance and is_settled(found),
            best_yaml_changed=not is_same,
            folder=found.folder,
            changes=in_words(moved),
            gain=found.gain,
            against_stored=against_stored(result, best, found),
        )
        return {"search": search, "result": found, "accepted": exported and self._request.accept}
