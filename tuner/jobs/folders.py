"""A job's folder, and which of its files may be fetched."""

import os
import re
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from tuner.jobs.records import JobProgress, Refused

# Not the database, which is never whole in mid-run, nor the file that says where that is.
_SERVED = re.compile(r"job\.log|spec\.yaml|reports(/[^./][^/]*)+|trials(/[^./][^/]*)+\.log")


class JobFolder:
    def __init__(self, out: Path, job_id: str) -> None:
        self.path = out.absolute() / "jobs" / job_id
        self.log = self.path / "job.log"
        self.lock = self.path / "job.lock"
        self.progress_file = self.path / "progress.json"

    def progress(self) -> JobProgress:
        try:
            return JobProgress.model_validate_json(self.progress_file.read_bytes())
        except (OSError, ValidationError):
            return JobProgress()

    def files(self) -> list[str]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        names = (str(path.relative_to(self.path)) for path in paths)
        return sorted(name for name in names if self.file(name))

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
