"""A study whose files follow it as it runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optuna.samplers import BaseSampler

from tuner.core.launch import Launch
from tuner.engines.build import UNKNOWN_VERSION
from tuner.report.conditions import why_a_new_study
from tuner.report.result_text import with_text
from tuner.report.study_files import copy_notice, with_folder, write_exports
from tuner.results.result import Result
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.experiments.study import Study
from tuner.study.plan import Plan
from tuner.study.progress import Clock, Progress
from tuner.study.scheduled import ScheduledExperiment
from tuner.study.stored import (
    as_stored,
    earlier_studies,
    with_earlier_levers,
    with_earlier_noise,
    with_earlier_tries,
)


class ExportedStudy(ScheduledExperiment):
    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        store: Store,
        clock: Clock,
        progress: Progress,
        prior: Sequence[StoredStudy],
        folder: Path | None = None,
        sampler: BaseSampler | None = None,
    ) -> None:
        """The `prior` studies steer its search, beside those that are stored under its output folder."""
        definition = as_stored(plan.definition, store)
        last = _last_in_its_folder(definition, store)
        if last and last.fingerprint != definition.fingerprint and not definition.predecessor:
            progress.warning(why_a_new_study(last, definition))  # or its trials would seem lost
        if definition.build.version.startswith(UNKNOWN_VERSION):
            progress.warning("the engine's command gives no version, so an upgrade shows only at a launch.")
        stored = earlier_studies(workspace.out, store)
        definition = with_earlier_tries(with_earlier_noise(definition, [*prior, *stored]), stored)
        definition = with_earlier_levers(definition, stored)
        copied = definition.predecessor and definition.predecessor.fingerprint
        earlier = [*prior, *(each for each in stored if each.definition.fingerprint != copied)]
        self.study = Study(definition, store, earlier, sampler, plan.answers)
        self._folder = folder or workspace.reports(definition.folder)
        super().__init__(self.study, replace(plan, definition=definition), workspace, clock, progress)
        self._copies: list[str] = []
        self.on_change()

    def on_launch(self, launch: Launch) -> None:
        self.progress.trial_changed(self.result, launch)

    def on_change(self) -> None:
        """Files are written as each trial ends, so that even a killed run leaves its best so far."""
        stop, launches = self.journal.stop, self.journal.launches
        verdict = with_text(self.study.verdict()).model_copy(update={"running": not stop})
        result = with_folder(verdict, self._folder, self.workspace.out)
        # An earlier study's files stay in place until this one has something to say.
        has_news = stop or any(launch.state in ("complete", "pruned") for launch in launches)
        if has_news and (copy := write_exports(Path(result.folder or ""), result, with_report=bool(stop))):
            self._copies.append(str(copy))
            self.progress.warning(copy_notice(copy))
        self.result: Result = result.model_copy(update={"copies": list(self._copies)})
        self.progress.study_changed(self.result, self.clock.seconds_left)


def _last_in_its_folder(definition: StudyDefinition, store: Store) -> StudyDefinition | None:
    stored = [study.definition for study in store.studies(definition.name)]
    return next((each for each in reversed(stored) if each.folder == definition.folder), None)
