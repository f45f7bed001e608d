"""Opens the executor that a command runs on."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from tuner.core.errors import BadInput
from tuner.execution.executor import Executor
from tuner.execution.in_process import InProcessExecutor
from tuner.execution.ray.executor import RayExecutor
from tuner.execution.ray.session import ray_session


@contextlib.contextmanager
def open_executor(
    ray_address: str | None,
    say: Callable[[str], None] = lambda text: None,
    interrupt: threading.Event | None = None,
) -> Iterator[Executor]:
    environ = dict(os.environ)
    if (name := environ.get("TUNER_EXECUTOR") or "ray") not in ("ray", "in-process"):
        raise BadInput(f"TUNER_EXECUTOR: expected ray or in-process, but found '{name}'.")
    if name == "in-process" and not ray_address:
        with contextlib.closing(InProcessExecutor()) as executor:
            yield executor
        return
    say(f"joining Ray at {ray_address}" if ray_address else "starting Ray")
    with (
        ray_session(ray_address, say, interrupt or threading.Event()),
        contextlib.closing(RayExecutor(environ, is_shared=bool(ray_address))) as on_ray,
    ):
        yield on_ray
