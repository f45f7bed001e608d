"""The web application: the API behind its token, and pages that hold no data."""

from pathlib import Path
from typing import Any

import jinja2
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config, Server

from tuner.api.schema import spec_schema
from tuner.core.version import __version__
from tuner.jobs.service import JobService
from tuner.report.html.rendering import ASSETS
from tuner.service import reports, routes, submitting
from tuner.service.web import answer_errors, refuse_unknown_options, require_token

_PAGE = Path(__file__).with_name("page")
_SOURCES = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'"
_HEADERS = [
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
]


def _with_content_security_policy(app: ASGIApp) -> ASGIApp:
    """For every answer that states none of its own."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_it(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).setdefault("Content-Security-Policy", _SOURCES)
            await send(message)

        await app(scope, receive, with_it)

    return wrapped


def make_server(service: JobService, token: str) -> Server:
    # FastAPI's own documentation pages load their scripts from outside.
    app = FastAPI(title="tuner", version=__version__, docs_url=None, redoc_url=None)
    app.state.service, app.state.token = service, token
    guards = [Depends(require_token), Depends(refuse_unknown_options)]
    for each in (submitting.router, routes.router):
        app.include_router(each, prefix="/api", dependencies=guards)
    app.include_router(reports.router)
    answer_errors(app)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Needs no token."""
        return {"status": "ok"}

    @app.get("/spec.schema.json")
    def schema_of_a_spec() -> dict[str, Any]:
        """For editors. It needs no token."""
        return spec_schema()

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse((_PAGE / "index.html").read_bytes())

    @app.get("/docs", include_in_schema=False)
    def documentation() -> HTMLResponse:
        template = jinja2.Template((_PAGE / "docs.html").read_text(encoding="utf-8"), autoescape=True)
        return HTMLResponse(template.render(api=app.openapi()))

    app.mount("/page", StaticFiles(directory=_PAGE / "assets"))
    app.mount("/report", StaticFiles(directory=ASSETS))
    # An access log would hold whatever a query holds.
    config = Config(
        _with_content_security_policy(app),
        headers=_HEADERS,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=3,
    )
    return Server(config)
