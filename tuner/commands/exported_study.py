"""A study whose files follow it as it runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuner.analysis.result import Result
from tuner.core.files import digest
from tuner.core.records import Launch
from tuner.engines.build import UNKNOWN_VERSION
from tuner.exports.files import copy_notice, placed, write_exports
from tuner.search.definition import Definition, StoredStudy
from tuner.storage.store import Store
from tuner.storage.workspace import Workspace
from tuner.study.plan import Plan
from tuner.study.progress import Clock, Progress
from tuner.study.scheduled import Scheduled
from tuner.study.stored import (
    as_stored,
    earlier_studies,
    stored_studies,
    with_earlier_noise,
    with_earlier_tries,
)
from tuner.study.study import Study


class ExportedStudy(Scheduled):
    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        store: Store,
        clock: Clock,
        progress: Progress,
        prior: Sequence[StoredStudy],
        folder: Path | None = None,
    ) -> None:
        """The `prior` studies steer its search, beside those that are stored under its output folder."""
        definition = as_stored(plan.definition, store)
        if not definition.predecessor and (notice := _why_a_new_study(definition, store)):
            progress.warning(notice)
        if definition.build.version.startswith(UNKNOWN_VERSION):
            progress.warning("the engine's command gives no version, so an upgrade shows only at a launch.")
        stored = earlier_studies(workspace.out, store)
        definition = with_earlier_tries(with_earlier_noise(definition, [*prior, *stored]), stored)
        copied = definition.predecessor and definition.predecessor.fingerprint
        earlier = [*prior, *(each for each in stored if each.definition.fingerprint != copied)]
        self.study = Study(definition, store, earlier)
        self._folder = folder or workspace.reports(definition.folder)
        super().__init__(self.study, replace(plan, definition=definition), workspace, clock, progress)
        self._notices: list[str] = []
        self.on_change()

    def on_launch(self, launch: Launch) -> None:
        self.progress.trial_changed(self.result, launch)

    def on_change(self) -> None:
        """Files are written as each trial ends, so that even a killed run leaves its best so far."""
        stop, launches = self.journal.stop, self.journal.launches
        verdict = self.study.verdict().model_copy(update={"running": not stop})
        result = placed(verdict, self._folder, self.workspace.out)
        # An earlier study's files stay in place until this one has something to say.
        has_news = stop or any(launch.state in ("complete", "pruned") for launch in launches)
        if has_news and (copy := write_exports(Path(result.folder or ""), result, with_report=bool(stop))):
            self._notices.append(copy_notice(copy))
            self.progress.warning(self._notices[-1])
        self.result: Result = result.model_copy(update={"notices": list(self._notices)})
        self.progress.study_changed(self.result, self.clock.seconds_left)


def _why_a_new_study(definition: Definition, store: Store) -> str | None:
    """Why this is not the study that ran last, since otherwise its trials would seem lost."""
    stored = (study.definition for study in stored_studies(store, definition.name))
    earlier = [each for each in stored if each.folder == definition.folder]
    if not earlier or earlier[-1].fingerprint == definition.fingerprint:
        return None
    old, new = earlier[-1].conditions, definition.conditions
    changed = ", ".join(key for key in old | new if digest(old.get(key)) != digest(new.get(key)))
    before, after = earlier[-1].concealed, definition.concealed
    if names := ", ".join(name for name in before if after.get(name, before[name]) != before[name]):
        changed += f" ({names})"
    return (
        f"this starts another study, because of a change in {changed}. The last one's trials are kept, "
        "its files are copied to a subfolder, and changing back resumes it."
    )
