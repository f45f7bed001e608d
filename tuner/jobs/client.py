"""Talks to a service: submits, follows and fetches."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from tuner.api.results import load_result
from tuner.core.errors import BadDocument, BadInput, Interrupted, MachineFault, Mistake, disk_errors
from tuner.core.files import write_atomically
from tuner.core.hosts import is_loopback_host
from tuner.core.secrets import without_passwords
from tuner.deploy.exports.served import CommittedYaml
from tuner.jobs.local_source import read_source, with_own_paths
from tuner.jobs.records import ENDED, ID_LENGTH, UNFINISHED, FileRole, Job, Removed
from tuner.jobs.sent_files import SPEC_KEYS
from tuner.report.html.index import write_index
from tuner.report.study_files import copy_notice, files_in, keep_superseded
from tuner.results.reading import result_in
from tuner.results.result import Result
from tuner.results.retuning import Retuning

_POLL_S = 1.0
_TRIES = 4
_CHUNK = 2**20
_WHILE_IT_READS = httpx.Timeout(30, read=1000)  # the service reads a job's files before it answers


class Unavailable(MachineFault):
    """It may answer later."""


@dataclass(frozen=True)
class _Contents:
    """Of a file, which each try reads from its start."""

    path: Path

    def __iter__(self) -> Iterator[bytes]:
        with disk_errors(advice="Nothing was queued.", kind=BadInput), self.path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK), b"")


def require_a_plain_key(key: str | None) -> None:
    if key is not None and not (key.strip() == key and key and key.isascii() and key.isprintable()):
        raise BadInput("--key: expected printable ASCII, such as a commit's hash. Is a variable not set?")


def is_loopback(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


class ServiceClient:
    def __init__(self, url: str, token: str, say: Callable[[str], None]) -> None:
        url = url.rstrip("/") if "://" in url else f"http://{url}"
        self._url, self._say = without_passwords(url), say
        self._sent: dict[str, dict[FileRole, Path]] = {}  # by job
        try:
            if not re.match("https?://[^/]", url):
                raise ValueError
            headers, uses_proxy = {"Authorization": f"Bearer {token}"}, not is_loopback(url)
            self._http = httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=uses_proxy)
        except UnicodeError:
            raise BadInput("TUNER_TOKEN is not ASCII, so it is no service's token.") from None
        except (ValueError, httpx.InvalidURL):
            raise BadInput("--url: expected a URL such as http://127.0.0.1:8765.") from None

    def submit(self, source: str, sets: list[str], key: str | None, **options: Any) -> tuple[Job, bool]:
        """The job, and whether it is new. `sets` are from `--set`, and `options` are /api/retunes'."""
        require_a_plain_key(key)
        order = read_source(source, sets, options)
        ids = self._send_files(order.files)
        in_place = [f"{SPEC_KEYS[r]}={json.dumps(str(p))}" for r, p in order.files.items() if r not in ids]
        query = order.query | {"set": [*order.query["set"], *in_place]} | ids
        params = {name: value for name, value in query.items() if value}
        # It always has a key, so that it is safe to send again.
        headers = {"Idempotency-Key": key or uuid.uuid4().hex}
        request = {"content": order.body, "params": params, "headers": headers, "timeout": _WHILE_IT_READS}
        answer = self._retrying("POST", order.route, tries=_TRIES, origin=source, **request)
        job = Job(**self._json(answer))
        self._sent[job.id] = {role: path for role, path in order.files.items() if role in ids}
        return job, answer.status_code == 201

    def _send_files(self, files: Mapping[FileRole, Path]) -> dict[str, str]:
        """Returns the id of each. One in a folder that the service reads from is left to it."""
        if not files:
            return {}
        about = self._json(self._retrying("GET", "/api/service", tries=_TRIES))
        ids: dict[str, str] = {}
        for role, path in files.items():
            if any(map(path.resolve().is_relative_to, about["allow"]["paths"])):
                continue
            size_mb, limit_mb = path.stat().st_size / 10**6, about.get("file_limit_mb", 0)
            if size_mb > limit_mb:
                raise BadInput(f"{path} has {size_mb:,.0f} MB, and this service takes up to {limit_mb:,}.")
            name = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path.name
            self._say(f"sending {name} ({size_mb:,.1f} MB)")
            request = {"params": {"name": name}, "content": _Contents(path), "timeout": _WHILE_IT_READS}
            ids[role] = self._json(self._retrying("POST", "/api/files", tries=_TRIES, **request))["id"]
        return ids

    def jobs(self) -> list[Job]:
        return [Job(**each) for each in self._json(self._send("GET", "/api/jobs"))]

    def job(self, job_id: str, *, cancel: bool = False, remove: bool = False, force: bool = False) -> Job:
        is_short = 0 < len(job_id) < ID_LENGTH
        if is_short and (ids := [job.id for job in self.jobs() if job.id.startswith(job_id)]):
            if len(ids) > 1:
                raise BadInput(f"several jobs start with {job_id}: {', '.join(ids)}.")
            [job_id] = ids
        params = {name: "true" for name, is_on in (("remove", remove), ("force", force)) if is_on}
        return Job(
            **self._json(self._send("DELETE" if cancel or remove else "GET", _route(job_id), params=params))
        )

    def remove_older_than(self, age: str) -> Removed:
        return Removed(**self._json(self._send("DELETE", f"/api/jobs?{httpx.QueryParams(older_than=age)}")))

    def wait_for(
        self, job: Job, out: Path, source: str | None = None
    ) -> tuple[Job, list[Result], list[Retuning]]:
        """Follows it to its end, and fetches its files. `source` is what was submitted."""
        again = f"`tuner jobs {job.id} --wait`"
        if (local := out / "trials" / job.name / "run.lock").exists():
            raise BadInput(f"its files would replace the study in {local.parent}. Use {again} with --out.")
        retuned = load_result(source) if source and job.kind == "retune" else None
        committed = CommittedYaml(retuned, retuned.best) if retuned and retuned.best else None
        try:
            job = self._follow(job.id)
            out = _folder_for(job, out)
            with disk_errors(out, "The service keeps the files."):
                files = self._fetch(job, out)
                results = _fetched_results(job, out, files)
                if results and committed:
                    committed.keep_if_alike(Path(results[0].folder or "", "best.yaml"))
                if results:
                    write_index(out, results)
        except KeyboardInterrupt:
            raise Interrupted(f"the job goes on. {again} follows it again, and --cancel stops it.") from None
        return job, results, [_retuning_in(path, out) for path in files if path.name == "retune.json"]

    def _follow(self, job_id: str) -> Job:
        """Shows its log until it ends. It waits for a service that has gone away, since jobs outlast that."""
        log_route = _route(job_id, "job.log")
        offset = 0
        shown = ""
        while True:
            job = Job(**self._json(self._retrying("GET", _route(job_id))))
            if job.started_at:
                log = self._retrying("GET", log_route, params={"offset": offset}, may_lack=True)
                lines = log.content[: log.content.rfind(b"\n") + 1] if log.is_success else b""
                offset += len(lines)
                for line in lines.decode(errors="replace").splitlines():
                    self._say(line)
            if job.state in ENDED:
                return job
            if job.state == "queued" and job.message != shown:
                shown = job.message
                self._say(shown)
            time.sleep(_POLL_S)

    def _fetch(self, job: Job, out: Path) -> list[Path]:
        """Lays its exports and logs out as a run would. An earlier result is kept in a copy."""
        names = self._json(self._retrying("GET", _route(job.id, "")))
        wanted = [n for n in names if n.startswith(("reports/", "trials/")) and ".." not in Path(n).parts]
        # result.json first, since it says whose files a folder holds.
        for name in sorted(wanted, key=lambda name: not name.endswith("/result.json")):
            content, path = self._retrying("GET", _route(job.id, name)).content, out / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.name == "result.json":
                content = with_own_paths(content, self._sent.get(job.id, {}))
                if copy := keep_superseded(path.parent, result_in(content, name)):
                    self._say(copy_notice(copy))
                for earlier in files_in(path.parent):
                    if earlier.relative_to(out).as_posix() not in wanted:
                        earlier.unlink()
            write_atomically(path, content, executable=path.suffix == ".sh")
        return [out / name for name in wanted]

    def _retrying(self, method: str, route: str, *, tries: int = 0, **request: Any) -> httpx.Response:
        failures = 0
        while True:
            try:
                return self._send(method, route, **request)
            except Unavailable as error:
                failures += 1
                if failures == tries:
                    raise
                if failures == 1:
                    self._say(f"{error} Trying again.")
                time.sleep(_POLL_S)

    def _send(
        self, method: str, route: str, *, may_lack: bool = False, origin: str = "", **request: Any
    ) -> httpx.Response:
        try:
            answer = self._http.request(method, route, **request)
        except httpx.HTTPError as error:
            why = str(error) or type(error).__name__
            raise Unavailable(f"no service answers at {self._url} ({why}).") from None
        if answer.is_success or (may_lack and answer.status_code == 404):
            return answer
        try:
            said, problems = str(answer.json()["detail"]), answer.json().get("problems", [])
            mistakes = [Mistake(origin, each["line"], each["message"]) for each in problems]
        except (ValueError, LookupError, TypeError):
            said, mistakes = f"{self._url} answered with status {answer.status_code}.", []
        if any(mistake.line for mistake in mistakes):
            raise BadDocument(*mistakes)  # under the name that the user knows the file by
        if answer.status_code in (502, 503, 504):
            raise Unavailable(said)
        raise MachineFault(said) if answer.status_code == 429 or answer.is_server_error else BadInput(said)

    def _json(self, answer: httpx.Response) -> Any:
        try:
            return answer.json()
        except ValueError:
            raise BadInput(f"{self._url} is not a tuner service.") from None


def _folder_for(job: Job, out: Path) -> Path:
    """What was cut short must not replace what an earlier job finished."""
    if job.state == "cancelled":
        return out / "cancelled" / job.id
    if job.verdict == UNFINISHED:
        return out / UNFINISHED / job.id
    return out


def _retuning_in(path: Path, out: Path) -> Retuning:
    """With its paths as they are here."""
    found = Retuning(**json.loads(path.read_bytes()), folder=str(path.parent), out=str(out))
    if not (found.search and found.search.folder):
        return found
    search = found.search.model_copy(update={"folder": str(out / found.search.folder)})
    return found.model_copy(update={"search": search})


def _fetched_results(job: Job, out: Path, files: list[Path]) -> list[Result]:
    paths = (out / f"{study.folder}/result.json" for study in job.studies)
    return [load_result(path) for path in paths if path in files]


def _route(job_id: str, file: str | None = None) -> str:
    return f"/api/jobs/{quote(job_id or '-', safe='')}" + ("" if file is None else f"/files/{quote(file)}")
