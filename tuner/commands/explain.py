"""`tuner explain`: spends launches of a finished study on what each change of its best config is worth."""

from dataclasses import replace
from pathlib import Path

from tuner.analysis import unpack
from tuner.analysis.result import Result
from tuner.commands.exported_study import ExportedStudy
from tuner.commands.preparation.planning import Inputs, Preparation
from tuner.commands.retune.launching import plan_on, referenced_with
from tuner.commands.retune.specs import require_paths, wanted_spec
from tuner.commands.run import Context, check_before_starting
from tuner.core.errors import BadInput, Interrupted, NoSuchPoint, disk_errors
from tuner.core.files import digest
from tuner.execution.opening import open_executor
from tuner.execution.workloads import own_traffic
from tuner.exports.report.index import write_index
from tuner.search.definition import Definition
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.progress import StoppedEarly
from tuner.study.stored import stored_studies


def explain(result: Result, out: Path, seconds: float | None, context: Context) -> Result:
    if result.best is None:
        raise NoSuchPoint(f"'{result.name}' has no best config, so there is nothing to explain.")
    if result.keeps_the_baseline:
        return result
    workspace, is_local = Workspace(out, result.name, context.storage), not context.ray_address
    spec = wanted_spec(result, None, {})
    check_before_starting([spec], local=is_local)
    require_paths(spec, local=is_local)
    inputs = Inputs(spec, referenced_with(spec, unpack.config_of(result.best)), own_traffic(spec.workload))
    stored, clock = _stored(result, workspace), context.clock(seconds)
    with (
        disk_errors(),
        workspace.writing() as store,
        open_executor(context.ray_address, context.progress.preparing, context.interrupt) as executor,
    ):
        preparation = Preparation(executor, [spec], context.progress)
        try:
            if not preparation.has(stored.device, spec, clock):
                raise BadInput(f"that study ran on a {stored.device}, and there is none here.")
            plan = plan_on(stored.device, preparation, inputs, clock)
        except StoppedEarly:
            raise Interrupted("it was stopped before anything was launched.") from None
        plan = replace(plan, definition=_as_it_was(plan.definition, stored))
        # A retune's files may lie elsewhere.
        folder = Path(result.folder) if result.folder and result.retuned_from else None
        exported = ExportedStudy(plan, workspace, store, clock, context.progress, (), folder)
        run_experiments(executor, [exported])
        write_index(out, [exported.result])
    if exported.study.has_more_to_explain:
        context.progress.warning(
            "it ended before each change was measured in full. The same command goes on."
        )
    return exported.result


def _stored(result: Result, workspace: Workspace) -> Definition:
    if workspace.exists:
        with workspace.reading() as store:
            for study in stored_studies(store, result.name):
                if study.definition.fingerprint == result.fingerprint:
                    return study.definition
    raise BadInput(
        f"the study of that result is not under {workspace.out.absolute() / 'trials'}.",
        "Its launches are compared with that study's, so give the run's --out or --storage.",
    )


def _as_it_was(now: Definition, stored: Definition) -> Definition:
    kept = {name: getattr(stored, name) for name in ("search", "spec", "folder", "served_version")}
    kept |= {"baseline": stored.baseline, "predecessor": stored.predecessor} if stored.predecessor else {}
    study = now.model_copy(update=kept | {"is_explaining": True})
    old, new = stored.conditions, study.conditions
    if changed := ", ".join(key for key in old | new if digest(old.get(key)) != digest(new.get(key))):
        advice = "Change that back, or start a new study with `tuner run`."
        raise BadInput(
            f"new launches would not compare with the study's, because of a change in {changed}.", advice
        )
    return study
