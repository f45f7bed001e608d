"""Reports in a browser's tab. That can't send the token, so its address holds a ticket that expires."""

import hashlib
import hmac
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from tuner.api.compare import comparison_page
from tuner.core.errors import TunerError
from tuner.report import phrases
from tuner.report.html.page import report_html
from tuner.report.html.rendering import render
from tuner.results.result import Result
from tuner.service.web import Service, status_of

_HOUR = 3600
# A report is one file, with its scripts inside it.
_SOURCES = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_HEADERS = {"Content-Security-Policy": f"{_SOURCES}; frame-ancestors 'none'"}


class _Page(APIRoute):
    """Its errors are pages too."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError:
                message, status = "this link is not whole, or names too many results.", 422
            except HTTPException as error:
                message, status = error.detail, error.status_code
            except TunerError as error:
                message, status = error.without_options, status_of(error)
            return HTMLResponse(render("error.html", message=message), status, _HEADERS)

        return answer


router = APIRouter(include_in_schema=False, route_class=_Page)


def ticket_for(request: Request, job_id: str, study: int) -> str:
    """It lasts for one to two hours, and stays the same for an hour, so that the page need not be redrawn."""
    return _signed(request, f"{job_id}.{study}.{(int(time.time()) // _HOUR + 2) * _HOUR}")


def _signed(request: Request, text: str) -> str:
    return f"{text}.{hmac.new(request.app.state.token.encode(), text.encode(), hashlib.sha256).hexdigest()}"


def _result(request: Request, service: Service, ticket: str) -> Result:
    text = ticket.rpartition(".")[0]
    if hmac.compare_digest(ticket.encode(), _signed(request, text).encode()):
        job_id, study, expires_at = text.split(".")
        if time.time() < int(expires_at):
            return service.result(job_id, int(study))
    raise HTTPException(403, "this link has expired, or is not whole.")


@router.get("/view/report")
def report(request: Request, service: Service, of: str) -> HTMLResponse:
    return HTMLResponse(report_html(_result(request, service, of)), headers=_HEADERS)


@router.get("/view/comparison")
def comparison(
    request: Request, service: Service, of: Annotated[list[str], Query(max_length=12)]
) -> HTMLResponse:
    results = []
    for ticket in of:
        result = _result(request, service, ticket)
        # A folder tells like studies apart, and a job's is a path of this machine.
        results.append(result.model_copy(update={"folder": phrases.measured_on(result)}))
    return HTMLResponse(comparison_page(results), headers=_HEADERS)
