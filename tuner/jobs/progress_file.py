"""Keeps a running job's progress in a file, so that watching it costs the job nothing."""

import contextlib
import os
from collections.abc import Iterator

from tuner.core.files import write_atomically
from tuner.core.launch import Launch
from tuner.jobs.folders import JobFolder
from tuner.jobs.needs import standing_of
from tuner.jobs.records import Dot, JobProgress, LaunchLine, StudyProgress
from tuner.report import phrases
from tuner.report.html.charts import USUAL_AXES, usual_axes
from tuner.report.progress import PrintedProgress, changes_of
from tuner.results.result import Result


class ProgressFile(PrintedProgress):
    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self._folder, self._activity = folder, ""
        # An earlier attempt's studies are shown until this one has opened them.
        resuming = {"running": True, "standing": "Resuming."}
        self._shown = {_study_key(s): s.model_copy(update=resuming) for s in folder.progress().studies}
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
        underway = self._underway.setdefault(_study_key(result), {})
        if launch.outcome:
            underway.pop(launch.number, None)
            self._activity = f"{name} has ended"
            return  # its study changes next
        known, changes = launch.model_dump(include={"number", "reason", "log"}), changes_of(result, launch)
        line = LaunchLine(**known, name=name, state="running", changes=changes, outcome=launch.phase)
        underway[launch.number] = line
        self._save(f"{name}: {launch.phase}")

    def show(self, result: Result) -> None:
        self._shown[_study_key(result)] = _study(result, self._folder)
        self._save(self._activity)

    def _save(self, activity: str) -> None:
        self._activity, studies = activity, []
        for place, study in self._shown.items():
            lines = {line.number: line for line in study.launches} | self._underway.get(place, {})
            studies.append(study.model_copy(update={"launches": [lines[number] for number in sorted(lines)]}))
        text = JobProgress(activity=activity, studies=studies).model_dump_json()
        with contextlib.suppress(OSError):  # the record is what matters, and it reports a full disk itself
            write_atomically(self._folder.progress_file, text)


def _study_key(study: Result | StudyProgress) -> str:
    return f"{study.model} {study.device.get('name')} {study.device.get('memory_gib')}"


def _study(result: Result, folder: JobFolder) -> StudyProgress:
    x, y = usual_axes([*result.objectives, *USUAL_AXES])
    return StudyProgress(
        **result.model_dump(include={"model", "device", "verdict", "slo"}),
        folder=result.folder and os.path.relpath(result.folder, folder.path),
        running=result.running,
        exit_status=result.exit_status,
        trials=sum(trial.state in ("complete", "pruned") for trial in result.trials),
        trial_limit=result.trial_limit,
        standing=phrases.status_line(result, can_resume=False),
        best=phrases.figures(result, result.best) if result.best else None,
        gain=str(result.gain) if result.gain else None,
        **standing_of(result),
        axes=(x, y),
        points=list(_dots(result, x, y)),
        launches=list(_lines(result)),
    )


def _dots(result: Result, x: str, y: str) -> Iterator[Dot]:
    """A point on the front has its confirmed figures."""
    front = {(point.trial, point.amount): point for point in result.front}
    for trial in (trial for trial in result.trials if trial.state == "complete"):
        for point in trial.points:
            chosen = front.get((trial.number, point.amount))
            metrics, role = (chosen or point).metrics, "baseline" if trial.is_baseline else "other"
            role = role if chosen is None else "best" if chosen == result.best else "front"
            if x in metrics and y in metrics:
                place = {"trial": trial.number, "load": str(point.load), "x": metrics[x], "y": metrics[y]}
                yield Dot.model_validate(place | {"role": role})


def _lines(result: Result) -> Iterator[LaunchLine]:
    for each in (*result.trials, *result.confirmations):
        outcome = each.phase or "waiting for devices"
        if each.state != "running":
            outcome = phrases.ending(each.state, each.points, each.failure, stopped_early=each.stopped_early)
        known = each.model_dump(include={"number", "state", "reason", "log"})
        name = phrases.launch_name(each.number, each.confirms)
        changes = phrases.changes(result, each.flags, each.env)
        yield LaunchLine(**known, name=name, changes=changes, outcome=outcome)
