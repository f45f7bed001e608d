"""The files that are sent with a job. Each waits in the inbox until one job takes it into its own folder."""

import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tuner.core.errors import BadInput, disk_errors
from tuner.core.files import safe_name, write_atomically
from tuner.jobs.records import FileRole, Refused, SentFile, Upload
from tuner.spec.schema import Spec

SENT = ".sent"  # the folder that holds them, which no route serves and no spec may name
SPEC_KEYS: dict[FileRole, str] = {
    "prompts": "workload.prompts",
    "trace": "workload.trace",
    "questions": "quality.file",
}
_KEPT_S = 86400
_LEFT_FREE = 500 * 10**6  # for the jobs that are running
_MOST_PARTS = 8


def files_named_by(spec: Spec) -> dict[FileRole, str]:
    named = {"prompts": spec.workload.prompts, "trace": spec.workload.trace, "questions": spec.quality.file}
    return {role: path for role in SPEC_KEYS if (path := named[role])}


def place_in_a_spec(role: FileRole) -> tuple[str, ...]:
    return tuple(SPEC_KEYS[role].split("."))


def paths_in(job_folder: Path, files: Mapping[FileRole, SentFile]) -> dict[FileRole, Path]:
    return {role: job_folder / SENT / role / file.name for role, file in files.items()}


class Waiting(NamedTuple):
    file: SentFile
    path: Path  # gone once a job has taken it


class Receiver:
    def __init__(self, stream: BinaryIO, limit_mb: int) -> None:
        self._stream, self._limit_mb = stream, limit_mb
        self.size, self.contents = 0, hashlib.sha256()

    def expect(self, more: int) -> None:
        if self.size + more > self._limit_mb * 10**6:
            raise Refused("too_large", f"the file is over this service's limit of {self._limit_mb:,} MB.")
        if shutil.disk_usage(self._stream.name).free - more < _LEFT_FREE:
            raise Refused("disk_full", "the service's disk has no room for the file. Remove old jobs.")

    def write(self, chunk: bytes) -> None:
        self.expect(len(chunk))
        self._stream.write(chunk)
        self.contents.update(chunk)
        self.size += len(chunk)

    def finish(self) -> None:
        self._stream.flush()
        os.fsync(self._stream.fileno())


class Inbox:
    def __init__(self, home: Path, limit_mb: int) -> None:
        self._folder, self._limit_mb = home.absolute() / SENT, limit_mb

    @contextmanager
    def receiving(self, typed_name: str) -> Iterator[tuple[str, Receiver]]:
        """Gives the id that the file has once the block has ended well."""
        file_id, name = secrets.token_hex(16), safe_path(typed_name)
        folder = self._folder / file_id
        try:
            with disk_errors(advice="Nothing was kept."):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                (folder / name).parent.mkdir(parents=True)
                with (folder / name).open("wb") as stream:
                    yield file_id, (receiver := Receiver(stream, self._limit_mb))
                record = SentFile(name=name, size=receiver.size, digest=receiver.contents.hexdigest())
                write_atomically(folder / ".record", record.model_dump_json())
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def upload(self, file_id: str) -> Upload:
        return Upload(id=file_id, **dict(self.find(file_id).file))

    def find(self, file_id: str) -> Waiting:
        """Its record outlasts the file's move, so that a submission can be sent twice."""
        folder = self._folder / file_id
        with suppress(OSError):
            if re.fullmatch("[0-9a-f]{32}", file_id):
                file = SentFile.model_validate_json((folder / ".record").read_bytes())
                return Waiting(file, folder / file.name)
        raise BadInput("the service has no such file. It keeps one for a day, unless a job takes it.")

    def hand_over(self, waiting: Mapping[FileRole, Waiting], job_folder: Path) -> None:
        require_unused(waiting)
        places = paths_in(job_folder, {role: each.file for role, each in waiting.items()})
        with disk_errors(job_folder, "Nothing was queued."):
            for role, place in places.items():
                (job_folder / SENT).mkdir(mode=0o700, parents=True, exist_ok=True)
                place.parent.mkdir(parents=True)
                shutil.move(waiting[role].path, place)

    def discard(self, waiting: Mapping[FileRole, Waiting]) -> None:
        for each in waiting.values():
            each.path.unlink(missing_ok=True)

    def remove_old(self) -> None:
        for folder in self._folder.glob("*"):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _KEPT_S:
                    shutil.rmtree(folder)


def require_unused(waiting: Mapping[FileRole, Waiting]) -> None:
    for each in waiting.values():
        if not each.path.exists():
            raise BadInput(f"{each.file.name} went to an earlier job. Send it again.")


def safe_path(typed: str) -> str:
    """Its folders stay, since a retune looks for a result's file by the end of its path."""
    parts = [part for part in re.split(r"[/\\]", typed) if part.strip(". ")][-_MOST_PARTS:]
    if not parts:
        raise BadInput("name: expected the file's name, such as requests.jsonl. Its ending tells its format.")
    return "/".join(part if _is_safe(part) else safe_name(part[-60:]) for part in parts)


def _is_safe(part: str) -> bool:
    return re.fullmatch(r"\w[\w ()+,.=@-]*", part) is not None and len(part.encode()) <= 200
