"""This node's engine of a launch: its server, its log, and why it failed."""

import shlex
import time
from typing import Any

from tuner.core import secrets
from tuner.core.channel import Channel, Stage
from tuner.core.failure import Failure
from tuner.core.redaction import Redactor
from tuner.engines.command import inherited_environment
from tuner.engines.monitor import Observation
from tuner.engines.registry import ENGINES
from tuner.execution.engine_command import command_for, local_config
from tuner.execution.health import Health
from tuner.execution.request import LaunchRequest
from tuner.runtimes.runtime import Claim, Command, Exit, Runtime

WATCH_S = 0.1
_SAYS_IT_RUNS_S = 1.0
# After these, the engine did not stop by itself, and may have been writing its cache.
_CUT_SHORT = ("timeout", "host_out_of_memory", "engine_crash")
_SHORT_OF_MEMORY = ("device_busy", "out_of_memory", "kv_cache_too_small")


class LocalEngine:
    """Making one starts the engine. Whoever makes it must stop its `server`."""

    def __init__(self, channel: Channel, request: LaunchRequest, runtime: Runtime, claim: Claim) -> None:
        self._channel = channel
        self._request = request
        self._monitor = ENGINES[request.build.kind].monitor
        self._said_it_runs_at = 0.0
        self.claim = claim
        config = local_config(request, runtime, claim, channel.environ)
        inherited = inherited_environment(request.build.kind, channel.environ)
        own_env = secrets.resolve(config.env, request.referenced)
        # As the engine gets them, secrets and all.
        self.flags: dict[str, Any] = secrets.resolve(config.flags, request.referenced)
        self.env: dict[str, str] = own_env if runtime.is_isolated else inherited | own_env
        self.redact = Redactor(request.referenced, self.env)
        self.observed = Observation()
        rank = request.rank.number if request.rank else None
        self.health = Health(request.startup_timeout_s, request.stall_timeout_s, rank)
        command = command_for(request, runtime, config)
        channel.log(_as_typed(command, request))
        self.server = claim.start(command, inherited, self._on_line)
        self.health.on_start()

    def has_failed(self) -> bool:
        """Asked every `WATCH_S` for as long as it runs."""
        self._channel.check()
        if self.health.failed(self.server):
            self.reach("failed")
            return True
        if time.monotonic() - self._said_it_runs_at > _SAYS_IT_RUNS_S:
            self._said_it_runs_at = time.monotonic()
            self.reach("running")
        return False

    def on_ready(self) -> None:
        self.server.on_ready()
        self.health.on_ready()
        self.reach("serving")
        self.claim.keep_cache()

    def reach(self, stage: Stage) -> None:
        """The driver puts the ranks' stages in order, to find which failed first."""
        if self._request.rank:
            self._channel.reach(stage)

    def log(self, line: str) -> None:
        self._channel.log(self.redact(line))

    def failure(self, ending: Exit) -> Failure:
        """Of one that has failed and been stopped."""
        is_freed = self.claim.wait_until_freed()
        failure = self.health.failure(ending)
        if failure.kind not in _CUT_SHORT and not failure.fault:
            self.claim.keep_cache()
        if failure.kind in _SHORT_OF_MEMORY and not is_freed:  # someone else took that memory
            return failure.model_copy(update={"kind": "device_busy", "fault": True})
        return failure

    def to_store(self, failure: Failure, *, has_served: bool) -> Failure:
        """Without secrets or the text of prompts."""
        said = failure.model_dump(include={"cause", "place", "advice", "observed", "unknown_flags"})
        if has_served:
            said["cause"] = self._request.without_text(failure.cause)
        return failure.model_copy(update=secrets.map_strings(said, lambda _, text: self.redact(text)))

    def _on_line(self, line: str) -> None:
        self.health.on_line(line)
        self._monitor.read_line(line, self.observed)
        self.log(line)


def _as_typed(command: Command, request: LaunchRequest) -> str:
    """The first line of its log."""
    variables = [f"{name}={shlex.quote(value)}" for name, value in request.config.env.items()]
    line = " ".join(["$", *variables, shlex.join(command.argv)])
    image = request.build.image
    return f"{line}  # in {image.name}, with {image.runtime}" if image else line
