"""What all routes share: the token, bodies within a limit, and errors in one shape."""

import hmac
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from tuner.core.errors import BadInput, MachineFault, NoSuchPoint, TunerError, suggestion
from tuner.jobs.admission import problems_in
from tuner.jobs.records import Refused
from tuner.jobs.service import JobService

_STATUSES = {NoSuchPoint: 404, BadInput: 422, MachineFault: 503}
_REFUSALS = {
    "not_found": 404,
    "conflict": 409,
    "is_needed": 409,
    "removed": 410,
    "too_large": 413,
    "queue_full": 429,
    "disk_full": 507,
}
_BEARER = HTTPBearer(auto_error=False, description="TUNER_TOKEN, or the one in service/token.")


async def _service(request: Request) -> JobService:
    service: JobService = request.app.state.service
    return service


Service = Annotated[JobService, Depends(_service)]


async def require_token(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    if not (given and hmac.compare_digest(given.credentials.encode(), request.app.state.token.encode())):
        problem = "the token is wrong." if given else "this needs the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


async def refuse_unknown_options(request: Request) -> None:
    """A misspelt `engine` would cost a night on the wrong one."""
    route = request.scope["route"].dependant
    known = [field.alias for each in (route, *route.dependencies) for field in each.query_params]
    if unknown := next((name for name in request.query_params if name not in known), None):
        hint = suggestion(unknown, known) if known else ""
        raise BadInput(f"there is no parameter '{unknown[:40]}'.", hint)


def body_up_to(limit: int) -> Callable[[Request], Any]:
    async def read(request: Request) -> bytes:
        refusal = HTTPException(413, f"the body is over the limit of {limit // 10**6} MB.")
        if int(request.headers.get("content-length") or 0) > limit:
            raise refusal
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise refusal
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short.") from None
        return bytes(body)

    return read


def documented_body(*media_types: str) -> dict[str, Any]:
    """FastAPI would read a declared body whole, before the token and the limit."""
    return {"requestBody": {"required": True, "content": {each: {"schema": {}} for each in media_types}}}


def status_of(error: TunerError) -> int:
    if isinstance(error, Refused):
        return _REFUSALS[error.kind]
    return next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(TunerError)
    async def explained(_: Request, error: TunerError) -> JSONResponse:
        status = status_of(error)
        content: dict[str, Any] = {"detail": str(error), "problems": problems_in(error)}
        content |= {"kind": error.kind} if isinstance(error, Refused) else {}
        return JSONResponse(content, status, {"Retry-After": "30"} if status in (429, 503) else None)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        # FastAPI's own answer repeats what was sent.
        lines = (f"{problem['loc'][1]}: {problem['msg']}." for problem in error.errors())
        return await explained(request, BadInput("\n".join(lines)))
