"""Starts the service, and stops it with its jobs left to be resumed."""

import contextlib
import logging
import os
import secrets
import socket
import sys
import threading
from pathlib import Path

import sqlalchemy as sql
import uvicorn

from tuner.commands.jobs.client import is_loopback
from tuner.commands.jobs.dispatcher import Dispatcher
from tuner.commands.jobs.queue import Queue
from tuner.commands.jobs.settings import Settings, concealed
from tuner.commands.jobs.webhook import announce_endings
from tuner.core.errors import BadInput
from tuner.core.files import try_lock
from tuner.execution.builds import locate_program
from tuner.service.app import make_app
from tuner.storage.store import database_url

_log = logging.getLogger("tuner.service")


def serve(
    settings: Settings,
    *,
    host: str,
    port: int,
    out: Path,
    storage: str | None,
    ray_address: str | None,
    stop: threading.Event,
) -> None:
    home = out / "service"
    own = sql.URL.create("sqlite", database=str(home.absolute() / "queue.db"))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        token = _move_in(stack, home)
        queue = stack.enter_context(contextlib.closing(Queue(database_url(storage) if storage else own)))
        queue.open()
        dispatcher = Dispatcher(queue, settings, out, ray_address)
        # An access log would hold whatever a query holds.
        options = uvicorn.Config(
            make_app(dispatcher, token), log_level="warning", access_log=False, timeout_graceful_shutdown=3
        )
        server = uvicorn.Server(options)
        web = threading.Thread(target=server.run, args=([listener],), daemon=True)
        web.start()
        if settings.webhook:
            threading.Thread(
                target=announce_endings, args=(queue, settings.webhook, stop), daemon=True
            ).start()
        _introduce(settings, listener, home, token, local=not ray_address)
        dispatcher.run(stop)
        server.should_exit = True
        web.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadInput(
            f"can't listen on {host}, port {port}: {why}. Choose another with --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _move_in(stack: contextlib.ExitStack, home: Path) -> str:
    """Takes the folder for this service alone, and gives its token."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (lock := try_lock(home / "service.lock")) is None:
            raise BadInput(f"a service is already running in {home.parent}. Give this one another --out.")
        stack.callback(os.close, lock)
        if not (token := os.environ.get("TUNER_TOKEN", "").strip()):
            (home / "token").touch(mode=0o600)
            if not (token := (home / "token").read_text().strip()):
                (home / "token").write_text((token := secrets.token_urlsafe(32)) + "\n")
    except OSError as error:
        raise BadInput(f"can't write to {home}: {error.strerror}. Choose another with --out.") from None
    if not (token.isascii() and token.isprintable()):
        raise BadInput("the token goes in an HTTP header, so it must be printable ASCII.")
    return token


def _introduce(settings: Settings, listener: socket.socket, home: Path, token: str, *, local: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(url, flush=True)
    is_generated = token != os.environ.get("TUNER_TOKEN", "").strip()
    _log.info(
        "serving on %s; its token is %s", url, f"in {home / 'token'}" if is_generated else "TUNER_TOKEN"
    )
    if is_generated and sys.stderr.isatty():
        _log.info("open %s/#token=%s", url, token)
    if not is_loopback(url):
        _log.warning("warning: this is plain HTTP, so put a proxy with TLS in front of it")
    for name, engine in settings.engines.items() if local else ():
        try:
            if not engine.install:
                locate_program(concealed(engine), None)
        except BadInput as error:
            cause = str(error).partition(". Do one")[0].partition(". Name it")[0].rstrip(".")
            _log.warning(
                "warning: jobs on the engine '%s' will fail: %s. See `engines` in --config.", name, cause
            )
