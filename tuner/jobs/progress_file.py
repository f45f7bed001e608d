"""Keeps a running job's progress in a file, so that watching it costs the job nothing."""

import contextlib
from typing import Any

from tuner.core.files import write_atomically
from tuner.core.launch import Launch
from tuner.jobs.folders import JobFolder
from tuner.jobs.records import JobProgress, LaunchLine
from tuner.jobs.summaries import progress_of
from tuner.report import phrases
from tuner.report.progress import PrintedProgress, changes_of
from tuner.results.result import Result


class ProgressFile(PrintedProgress):
    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self._folder = folder
        self._activity = ""
        # An earlier attempt's studies are shown until this one has opened them.
        resuming = {"running": True, "standing": "Resuming."}
        self._shown = {
            _study_key(study.model, study.device): study.model_copy(update=resuming)
            for study in folder.progress().studies
        }
        self._underway: dict[str, dict[int, LaunchLine]] = {}

    def preparing(self, text: str) -> None:
        super().preparing(text)
        self._save(text)

    def study_changed(self, result: Result, seconds_left: float | None) -> None:
        super().study_changed(result, seconds_left)
        self.show(result)

    def trial_changed(self, result: Result, launch: Launch) -> None:
        super().trial_changed(result, launch)
        name = phrases.launch_name(launch.number, launch.confirms)
        underway = self._underway.setdefault(_study_key(result.model, result.device.model_dump()), {})
        if launch.outcome:
            underway.pop(launch.number, None)
            self._activity = f"{name} has ended"
            return  # its study changes next
        underway[launch.number] = LaunchLine(
            **launch.model_dump(include={"number", "reason", "log"}),
            name=name,
            state="running",
            changes=changes_of(result, launch),
            outcome=launch.phase,
        )
        self._save(f"{name}: {launch.phase}")

    def show(self, result: Result) -> None:
        study = progress_of(result, self._folder.path)
        self._shown[_study_key(study.model, study.device)] = study
        self._save(self._activity)

    def _save(self, activity: str) -> None:
        self._activity = activity
        studies = []
        for key, study in self._shown.items():
            lines = {line.number: line for line in study.launches} | self._underway.get(key, {})
            studies.append(study.model_copy(update={"launches": [lines[number] for number in sorted(lines)]}))
        text = JobProgress(activity=activity, studies=studies).model_dump_json()
        with contextlib.suppress(OSError):  # the record is what matters, and it reports a full disk itself
            write_atomically(self._folder.progress_file, text)


def _study_key(model: str, device: dict[str, Any]) -> str:
    return f"{model} {device.get('name')} {device.get('memory_gib')}"
