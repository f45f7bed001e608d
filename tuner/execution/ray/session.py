"""Starts a private Ray that stays on loopback, or joins an existing cluster."""

import contextlib
import functools
import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput, Interrupted, MachineFault
from tuner.core.hosts import is_loopback_host

# Ray reads these as it is imported.
_QUIET: dict[str, str | None] = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "ROCR_VISIBLE_DEVICES": None,  # Slurm sets it, and Ray refuses it. Tasks get the user's own variables.
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray adds up to 68 bytes to its folder's name, and a socket's path may have 107.
_LONGEST_TEMP_FOLDER = 18
# Ray gives its processes 30 s to come up, which a busy host may not meet.
_RETRY_AFTER_S = (5, 30, 120, 300)
_OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextlib.contextmanager
def ray_session(
    address: str | None, say: Callable[[str], None], interrupt: threading.Event
) -> Iterator[None]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise BadInput("this process is already connected to Ray. Call ray.shutdown(), and pass ray_address.")
    with contextlib.ExitStack() as stack:
        if address:
            _check_reachable(address)
            stack.enter_context(_environment(_QUIET | (_LOOPBACK if _is_loopback(address) else {})))
            _connect(stack, f"could not join Ray at {address}", address=address)
        else:
            stack.enter_context(_started_patiently(say, interrupt))
        yield


def _started_patiently(say: Callable[[str], None], interrupt: threading.Event) -> contextlib.ExitStack:
    for wait_s in _RETRY_AFTER_S:
        try:
            return _started()
        except MachineFault as error:
            say(f"trying again in {wait_s} s, since {error}")
        if interrupt.wait(wait_s):
            raise Interrupted("it was interrupted before Ray had started.")
    return _started()


def _started() -> contextlib.ExitStack:
    """Closing it stops Ray. A start that fails leaves nothing behind."""
    with contextlib.ExitStack() as stack:
        _start_private(stack)
        return stack.pop_all()


def _start_private(stack: contextlib.ExitStack) -> None:
    folder = stack.enter_context(_private_folder())
    # Without this file in its HOME, Ray asks cloud metadata services what it is running on.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _token(),
        # vLLM on a CPU fills the memory on purpose, and Ray would kill the worker for it.
        "RAY_memory_monitor_refresh_ms": "0",
        # Engines would inherit a worker's low priority, and measure slower than they serve.
        "RAY_worker_niceness": "0",
    }
    stack.enter_context(_environment(_QUIET | _LOOPBACK | settings))
    if "ray" in sys.modules:
        _reread_settings(stack)
    with _environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        _connect(
            stack,
            "Ray did not start",
            address="local",
            include_dashboard=False,
            num_cpus=1,  # Ray starts a worker for each, and more as tasks need them
            num_gpus=0,  # trials choose their own, by the locks that other runs see too
            object_store_memory=80 * 2**20,
            _temp_dir=str(folder),
        )


def _reread_settings(stack: contextlib.ExitStack) -> None:
    """For a caller that imported Ray before its variables were set."""
    from ray._private import ray_constants

    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    sys.modules["ray._raylet"].Config.initialize("")


@functools.cache
def _token() -> str:
    """Keeps the host's other users out. Ray remembers the first token that a process gives it."""
    return secrets.token_hex(32)


def _connect(stack: contextlib.ExitStack, failure: str, **options: Any) -> None:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    stack.callback(ray.shutdown)
    try:
        ray.init(**options, **_OPTIONS)
    except Exception as error:  # noqa: BLE001 - Ray raises plain Exception for most of these
        raise MachineFault(f"{failure}: {error}") from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own exits without cleaning up


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise BadInput(f"--ray-address {address}: expected HOST:PORT of the cluster's head, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise MachineFault(f"no Ray cluster answers at {address}: {error.strerror or error}.") from None


def _is_loopback(address: str) -> bool:
    return is_loopback_host(address.rpartition(":")[0].strip("[]"))


@contextlib.contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    _set_variables(changes)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    usual = tempfile.gettempdir()
    parent = usual if len(usual) <= _LONGEST_TEMP_FOLDER else "/tmp"
    folder = tempfile.mkdtemp(prefix="tuner-ray-", dir=parent)
    argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), folder, str(os.getpid())]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield Path(folder)
