"""The routes that follow and cancel jobs, and give out what they made."""

import itertools
import mimetypes
import os
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from tuner.commands.jobs import allowed
from tuner.commands.jobs.dispatcher import Dispatcher
from tuner.commands.jobs.folders import JobFolder
from tuner.commands.jobs.lookup import current_best
from tuner.commands.jobs.records import Job, JobProgress, JobState
from tuner.core.version import __version__
from tuner.exports.formats import export_point
from tuner.exports.loading import load_result
from tuner.service.web import Service

router = APIRouter()
_CHUNK = 2**18


def _job(service: Service, job_id: str) -> Job:
    if not (job := re.fullmatch("[0-9a-f]+", job_id) and service.queue.get(job_id)):
        raise HTTPException(404, "there is no such job.")
    return job


KnownJob = Annotated[Job, Depends(_job)]


def as_it_stands(service: Dispatcher, job: Job) -> Job:
    if job.state == "queued":
        waiting = "; ".join(filter(None, (job.message, service.hold))) or "waiting for its turn"
        return job.model_copy(update={"message": waiting})
    if job.state != "running":
        return job
    progress = JobFolder(service.out, job.id).progress()
    activity = "stopping its engines" if job.cancelling else service.hold or progress.activity or "starting"
    return job.model_copy(update={"message": activity, "studies": progress.summaries})


@router.get("/service")
async def describe_the_service(service: Service) -> dict[str, Any]:
    """Its `engines`, its `window`, the operator's `allow` lists, and any `hold` on starting jobs."""
    settings = service.settings
    return {
        "version": __version__,
        "engines": [{"name": name, "kind": engine.kind} for name, engine in settings.engines.items()],
        "allow": {key: names or [] for key, names in settings.allow},
        "allowed_by_default": {"flags": [*allowed.FLAGS, *allowed.NAMING_FLAGS], "env": allowed.VARIABLES},
        "time_zone": time.strftime("%Z"),
        "hold": service.hold,
    } | settings.model_dump(include={"window", "jobs_at_once", "queue_limit", "devices"})


@router.get("/jobs")
def list_jobs(
    service: Service,
    state: Annotated[list[JobState] | None, Query(description="Only these.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[Job]:
    """The newest first."""
    jobs = itertools.islice(service.queue.newest_first(*state or ()), offset, offset + limit)
    return [as_it_stands(service, job) for job in jobs]


@router.get("/jobs/{job_id}")
def get_a_job(service: Service, job: KnownJob) -> Job:
    """Its `state` is queued, running, done, failed or cancelled. Done means an `exit_status` of 0."""
    return as_it_stands(service, job)


@router.delete("/jobs/{job_id}")
def cancel_a_job(service: Service, job: KnownJob) -> Job:
    """A running job is `cancelling` until its engines are gone. Its files are kept."""
    job = service.cancel(job.id)
    if job.state in ("done", "failed"):
        raise HTTPException(409, f"the job has already ended: it is {job.state}.")
    return as_it_stands(service, job)


@router.get("/jobs/{job_id}/progress", response_model=JobProgress)
def get_progress(
    service: Service, job: KnownJob, if_none_match: Annotated[str | None, Header()] = None
) -> Response:
    """Each study's points and launches so far. With its last `ETag`, the answer is 304 until that changes."""
    try:
        with JobFolder(service.out, job.id).progress_file.open("rb") as file:
            status = os.fstat(file.fileno())
            tag = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"'}
            is_known = if_none_match == tag["ETag"]
            return Response(
                None if is_known else file.read(), 304 if is_known else 200, tag, "application/json"
            )
    except FileNotFoundError:
        return Response(JobProgress().model_dump_json(), media_type="application/json")


@router.get("/jobs/{job_id}/files", include_in_schema=False)
@router.get("/jobs/{job_id}/files/")
def list_files(service: Service, job: KnownJob) -> list[str]:
    """The paths of its exports and logs."""
    return JobFolder(service.out, job.id).files()


@router.get("/jobs/{job_id}/files/{path:path}", response_class=Response)
def get_a_file(
    service: Service,
    job: KnownJob,
    path: str,
    offset: Annotated[int, Query(description="From this byte on. Below 0, it counts from the end.")] = 0,
) -> Response:
    """In a job of one study, a bare name such as best.yaml will do."""
    folder = JobFolder(service.out, job.id)
    names = [path] if folder.file(path) else folder.called(path)
    if len(names) > 1:
        raise HTTPException(409, f"the job has several studies. Choose from: {', '.join(names)}.")
    try:
        file = open(next(filter(None, map(folder.file, names))), "rb")  # noqa: SIM115 - the stream closes it
    except (StopIteration, FileNotFoundError):
        raise HTTPException(404, f"the job has no such file. It is {job.state}; files/ lists them.") from None
    size = os.fstat(file.fileno()).st_size  # a log may grow meanwhile
    start = file.seek(max(0, size + offset) if offset < 0 else min(offset, size))
    media_type = mimetypes.guess_type(path)[0] if path.endswith((".html", ".json")) else "text/plain"
    headers = {"Content-Length": str(size - start), "Content-Disposition": "attachment"}
    return StreamingResponse(_chunks(file, size - start), headers=headers, media_type=media_type)


@router.get("/best", response_model=None)
def look_up_the_best(
    service: Service,
    model: Annotated[str, Query(description="As its spec named it.")],
    device: Annotated[
        str | None, Query(description="Such as H100. Needed where it was tuned on several.")
    ] = None,
    name: Annotated[str | None, Query(description="Only jobs of this name.")] = None,
    engine: Annotated[str | None, Query(description="Only jobs on this engine.")] = None,
    format: Annotated[str | None, Query(description="yaml, shell, compose, kubernetes or result.")] = None,
    image: Annotated[str | None, Query(description="For compose and kubernetes.")] = None,
) -> dict[str, Any] | Response:
    """The config of the job that ended last with one: JSON, or with `format` as `tuner export` has it."""
    if not (found := current_best(service.queue.newest_first("done", "failed"), model, device, name, engine)):
        ended = itertools.islice(service.queue.newest_first("done"), 10)
        latest = dict.fromkeys(
            f"{', '.join(job.models)} (name {job.name}, engine {job.engine})" for job in ended
        )
        raise HTTPException(
            404, f"no job has ended with a config for that. The latest: {'; '.join(latest) or 'none'}."
        )
    job, study = found
    if not (path := JobFolder(service.out, job.id).file(f"{study.folder}/result.json")):
        raise HTTPException(
            410, f"the files of job {job.id}, which has the latest config, have been removed."
        )
    result = load_result(path)
    if format:
        return PlainTextResponse(export_point(result, format, image=image), headers={"Tuner-Job": job.id})
    about = {
        "job": job.id,
        "state": job.state,
        "ended_at": job.ended_at,
        "files": f"/api/jobs/{job.id}/files/{study.folder}/",
    }
    shown = {"name", "model", "revision", "device", "workload", "slo", "verdict", "gain", "best"}
    return (
        about
        | {"engine": job.engine, "engine_version": result.engine["version"]}
        | result.model_dump(include=shown)
    )


def _chunks(file: BinaryIO, length: int) -> Iterator[bytes]:
    with file:
        while length and (chunk := file.read(min(length, _CHUNK))):
            length -= len(chunk)
            yield chunk
