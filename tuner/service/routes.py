"""The routes under /api that read jobs and results, or end jobs."""

import mimetypes
import os
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from tuner.api.export import export_point
from tuner.api.size.size import size
from tuner.jobs.records import Answer, Best, Entry, Job, JobProgress, JobState, Removed
from tuner.service.reports import ticket_for
from tuner.service.web import Service

router = APIRouter()
_CHUNK = 2**18


@router.get("/service")
async def describe_the_service(service: Service) -> dict[str, Any]:
    """Its `engines`, its `window`, the operator's `allow` lists, and as `hold` why no job can start."""
    return service.describe()


@router.get("/jobs")
def list_jobs(
    service: Service,
    state: Annotated[list[JobState] | None, Query(description="Only these.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[Job]:
    """The newest first."""
    return service.jobs(state or [], offset, limit)


@router.get("/jobs/{job_id}")
def get_a_job(service: Service, job_id: str) -> Job:
    """Its `state` is queued, running, done, failed or cancelled. Done means an `exit_status` of 0."""
    return service.job(job_id)


@router.delete("/jobs/{job_id}", operation_id="cancel_a_job_api_jobs__job_id__delete")  # as released
def cancel_or_remove_a_job(
    service: Service,
    job_id: str,
    remove: Annotated[bool, Query(description="Removes one that has ended, with its files.")] = False,
    force: Annotated[bool, Query(description="Even one that a current best rests on.")] = False,
) -> Job:
    """A running job is `cancelling` until its engines are gone."""
    return service.remove(job_id, force=force) if remove else service.cancel(job_id)


@router.delete("/jobs")
def remove_old_jobs(service: Service, older_than: Annotated[str, Query(description="As in 30d.")]) -> Removed:
    """Those that ended so long ago, but for any that holds a current best."""
    return service.remove_older_than(older_than)


@router.get("/jobs/{job_id}/spec")
def get_a_spec(service: Service, job_id: str) -> dict[str, str]:
    """Its `spec` as YAML, and the `workload` and `slo` that this states."""
    return service.submitted(job_id)


@router.get("/jobs/{job_id}/studies/{study}")
def get_an_answer(request: Request, service: Service, job_id: str, study: int) -> Answer:
    """A study's result in words, with the command that serves it. Studies are counted from 0."""
    return service.answer(job_id, study).model_copy(update={"ticket": ticket_for(request, job_id, study)})


@router.get("/jobs/{job_id}/studies/{study}/size")
def size_a_fleet(
    service: Service,
    job_id: str,
    study: int,
    rate: Annotated[str, Query(description="Requests a second, over all replicas.")],
    price: Annotated[float | None, Query(description="Of one device for an hour.")] = None,
    spare: Annotated[int, Query(description="Replicas that may be lost.")] = 0,
) -> dict[str, Any]:
    """As `tuner size --json`."""
    result = service.result(job_id, study).model_copy(update={"folder": None})  # a path of this machine
    return size(result, rate=rate, price=price, spare=spare)


@router.get("/bests")
def list_the_bests(request: Request, service: Service) -> list[Best]:
    """The current best config of each model, device and workload, with the others. The latest first."""

    def signed(entry: Entry) -> Entry:
        return entry.model_copy(update={"ticket": ticket_for(request, entry.job, entry.study)})

    return [
        Best(current=signed(each.current), history=list(map(signed, each.history)))
        for each in service.bests()
    ]


@router.get("/jobs/{job_id}/progress", response_model=JobProgress)
def get_progress(
    service: Service, job_id: str, if_none_match: Annotated[str | None, Header()] = None
) -> Response:
    """Each study's points and launches so far. With its last `ETag`, the answer is 304 until that changes."""
    content, stamp = service.progress(job_id)
    tag = {"ETag": f'"{stamp}"'} if stamp else {}
    if tag and if_none_match == tag["ETag"]:
        return Response(None, 304, tag)
    return Response(content, 200, tag, "application/json")


@router.get("/jobs/{job_id}/files", include_in_schema=False)
@router.get("/jobs/{job_id}/files/")
def list_files(service: Service, job_id: str) -> list[str]:
    """The paths of its exports and logs."""
    return service.files(job_id)


@router.get("/jobs/{job_id}/files/{path:path}", response_class=Response)
def get_a_file(
    service: Service,
    job_id: str,
    path: str,
    offset: Annotated[int, Query(description="From this byte on. Below 0, it counts from the end.")] = 0,
) -> Response:
    """In a job of one study, a bare name such as best.yaml will do."""
    file = service.open_file(job_id, path)  # the stream closes it
    end = os.fstat(file.fileno()).st_size  # a log may grow meanwhile
    start = file.seek(max(0, end + offset) if offset < 0 else min(offset, end))
    media_type = mimetypes.guess_type(path)[0] if path.endswith((".html", ".json")) else "text/plain"
    headers = {"Content-Length": str(end - start), "Content-Disposition": "attachment"}
    return StreamingResponse(_chunks(file, end - start), headers=headers, media_type=media_type)


@router.get("/best", response_model=None)
def look_up_the_best(
    service: Service,
    model: Annotated[str, Query(description="As its spec named it.")],
    device: Annotated[str | None, Query(description="Such as H100, if it was tuned on several.")] = None,
    name: Annotated[str | None, Query(description="The latest job of this name, even a slower one.")] = None,
    engine: Annotated[str | None, Query(description="Only jobs on this engine.")] = None,
    format: Annotated[str | None, Query(description="As for `tuner export --format`.")] = None,
    replicas: Annotated[int | None, Query(description="How many to run.")] = None,
    rank: Annotated[int | None, Query(description="One node of a config that spans several.")] = None,
    image: Annotated[str | None, Query(description="For compose and kubernetes.")] = None,
) -> dict[str, Any] | Response:
    """The best config for the latest job's needs: JSON, or with `format` as `tuner export` has it."""
    job, entry, result = service.best(model, device, name, engine)
    if format:
        text = export_point(result, format, image=image, replicas=replicas, rank=rank, on_note=lambda _: None)
        return PlainTextResponse(text, headers={"Tuner-Job": job.id})
    files = f"/api/jobs/{job.id}/files/{entry.summary.folder}/"
    origin = {"job": job.id, "state": job.state, "ended_at": job.ended_at, "files": files}
    measured_on = {"engine": job.engine, "engine_version": result.engine.version}
    shown = {"name", "model", "revision", "device", "workload", "slo", "verdict", "gain", "best"}
    return origin | measured_on | entry.model_dump(include={"retunes"}) | result.model_dump(include=shown)


def _chunks(file: BinaryIO, length: int) -> Iterator[bytes]:
    with file:
        while length and (chunk := file.read(min(length, _CHUNK))):
            length -= len(chunk)
            yield chunk
