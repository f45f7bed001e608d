"""The web application: the API behind its token, and pages that hold no data."""

from pathlib import Path
from typing import Any

import jinja2
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuner.commands.jobs.dispatcher import Dispatcher
from tuner.commands.json_schema import spec_schema
from tuner.core.version import __version__
from tuner.exports import report
from tuner.service import reading, submitting
from tuner.service.web import answer_errors, refuse_unknown_options, require_token

_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def make_app(dispatcher: Dispatcher, token: str) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from outside.
    app = FastAPI(title="tuner", version=__version__, docs_url=None, redoc_url=None)
    app.state.dispatcher, app.state.token = dispatcher, token
    for router in (submitting.router, reading.router):
        app.include_router(
            router, prefix="/api", dependencies=[Depends(require_token), Depends(refuse_unknown_options)]
        )
    answer_errors(app)
    app.add_middleware(_WithHeaders)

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
    app.mount("/report", StaticFiles(directory=Path(report.__file__).with_name("templates")))
    return app


class _WithHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def add(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app(scope, receive, add)
