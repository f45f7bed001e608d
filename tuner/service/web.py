"""What all routes share: the token, bodies within a limit, and errors in one shape."""

import hmac
import re
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from tuner.commands.jobs.dispatcher import Dispatcher
from tuner.commands.jobs.queue import KeyReused, QueueFull
from tuner.core.errors import BadInput, MachineFault, NoSuchPoint, TunerError, suggestion

_STATUSES = {BadInput: 422, NoSuchPoint: 404, KeyReused: 409, QueueFull: 429, MachineFault: 503}
_BEARER = HTTPBearer(auto_error=False, description="TUNER_TOKEN, or the one in service/token.")


async def _dispatcher(request: Request) -> Dispatcher:
    dispatcher: Dispatcher = request.app.state.dispatcher
    return dispatcher


Service = Annotated[Dispatcher, Depends(_dispatcher)]


async def require_token(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    if not (given and hmac.compare_digest(given.credentials.encode(), request.app.state.token.encode())):
        problem = "the token is wrong." if given else "this needs the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


async def refuse_unknown_options(request: Request) -> None:
    """A misspelt `engine` would cost a night on the wrong one."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    if unknown := next((name for name in request.query_params if name not in known), None):
        raise BadInput(
            f"there is no parameter '{unknown[:40]}'. {suggestion(unknown, known) if known else ''}"
        )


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


def problems_in(error: Exception) -> list[dict[str, Any]]:
    found = (re.fullmatch(r"(?:the spec(?:, line (\d+))?: )?(.*)", line) for line in str(error).splitlines())
    return [{"line": int(each[1]) if each[1] else None, "message": each[2]} for each in found if each]


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(TunerError)
    async def explained(_: Request, error: TunerError) -> JSONResponse:
        status = _STATUSES.get(type(error), 500)
        content = {"detail": str(error)} | ({"problems": problems_in(error)} if status == 422 else {})
        return JSONResponse(content, status, {"Retry-After": "30"} if status in (429, 503) else None)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        # FastAPI's own answer repeats what was sent.
        lines = (f"{problem['loc'][1]}: {problem['msg']}." for problem in error.errors())
        return await explained(request, BadInput("\n".join(lines)))
