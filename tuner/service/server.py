"""Starts the service, and stops it with its jobs left to be resumed."""

import logging
import os
import secrets
import socket
import sys
import threading
from pathlib import Path

from tuner.core.errors import BadInput, disk_errors
from tuner.jobs.client import is_loopback
from tuner.jobs.service import JobService
from tuner.service.app import make_server

_log = logging.getLogger("tuner.service")


def serve_until(stop: threading.Event, service: JobService, host: str, port: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    with _listen(host, port) as listener, service.opened():
        given = os.environ.get("TUNER_TOKEN", "").strip()
        token = given or _kept_token(service.home / "token")
        if not (token.isascii() and token.isprintable()):
            raise BadInput("the token goes in an HTTP header, so it must be printable ASCII.")
        server = make_server(service, token)
        web = threading.Thread(target=server.run, args=([listener],), daemon=True)
        web.start()
        _introduce(service, listener, None if given else token)
        service.work(stop)
        server.should_exit = True
        web.join()


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise BadInput("--host is empty. To listen on every address, say 0.0.0.0.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadInput(f"can't listen on {host}, port {port}: {why}. Change --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _kept_token(file: Path) -> str:
    with disk_errors(file.parent, "Choose another with --out.", BadInput):
        file.touch(mode=0o600)
        token = file.read_text().strip()
        if not token:
            token = secrets.token_urlsafe(32)
            file.write_text(f"{token}\n")
    return token


def _introduce(service: JobService, listener: socket.socket, own_token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(url)
    source = f"in {service.home / 'token'}" if own_token else "TUNER_TOKEN"
    _log.info("serving on %s; its token is %s", url, source)
    if own_token and sys.stderr.isatty():
        _log.info("open %s/#token=%s", url, own_token)
    if not is_loopback(url):
        _log.warning("warning: this is plain HTTP, so put a proxy with TLS in front of it")
    for warning in service.warnings():
        _log.warning("warning: %s", warning)
