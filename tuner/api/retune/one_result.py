"""The retune of one result, in steps: its check, its search, and its summaries."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tuner.api.exported_study import ExportedStudy
from tuner.api.opening import Context
from tuner.api.references import referenced_values
from tuner.api.relaunch import plan_on, relaunch_inputs
from tuner.api.retune.changes import changed_defaults, changes_since, has_new_demands, in_words
from tuner.api.retune.guards import require_accepted, require_no_edits
from tuner.api.retune.request import Request
from tuner.api.retune.sides import ScheduledCheck, Sides
from tuner.api.retune.successor import (
    USUAL_TRIALS,
    against_stored,
    carry,
    successor_of,
    with_edits,
    with_history,
)
from tuner.api.stored_spec import stored_spec, wanted_spec
from tuner.core.config import Config
from tuner.core.errors import BadInput, TunerError
from tuner.deploy.exports.served import CommittedYaml
from tuner.engines.specs import checked_keys
from tuner.report.html.index import write_index
from tuner.report.notices import paragraph, sentence
from tuner.report.retune import remove_summaries, write_summaries
from tuner.report.study_files import copy_notice, is_held_back, is_settled
from tuner.results.reading import content_of, result_file
from tuner.results.result import Result
from tuner.results.retuning import RetuneSearch, Retuning
from tuner.spec.schema import Spec
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.plan import Plan
from tuner.study.preparation.plans import Inputs, Preparation
from tuner.study.retune.check import Check


class Retune:
    """Each step leaves in `found`, and in the summaries, how it stands so far."""

    found: Retuning

    def __init__(self, request: Request, result: Result, context: Context) -> None:
        if result.best is None:
            raise BadInput(
                f"{result_file(request.path)} holds no working config. Start afresh with `tuner run`."
            )
        out = request.out or Path(result.out)
        remove_summaries(out / "reports" / result.name, result)
        if not request.accept:
            require_accepted(result)
        self._request, self._result, self._best = request, result, result.best
        self._context, self._clock, self._progress = context, context.clock(None), context.progress
        self._spec = wanted_spec(result, request.spec, request.overrides)
        self.inputs = relaunch_inputs(self._spec, result.best.config, context)
        self._asked = checked_keys({"budget.trials": request.trials, "budget.time": request.time}).budget
        self._yaml = CommittedYaml(result, result.best)
        require_no_edits(self._yaml, result, self._spec, check_only=request.check_only)
        self.workspace = Workspace(out, result.name, context.storage)

    def open_check(self, preparation: Preparation) -> ScheduledCheck:
        request, result, best = self._request, self._result, self._best
        self._require_its_device(preparation)
        prepare = partial(self._prepare, preparation)
        plan = prepare(self._spec)
        now, sides = plan.definition, Sides(result, best, plan)
        carried = carry(sides.committed, self._spec, now)
        start = self._with_users_edits(sides)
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
        self._sides, self._start, self._changes, self._translations = (
            sides,
            start,
            changes,
            carried.translations,
        )
        self._check = Check(sides.scorer, sides.setups, request.threshold, now.gate, sides.accepted)
        self._summarize()
        return ScheduledCheck(
            self._check, sides, self.workspace, self._clock, self._progress, self._summarize
        )

    def close_check(self) -> bool:
        """Returns whether a search is to follow."""
        stop = self._clock.stop()
        is_done = self._request.check_only and not self._check.next_side()
        self._summarize(out_of_time=bool(stop and stop.reason == "time" and not is_done))
        return not (stop or self._request.check_only)

    def open_search(self, store: Store) -> ExportedStudy:
        self._progress.preparing(f"the committed config is {self.found.verdict}; searching again")
        result, best, own, asked = self._result, self._best, self._spec.budget, self._asked
        trials = asked.trials or min(own.trials or USUAL_TRIALS, USUAL_TRIALS)
        budget = own.model_copy(update={"trials": trials, "time": asked.time or own.time})
        spec, now, clock = self._spec, self._sides.plan.definition, self._context.clock(budget.time)
        successor, prior = successor_of(
            result, content_of(self._request.path), best, spec, now, self._start, budget
        )
        accepted = None if self._request.accept else self._check.accepted
        successor = with_history(successor, result, best, self.found, spec, accepted)
        plan = replace(self._sides.plan, definition=successor)
        home = None if self._request.out else Path(result.folder or "")
        return ExportedStudy(plan, self.workspace, store, clock, self._progress, [prior], home)

    def close_search(self, study: ExportedStudy) -> None:
        result, best, sides = self._result, self._best, self._sides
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
        self._summarize(search=search, result=found, accepted=exported and self._request.accept)

    def fail_search(self, error: TunerError) -> None:
        """That must not take the check's verdict with it."""
        self._summarize(search=RetuneSearch(message=str(error), exit_status=error.exit_status))

    def _require_its_device(self, preparation: Preparation) -> None:
        """A fleet has several kinds, and a result must not be moved to whichever this machine has."""
        kind = self._result.device.kind
        stays = self._request.is_of_a_fleet and "device" not in self._request.overrides
        if stays and not preparation.has(kind, self.inputs, self._clock):
            raise BadInput(
                f"there is no {kind} here.", "Retune it where there is one, or move it with --device."
            )

    def _summarize(self, **more: Any) -> None:
        check, sides = self._check, self._sides
        now, old, finding = sides.plan.definition, sides.plans.get("old"), check.verdict()
        self.found = Retuning(
            verdict=finding.verdict,
            reason=paragraph(finding.reasons),
            name=self._result.name,
            model=now.model,
            device=str(now.device),
            changes=self._changes,
            defaults=changed_defaults(self._result, now, old.definition.defaults if old else None),
            translations=self._translations,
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
        write_summaries(self.workspace.reports(now.folder), self.found)

    def _prepare(self, preparation: Preparation, spec: Spec) -> Plan:
        inputs = self.inputs
        if spec is not self._spec:
            # The old engine's plan is given the result's own requests later, so its file need not be there.
            with_todays_workload = spec.model_copy(update={"workload": self._spec.workload})
            own = next(iter(inputs.own.values()))
            inputs = Inputs(with_todays_workload, referenced_values(spec), dict.fromkeys(spec.model, own))
        return plan_on(self._result.device.kind, preparation, inputs, self._clock)

    def _with_users_edits(self, sides: Sides) -> Config:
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
