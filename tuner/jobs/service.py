"""All that the job service does, with nothing of HTTP."""

import itertools
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sql
import yaml

from tuner.api.export import export_point
from tuner.api.results import load_result
from tuner.core import units
from tuner.core.errors import BadInput, TunerError, disk_errors
from tuner.core.files import try_lock
from tuner.core.text import decoded
from tuner.core.version import __version__
from tuner.deploy.formats.document import Origin
from tuner.deploy.into.export_into import MEASURED_IMAGE, UsersFile
from tuner.execution.builds import check_installed
from tuner.jobs import admission, allowed, pasted
from tuner.jobs.best_configs import all_bests, best_for
from tuner.jobs.cancellation import as_cancelled
from tuner.jobs.dispatcher import Dispatcher
from tuner.jobs.folders import JobFolder
from tuner.jobs.migrations import OldSummaries
from tuner.jobs.queue import Queue
from tuner.jobs.records import (
    Answer,
    Best,
    ChangedFile,
    Checked,
    Entry,
    FileRole,
    Job,
    JobProgress,
    JobState,
    Refused,
    Removed,
    StudySummary,
    Submission,
)
from tuner.jobs.removal import Removal
from tuner.jobs.sent_files import Inbox
from tuner.jobs.settings import load_settings
from tuner.jobs.summaries import answer_of
from tuner.jobs.webhook import announce_endings
from tuner.results.result import Result
from tuner.spec.overrides import parse_assignments
from tuner.storage.database import database_url

Queued = tuple[Job, bool]  # and whether it is new
FileIds = Mapping[FileRole, str]
_REMOVAL_EVERY_S = 3600


class JobService:
    def __init__(
        self, config: Path | None, window: str | None, out: Path, storage: str | None, ray_address: str | None
    ) -> None:
        self._settings = load_settings(config, window)
        self._out = out
        self._is_local = not ray_address
        self.home = out / "service"
        self.inbox = Inbox(self.home, self._settings.file_limit_mb)
        own = sql.URL.create("sqlite", database=str(self.home.absolute() / "queue.db"))
        self._queue = Queue(database_url(storage) if storage else own)
        self._old_summaries = OldSummaries(self._result_of)
        self._removal = Removal(self._queue, self._ranked_jobs, out, list(self._settings.engines))
        self._dispatcher = Dispatcher(self._queue, self._settings, out, ray_address)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Takes the folder and the queue for this service alone."""
        with disk_errors(self.home, "Choose another with --out.", BadInput):
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (lock := try_lock(self.home / "service.lock")) is None:
                raise BadInput(f"a service is already running in {self._out}. Give this one another --out.")
        with open(lock, "rb"), closing(self._queue):
            self._queue.open()
            yield

    def work(self, stop: threading.Event) -> None:
        """Runs jobs until `stop` is set, and leaves the unfinished ones to be resumed."""
        if webhook := self._settings.webhook:
            threading.Thread(target=announce_endings, args=(self._queue, webhook, stop), daemon=True).start()
        threading.Thread(target=self._remove_what_is_old, args=(stop,), daemon=True).start()
        self._dispatcher.run(stop)

    def warnings(self) -> Iterator[str]:
        for name, engine in self._settings.engines.items():
            try:
                if self._is_local:
                    check_installed(engine.as_in_a_spec)
            except BadInput as error:
                yield f"jobs on the engine '{name}' will fail: {error.cause} See `engines` in --config."

    def describe(self) -> dict[str, Any]:
        settings = self._settings
        flags = [*allowed.FLAGS, *allowed.NAMING_FLAGS]
        return {
            "version": __version__,
            "engines": [{"name": name, "kind": engine.kind} for name, engine in settings.engines.items()],
            "allow": {key: names or [] for key, names in settings.allow},
            "allowed_by_default": {"flags": flags, "env": allowed.VARIABLES},
            "time_zone": time.strftime("%Z"),
            "hold": self._dispatcher.why_waiting,
        } | settings.model_dump(include={"window", "jobs_at_once", "queue_limit", "file_limit_mb", "devices"})

    def submit_spec(
        self, raw: bytes, engine: str | None, key: str | None, assignments: list[str], files: FileIds
    ) -> Queued:
        sent = self._waiting(files)
        return self._enqueue(self._admit(raw, assignments, engine, sent), key, sent)

    def submit_retune(
        self, raw: bytes, engine: str | None, key: str | None, files: FileIds, **options: Any
    ) -> Queued:
        sent = self._waiting(files)
        return self._enqueue(admission.admit_result(raw, options, engine, self._settings, sent), key, sent)

    def check(self, raw: bytes, engine: str | None, pick: int, files: FileIds) -> Checked:
        found = Checked()
        try:
            text = decoded(raw, admission.SUBMITTED)
            found = pasted.imported(text, pick, self._settings.allow.secrets or ()) or found
            self._admit(found.spec.encode() if found.spec else raw, [], engine, self._waiting(files))
        except BadInput as error:
            return found.model_copy(update={"problems": admission.problems_in(error)})
        return found

    def jobs(self, states: Sequence[JobState], offset: int, limit: int) -> list[Job]:
        found = itertools.islice(self._queue.newest_first(*states), offset, offset + limit)
        return [self._with_activity(job) for job in found]

    def job(self, job_id: str) -> Job:
        return self._with_activity(self._stored(job_id))

    def cancel(self, job_id: str) -> Job:
        job = self._dispatcher.cancel(self._stored(job_id).id)
        if job.state in ("done", "failed"):
            raise Refused("conflict", f"the job has already ended: it is {job.state}.")
        return self._with_activity(job)

    def progress(self, job_id: str) -> tuple[bytes, str | None]:
        """A `JobProgress` as JSON, and a stamp that changes with it."""
        try:
            with self._folder(job_id).progress_file.open("rb") as file:
                status = os.fstat(file.fileno())
                return file.read(), f"{status.st_mtime_ns}-{status.st_size}"
        except FileNotFoundError:
            return JobProgress().model_dump_json().encode(), None

    def files(self, job_id: str) -> list[str]:
        return self._folder(job_id).files()

    def open_file(self, job_id: str, name: str) -> BinaryIO:
        if file := self._folder(job_id).open(name):
            return file
        state = self._stored(job_id).state
        raise Refused("not_found", f"the job has no such file. It is {state}; files/ lists them.")

    def best(
        self, model: str, device: str | None, name: str | None, engine: str | None
    ) -> tuple[Job, Entry, Result]:
        found = best_for(self._ranked_jobs(), model, device, name, engine)
        if found is None:
            done = itertools.islice(self._queue.newest_first("done"), 10)
            latest = dict.fromkeys(f"{', '.join(j.models)} (name {j.name}, engine {j.engine})" for j in done)
            listed = "; ".join(latest) or "none"
            raise Refused("not_found", f"no job has ended with a config for that. The latest: {listed}.")
        job = self._stored(found.job)
        return job, found, self._result_of(job, found.summary)

    def bests(self) -> list[Best]:
        return all_bests(self._ranked_jobs())

    def result(self, job_id: str, place: int) -> Result:
        job = self.job(job_id)
        if not 0 <= place < len(job.studies):
            raise Refused("not_found", f"the job has {len(job.studies)} studies, counted from 0.")
        return self._result_of(job, job.studies[place])

    def answer(self, job_id: str, place: int) -> Answer:
        return answer_of(self.result(job_id, place))

    def into(
        self, job_id: str, place: int, raw: bytes, name: str, container: str | None, *, moves_image: bool
    ) -> ChangedFile:
        """The file is kept nowhere, since it may hold secrets."""
        file, notes = UsersFile(decoded(raw, name), Origin(name)), list[str]()
        image = MEASURED_IMAGE if moves_image else None
        result = self.result(job_id, place)
        text = export_point(result, into=file, service=container, image=image, on_note=notes.append)
        return ChangedFile(text=text, is_changed=text != file.text, notes=notes)

    def submitted(self, job_id: str) -> dict[str, str]:
        submission = self._queue.submission(self._stored(job_id).id)
        spec = submission.content.get("spec", {}) if submission.retune else submission.content
        texts = {"spec": yaml.safe_dump(spec, sort_keys=False)}
        for key in ("workload", "slo"):
            if key in spec:
                texts[key] = yaml.safe_dump(spec[key], default_flow_style=True, width=1000).strip("{}\n")
        return texts

    def remove(self, job_id: str, *, force: bool = False) -> Job:
        job = self._stored(job_id)
        self._removal.of_job(job, force=force)
        return job

    def remove_older_than(self, age: str) -> Removed:
        try:
            seconds = units.seconds(age)
        except ValueError as error:
            raise BadInput(f"older_than: {error}") from None
        return self._removal.by_age(seconds)

    def _remove_what_is_old(self, stop: threading.Event) -> None:
        age_s = self._settings.keep_jobs
        while not stop.is_set():
            self.inbox.remove_old()
            with suppress(TunerError):  # the next round tries again
                if age_s:
                    self._removal.by_age(age_s)
            stop.wait(min(age_s or _REMOVAL_EVERY_S, _REMOVAL_EVERY_S))

    def _ranked_jobs(self) -> list[Job]:
        """Those that may hold a best config."""
        return [self._old_summaries.completed(job) for job in self._queue.newest_first("done", "failed")]

    def _result_of(self, job: Job, study: StudySummary) -> Result:
        if not (path := JobFolder(self._out, job.id).file(f"{study.folder}/result.json")):
            if job.state in ("done", "failed") and study.trials:
                raise Refused("removed", f"the files of job {job.id} were removed.")
            raise Refused("not_found", "no trial of that study has ended.")
        result = load_result(path).model_copy(update={"running": study.running and job.state == "running"})
        return as_cancelled(result) if job.state == "cancelled" else result

    def _waiting(self, files: FileIds) -> admission.Sent:
        return {role: self.inbox.find(file_id) for role, file_id in files.items()}

    def _admit(
        self, raw: bytes, assignments: Sequence[str], engine: str | None, sent: admission.Sent
    ) -> Submission:
        overrides = parse_assignments(assignments)
        return admission.admit_spec(raw, overrides, engine, self._settings, sent, is_local=self._is_local)

    def _enqueue(self, submission: Submission, key: str | None, sent: admission.Sent) -> Queued:
        furnished: list[Path] = []

        def furnish(job_id: str) -> None:
            furnished.append(JobFolder(self._out, job_id).path)
            self.inbox.hand_over(sent, furnished[0])

        try:
            job, is_new = self._queue.add(submission, key, self._settings.queue_limit, furnish)
        except TunerError:
            for folder in furnished:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        self.inbox.discard(sent)  # the copies of a submission that was sent twice
        self._dispatcher.wake.set()
        return self._with_activity(job), is_new

    def _stored(self, job_id: str) -> Job:
        job = self._queue.get(job_id) if re.fullmatch("[0-9a-f]+", job_id) else None
        if job is None:
            raise Refused("not_found", "there is no such job.")
        return job

    def _folder(self, job_id: str) -> JobFolder:
        return JobFolder(self._out, self._stored(job_id).id)

    def _with_activity(self, job: Job) -> Job:
        """With what the queue does not store: what it waits for, or how far it is."""
        why_waiting = self._dispatcher.why_waiting
        if job.state == "queued":
            message = "; ".join(filter(None, (job.message, why_waiting))) or "waiting for its turn"
            return job.model_copy(update={"message": message})
        if job.state != "running":
            return job
        progress = JobFolder(self._out, job.id).progress()
        message = "stopping its engines" if job.cancelling else why_waiting or progress.activity or "starting"
        return job.model_copy(update={"message": message, "studies": progress.summaries})
