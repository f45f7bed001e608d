"""Talks to a service: submits, follows and fetches."""

import re
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from tuner.commands.jobs.records import ENDED, ID_LENGTH, Job
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import write_atomically
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import without_passwords
from tuner.exports.files import FILES, copy_notice, keep_superseded
from tuner.exports.loading import result_in

_POLL_S = 1.0
_TRIES = 4


class Unavailable(MachineFault):
    """It may answer later."""


def is_loopback(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


class ServiceClient:
    def __init__(self, url: str, token: str, say: Callable[[str], None]) -> None:
        url = url.rstrip("/") if "://" in url else f"http://{url}"
        self._url, self._say = without_passwords(url), say
        try:
            if not re.match("https?://[^/]", url):
                raise ValueError
            headers = {"Authorization": f"Bearer {token}"}
            self._http = httpx.Client(
                base_url=url, headers=headers, timeout=30, trust_env=not is_loopback(url)
            )
        except UnicodeError:
            raise BadInput("TUNER_TOKEN is not ASCII, so it is no service's token.") from None
        except (ValueError, httpx.InvalidURL):
            raise BadInput("--url: expected a URL such as http://127.0.0.1:8765.") from None

    def submit(
        self, route: str, body: bytes, options: Mapping[str, Any], key: str | None
    ) -> tuple[Job, bool]:
        """The job, and whether it is new. It always has a key, so that it is safe to send again."""
        if key is not None and not (key.strip() == key and key and key.isascii() and key.isprintable()):
            raise BadInput("--key: expected printable ASCII, such as a commit's hash. Is a variable not set?")
        request = {
            "content": body,
            "params": {name: value for name, value in options.items() if value},
            "headers": {"Idempotency-Key": key or uuid.uuid4().hex},
        }
        answer = self._patiently("POST", route, tries=_TRIES, **request)
        return Job(**self._json(answer)), answer.status_code == 201

    def jobs(self) -> list[Job]:
        return [Job(**each) for each in self._json(self._send("GET", "/api/jobs"))]

    def job(self, job_id: str, method: str = "GET") -> Job:
        if 0 < len(job_id) < ID_LENGTH and (
            ids := [job.id for job in self.jobs() if job.id.startswith(job_id)]
        ):
            if len(ids) > 1:
                raise BadInput(f"several jobs start with {job_id}: {', '.join(ids)}.")
            [job_id] = ids
        return Job(**self._json(self._send(method, _route(job_id))))

    def follow(self, job_id: str) -> Job:
        """Shows its log until it ends. It waits for a service that has gone away, since jobs outlast that."""
        offset, shown = 0, ""
        while True:
            job = Job(**self._json(self._patiently("GET", _route(job_id))))
            if job.started_at:
                log = self._patiently(
                    "GET", _route(job_id, "job.log"), params={"offset": offset}, may_lack=True
                )
                lines = log.content[: log.content.rfind(b"\n") + 1] if log.is_success else b""
                offset += len(lines)
                for line in lines.decode(errors="replace").splitlines():
                    self._say(line)
            if job.state in ENDED:
                return job
            if job.state == "queued" and job.message != shown:
                self._say(shown := job.message)
            time.sleep(_POLL_S)

    def fetch(self, job: Job, out: Path) -> list[Path]:
        """Lays its exports and logs out as a run would. An earlier result is kept in a copy."""
        names = self._json(self._patiently("GET", _route(job.id, "")))
        wanted = [
            n for n in names if n.startswith(("reports/", "trials/")) and ".." not in PurePosixPath(n).parts
        ]
        written = []
        try:
            # result.json first, since it says whose files a folder holds.
            for name in sorted(wanted, key=lambda name: not name.endswith("/result.json")):
                content, path = self._patiently("GET", _route(job.id, name)).content, out / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.name == "result.json":
                    if copy := keep_superseded(path.parent, result_in(content, name)):
                        self._say(copy_notice(copy))
                    for stale in (
                        each for each in FILES if f"{name.rpartition('/')[0]}/{each}" not in wanted
                    ):
                        (path.parent / stale).unlink(missing_ok=True)
                write_atomically(path, content, executable=path.suffix == ".sh")
                written.append(path)
        except OSError as error:
            raise MachineFault(
                f"can't write to {out}: {error.strerror}. The service keeps the files."
            ) from None
        return written

    def _patiently(
        self, method: str, route: str, *, tries: int | None = None, **request: Any
    ) -> httpx.Response:
        failures = 0
        while True:
            try:
                return self._send(method, route, **request)
            except Unavailable as error:
                if (failures := failures + 1) == tries:
                    raise
                if failures == 1:
                    self._say(f"{error} Trying again.")
                time.sleep(_POLL_S)

    def _send(self, method: str, route: str, *, may_lack: bool = False, **request: Any) -> httpx.Response:
        try:
            answer = self._http.request(method, route, **request)
        except httpx.HTTPError as error:
            raise Unavailable(
                f"no service answers at {self._url} ({str(error) or type(error).__name__})."
            ) from None
        if answer.is_success or (may_lack and answer.status_code == 404):
            return answer
        try:
            said = str(answer.json()["detail"])
        except (ValueError, LookupError, TypeError):
            said = f"{self._url} answered with status {answer.status_code}."
        if answer.status_code in (502, 503, 504):
            raise Unavailable(said)
        raise MachineFault(said) if answer.status_code == 429 or answer.is_server_error else BadInput(said)

    def _json(self, answer: httpx.Response) -> Any:
        try:
            return answer.json()
        except ValueError:
            raise BadInput(f"{self._url} is not a tuner service.") from None


def _route(job_id: str, file: str | None = None) -> str:
    return f"/api/jobs/{quote(job_id or '-', safe='')}" + ("" if file is None else f"/files/{quote(file)}")
