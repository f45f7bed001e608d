"""The routes that take a spec or a result.json."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response

from tuner.commands.jobs.admission import admit_result, admit_spec, as_spec
from tuner.commands.jobs.dispatcher import Dispatcher
from tuner.commands.jobs.records import Job, RetuneOptions, Submission
from tuner.core.errors import BadInput
from tuner.core.text import decoded
from tuner.service.reading import as_it_stands
from tuner.service.web import Service, body_up_to, documented_body, problems_in
from tuner.spec.document import MAX_BYTES
from tuner.spec.loading import load_spec, parse_assignments

router = APIRouter()
_LARGEST_RESULT = 16 * 10**6
SpecBody = Annotated[bytes, Depends(body_up_to(MAX_BYTES))]
Engine = Annotated[
    str | None, Query(description="One of the operator's. Default: the first of the spec's kind.")
]
Assignments = Annotated[list[str] | None, Query(alias="set", description="KEY=VALUE, as `--set` takes it.")]
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="Sent again, it gives the same job."),
]


@router.post("/jobs", status_code=201, openapi_extra=documented_body("application/yaml", "application/json"))
def submit_a_spec(
    service: Service,
    response: Response,
    body: SpecBody,
    engine: Engine = None,
    assignments: Assignments = None,
    key: Key = None,
) -> Job:
    """The body is a spec, as YAML or JSON, of up to 1 MB."""
    submission = admit_spec(
        body, parse_assignments(assignments or []), engine, service.settings, is_local=service.is_local
    )
    return _enqueue(service, response, submission, key)


@router.post("/retunes", status_code=201, openapi_extra=documented_body("application/json"))
def submit_a_retune(
    service: Service,
    response: Response,
    body: Annotated[bytes, Depends(body_up_to(_LARGEST_RESULT))],
    engine: Engine = None,
    check: Annotated[bool, Query(description="Only judge: no search.")] = False,
    stored: Annotated[bool, Query(description="Don't run the old engine.")] = False,
    threshold: Annotated[float, Query(gt=0, lt=1, description="A smaller loss is no regression.")] = 0.05,
    trials: Annotated[str | None, Query(description="Of the search.")] = None,
    time: Annotated[str | None, Query(description="Of the search, as in 2h.")] = None,
    assignments: Assignments = None,
    key: Key = None,
) -> Job:
    """The body is a result.json of up to 16 MB. The job is one of /api/jobs."""
    budget = load_spec({"model": "m", "budget": {"trials": trials, "time": time}}).budget
    options = RetuneOptions(
        check=check,
        stored=stored,
        threshold=threshold,
        trials=budget.trials,
        time=budget.time,
        assignments=assignments or [],
    )
    return _enqueue(service, response, admit_result(body, options, engine, service.settings), key)


@router.post("/check", openapi_extra=documented_body("text/plain"))
def check_a_text(service: Service, body: SpecBody, engine: Engine = None) -> dict[str, Any]:
    """Queues nothing. It gives a spec's `problems`, and for a launch command the `spec` made of it."""
    imported = None
    try:
        text = decoded(body, "the spec")
        spec = as_spec(text)
        imported = None if spec == text else spec
        admit_spec(spec.encode(), {}, engine, service.settings, is_local=service.is_local)
    except BadInput as error:
        return {"spec": imported, "problems": problems_in(error)}
    return {"spec": imported, "problems": []}


def _enqueue(service: Dispatcher, response: Response, submission: Submission, key: str | None) -> Job:
    job, is_new = service.queue.add(submission, key, service.settings.queue_limit)
    service.wake.set()
    response.status_code, response.headers["Location"] = 201 if is_new else 200, f"/api/jobs/{job.id}"
    return as_it_stands(service, job)
