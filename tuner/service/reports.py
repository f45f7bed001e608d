"""Reports in a browser's tab. That can't send the token, so its address holds a ticket that expires."""

import hashlib
import hmac
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse

from tuner.api.compare import comparison_page
from tuner.report.html.page import report_html
from tuner.results.result import Result
from tuner.service.web import Service

router = APIRouter(include_in_schema=False)
_HOUR = 3600
# A report is one file, with its scripts inside it.
_SOURCES = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_HEADERS = {"Content-Security-Policy": f"{_SOURCES}; frame-ancestors 'none'"}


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
    raise HTTPException(403, "this link has expired. Open it again from the service's page.")


@router.get("/view/report")
def report(request: Request, service: Service, of: str) -> HTMLResponse:
    return HTMLResponse(report_html(_result(request, service, of)), headers=_HEADERS)


@router.get("/view/comparison")
def comparison(
    request: Request, service: Service, of: Annotated[list[str], Query(max_length=12)]
) -> HTMLResponse:
    # A folder tells like studies apart, and a job's is a path of this machine.
    results = [
        _result(request, service, t).model_copy(update={"folder": f"job {t.split('.')[0]}"}) for t in of
    ]
    return HTMLResponse(comparison_page(results), headers=_HEADERS)
