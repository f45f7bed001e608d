"""The routes under /api that take a body: jobs, their files, and a deployment file to change."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from tuner.jobs.records import ChangedFile, Checked, FileRole, Job, Upload
from tuner.jobs.service import FileIds
from tuner.service.web import Service, body_up_to, documented_body

router = APIRouter()
_LARGEST_SPEC, _LARGEST_RESULT = 10**6, 16 * 10**6
SpecBody = Annotated[bytes, Depends(body_up_to(_LARGEST_SPEC))]
Engine = Annotated[str | None, Query(description="The operator's name. Default: the first that fits.")]
Assignments = Annotated[list[str] | None, Query(alias="set", description="KEY=VALUE, as `--set` takes it.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", max_length=255, description="One key, one job.")]
FileId = Annotated[str | None, Query(description="An `id` from /api/files, in place of the spec's path.")]


async def _files(prompts: FileId = None, trace: FileId = None, questions: FileId = None) -> FileIds:
    given: dict[FileRole, str | None] = {"prompts": prompts, "trace": trace, "questions": questions}
    return {role: file_id for role, file_id in given.items() if file_id is not None}


Files = Annotated[FileIds, Depends(_files)]


@router.post("/jobs", status_code=201, openapi_extra=documented_body("application/yaml", "application/json"))
def submit_a_spec(
    service: Service,
    response: Response,
    body: SpecBody,
    files: Files,
    engine: Engine = None,
    assignments: Assignments = None,
    key: Key = None,
) -> Job:
    """The body is a spec, as YAML or JSON, of up to 1 MB."""
    return _accepted(response, *service.submit_spec(body, engine, key, assignments or [], files))


@router.post("/retunes", status_code=201, openapi_extra=documented_body("application/json"))
def submit_a_retune(
    service: Service,
    response: Response,
    body: Annotated[bytes, Depends(body_up_to(_LARGEST_RESULT))],
    files: Files,
    engine: Engine = None,
    check: Annotated[bool, Query(description="Only judge: no search.")] = False,
    stored: Annotated[bool, Query(description="Don't run the old engine.")] = False,
    accept: Annotated[bool, Query(description="Make the new figures the reference.")] = False,
    keep_device: Annotated[bool, Query(description="Fail where its kind of device is missing.")] = False,
    threshold: Annotated[float, Query(gt=0, lt=1, description="A smaller loss is no regression.")] = 0.05,
    trials: Annotated[str | None, Query(description="Of the search.")] = None,
    time: Annotated[str | None, Query(description="Of the search, as in 2h.")] = None,
    assignments: Assignments = None,
    key: Key = None,
) -> Job:
    """The body is a result.json of up to 16 MB. The job is one of /api/jobs."""
    job, is_new = service.submit_retune(
        body,
        engine,
        key,
        files,
        check=check,
        stored=stored,
        accept=accept,
        keep_device=keep_device,
        threshold=threshold,
        trials=trials,
        time=time,
        assignments=assignments or [],
    )
    return _accepted(response, job, is_new)


@router.post("/check", openapi_extra=documented_body("text/plain"))
def check_a_text(
    service: Service,
    body: SpecBody,
    files: Files,
    engine: Engine = None,
    pick: Annotated[int, Query(description="Which of a deployment's `launches`, counted from 1.")] = 1,
) -> Checked:
    """Queues nothing. It gives a spec's `problems`, and for a deployment the `spec` made of it."""
    return service.check(body, engine, pick, files)


@router.post("/files", status_code=201, openapi_extra=documented_body("application/octet-stream"))
async def send_a_file(
    request: Request,
    service: Service,
    name: Annotated[str, Query(max_length=2000, description="Its ending tells its format.")],
) -> Upload:
    """The body is a request log, a trace or questions, of up to `file_limit_mb`. No route serves it."""
    with service.inbox.receiving(name) as (file_id, receiver):
        receiver.expect(int(request.headers.get("content-length") or 0))
        try:
            async for chunk in request.stream():
                await run_in_threadpool(receiver.write, chunk)
        except ClientDisconnect:
            raise HTTPException(400, "the file was cut short.") from None
        await run_in_threadpool(receiver.finish)
    return service.inbox.upload(file_id)


@router.post("/jobs/{job_id}/studies/{study}/into", openapi_extra=documented_body("application/yaml"))
def change_a_deployment_file(
    service: Service,
    job_id: str,
    study: int,
    body: SpecBody,
    name: Annotated[str, Query(max_length=200, description="For messages.")] = "the file",
    container: Annotated[str | None, Query(description="Where several serve the model.")] = None,
    image: Annotated[bool, Query(description="Also move it to the image that was measured.")] = False,
) -> ChangedFile:
    """The body is a Compose, Kubernetes or Helm file. It comes back with the best config, and is not kept."""
    return service.into(job_id, study, body, name, container, moves_image=image)


def _accepted(response: Response, job: Job, is_new: bool) -> Job:
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/api/jobs/{job.id}"
    return job
