"""`tuner explain`: spends launches of a finished study on what each change of its best config is worth."""

from dataclasses import replace
from pathlib import Path
from threading import Event

from tuner.api.exported_study import ExportedStudy
from tuner.api.opening import Context, open_run
from tuner.api.relaunch import plan_on, relaunch_inputs
from tuner.api.results import one_result
from tuner.api.stored_spec import wanted_spec
from tuner.core.errors import BadInput, NoSuchPoint
from tuner.core.files import Folder
from tuner.core.time_of_day import Until
from tuner.engines.specs import checked_keys
from tuner.report.conditions import changed_conditions
from tuner.report.html.index import write_index
from tuner.results.result import Result
from tuner.storage.definition import StudyDefinition
from tuner.storage.workspace import Workspace
from tuner.study.loop import run_experiments
from tuner.study.progress import Progress


def explain(
    result: Result | Folder | None = None,
    *,
    model: str | None = None,
    device: str | None = None,
    time: float | str | None = None,
    until: Until = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    progress: Progress | None = None,
) -> Result:
    """Launches the best config without each of its changes, and returns the result with their `changes`.

    `result` is a `Result`, a result.json, or a spec or its name. Its study must still be in its database.
    """
    if not isinstance(result, Result):
        result = one_result(None if result is None else str(result), Path(out or "."), storage, model, device)
    seconds = checked_keys({"budget.time": time}).budget.time
    context = Context.of(storage, ray_address, until, stop, progress)
    return _explain(result, Path(out or result.out), seconds, context)


def _explain(result: Result, out: Path, seconds: float | None, context: Context) -> Result:
    if result.best is None:
        raise NoSuchPoint(f"'{result.name}' has no best config, so there is nothing to explain.")
    if result.keeps_the_baseline:
        return result
    inputs = relaunch_inputs(wanted_spec(result, None, {}), result.best.config, context)
    workspace, clock = Workspace(out, result.name, context.storage), context.clock(seconds)
    stored = _stored(result, workspace)
    with open_run([inputs], [workspace], context) as run:
        if not run.preparation.has(stored.device, inputs, clock):
            raise BadInput(f"that study ran on a {stored.device}, and there is none here.")
        plan = plan_on(stored.device, run.preparation, inputs, clock)
        plan = replace(plan, definition=_as_it_was(plan.definition, stored))
        # A retune's files may lie elsewhere.
        folder = Path(result.folder) if result.folder and result.retuned_from else None
        exported = ExportedStudy(plan, workspace, run.stores[0], clock, context.progress, (), folder)
        run_experiments(run.executor, [exported])
        write_index(out, [exported.result])
    if exported.study.has_more_to_explain:
        context.progress.warning(
            "it ended before each change was measured in full. The same command goes on."
        )
    return exported.result


def _stored(result: Result, workspace: Workspace) -> StudyDefinition:
    if workspace.exists:
        with workspace.reading() as store:
            for study in store.studies(result.name):
                if study.definition.fingerprint == result.fingerprint:
                    return study.definition
    raise BadInput(
        f"the study of that result is not under {workspace.out.absolute() / 'trials'}.",
        "Its launches are compared with that study's, so give the run's --out or --storage.",
    )


def _as_it_was(now: StudyDefinition, stored: StudyDefinition) -> StudyDefinition:
    kept = {name: getattr(stored, name) for name in ("search", "spec", "folder", "served_version")}
    kept |= {"baseline": stored.baseline, "predecessor": stored.predecessor} if stored.predecessor else {}
    study = now.model_copy(update=kept | {"is_explaining": True})
    if changed := changed_conditions(stored, study):
        advice = "Change that back, or start a new study with `tuner run`."
        raise BadInput(
            f"new launches would not compare with the study's, because of a change in {changed}.", advice
        )
    return study
