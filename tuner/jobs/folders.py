"""A job's folder, and which of its files may be fetched."""

import contextlib
import os
import re
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from tuner.api.results import load_result
from tuner.core.errors import TunerError
from tuner.core.launch import Stop
from tuner.jobs.records import JobProgress, Refused
from tuner.report.study_files import write_exports
from tuner.results.result import Result

# Not the database, which is never whole in mid-run, nor the file that says where that is.
_SERVED = re.compile(r"job\.log|spec\.yaml|reports(/[^./][^/]*)+|trials(/[^./][^/]*)+\.log")


def as_cancelled(result: Result) -> Result:
    """A study that had ended stays as it is. One whose time was up was only paused, by the window."""
    has_ended = result.stop and result.stop.reason not in ("interrupted", "faults", "time")
    stop = Stop(reason="interrupted", message="its job was cancelled", is_final=True)
    return result if has_ended else result.with_stop(stop)


class JobFolder:
    def __init__(self, out: Path, job_id: str) -> None:
        self.path = out.absolute() / "jobs" / job_id
        self.log, self.lock = self.path / "job.log", self.path / "job.lock"
        self.progress_file = self.path / "progress.json"

    def progress(self) -> JobProgress:
        try:
            return JobProgress.model_validate_json(self.progress_file.read_bytes())
        except (OSError, ValidationError):
            return JobProgress()

    def mark_cancelled(self) -> None:
        """Its process only knew that it was told to stop, and wrote that it would resume."""
        for path in self.path.glob("reports/*/*/result.json"):
            with contextlib.suppress(TunerError, OSError):
                write_exports(path.parent, as_cancelled(load_result(path)))

    def files(self) -> list[str]:
        found = (Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        return sorted(name for path in found if self.file(name := str(path.relative_to(self.path))))

    def file(self, name: str) -> Path | None:
        """None for whatever is not served, as is all that a link leads to."""
        if not (name.isprintable() and _SERVED.fullmatch(name)):
            return None
        path = Path(os.path.realpath(self.path), name)
        return path if os.path.isfile(path) and os.path.realpath(path) == str(path) else None

    def open(self, name: str) -> BinaryIO | None:
        """In a job of one study, a bare name such as best.yaml will do."""
        folders = (path.relative_to(self.path) for path in self.path.glob("reports/*/*/"))
        is_bare = "/" not in name and not self.file(name)
        names = sorted(f"{folder}/{name}" for folder in folders) if is_bare else [name]
        found = {each: path for each in names if (path := self.file(each))}
        if len(found) > 1:
            raise Refused("conflict", f"the job has several studies. Choose from: {', '.join(found)}.")
        try:
            return found.popitem()[1].open("rb") if found else None
        except FileNotFoundError:
            return None
