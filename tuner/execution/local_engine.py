"""This node's engine of a launch: its command, its log, and why it failed."""

import os
import shlex
import time
from itertools import chain
from typing import Any

from tuner.core import secrets
from tuner.core.channel import Channel, Stage
from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.redaction import Redactor
from tuner.devices import cpu
from tuner.engines.command import (
    HOST,
    QUIET_ENVIRONMENT,
    command_groups,
    inherited_environment,
    secrets_as_variables,
)
from tuner.engines.monitor import Observation
from tuner.engines.named_files import files_named, with_paths
from tuner.engines.registry import ENGINES
from tuner.execution import device_claim
from tuner.execution.compile_cache import CompileCache, downloaded_kernels
from tuner.execution.health import Health
from tuner.execution.images import runtime_of
from tuner.execution.locks import Claim
from tuner.execution.network import cluster_environment, free_port
from tuner.execution.request import LaunchRequest
from tuner.models.hub_cache import hub_cache_holding, with_hub_references
from tuner.runtimes.runtime import Command, Process

WATCH_S = 0.1
_SAYS_IT_RUNS_S = 1.0


class LocalEngine:
    def __init__(self, channel: Channel, request: LaunchRequest, claim: Claim, cache: CompileCache) -> None:
        self._channel, self._request, self._claim, self._cache = channel, request, claim, cache
        self._kind, self._engine = request.build.kind, ENGINES[request.build.kind]
        self.port, self.devices = free_port(), claim.devices
        self._runtime = runtime_of(request.build.image)
        self._inherited = inherited_environment(request.build.kind, channel.environ)
        config = self._local_config()
        self._config = self._engine.ranks.config_of(config, request.rank) if request.rank else config
        if request.rank:
            users = channel.environ | request.serving_env | request.config.env
            self._config.env.update(cluster_environment(request.address, users))
        self.flags: dict[str, Any] = secrets.resolve(self._config.flags, request.referenced)
        own = secrets.resolve(self._config.env, request.referenced)
        self.env = own if request.build.image else self._inherited | own
        self.redact = Redactor(request.referenced, self.env)
        limits, rank = (request.startup_timeout_s, request.stall_timeout_s), request.rank
        self.health = Health(*limits, self._engine.monitor.vital_processes, rank.number if rank else None)
        self.observed = Observation()
        self._said_it_runs_at = 0.0

    def start(self) -> Process:
        request, build, config = self._request, self._request.build, self._config
        model = self._runtime.path_inside(request.checkpoint.path)
        argv = list(chain(*command_groups(self._kind, build.start, model, config.flags)))
        variables = [f"{name}={shlex.quote(value)}" for name, value in request.config.env.items()]
        where = f"  # in {build.image.name}, with {build.image.runtime}" if build.image else ""
        self._channel.log(" ".join(["$", *variables, shlex.join(argv)]) + where)
        others = [with_hub_references(path) for path in request.other_models.values()]
        container = build.image.container if build.image else None
        named = files_named(request.config.flags)
        own_files = [path for path in named if not (container and container.path_outside(path))]
        command = Command(
            argv,
            config.env,
            request.referenced,
            devices=self.devices,
            cores=self._cores(),
            reads=[request.checkpoint.path, *others, *own_files],
            writes=[str(self._cache.folder)],
            serves=True,
        )
        locks = [*self._claim.locks, self._cache.lock]
        return self._runtime.start(
            command, self._inherited, self._on_line, cwd=self._channel.cwd, locks=locks
        )

    def has_failed(self, process: Process) -> bool:
        """Asked every `WATCH_S` for as long as it runs."""
        self._channel.check()
        if self.health.failed(process):
            self.reach("failed")
            return True
        if time.monotonic() - self._said_it_runs_at > _SAYS_IT_RUNS_S:
            self._said_it_runs_at = time.monotonic()
            self.reach("running")
        return False

    def reach(self, stage: Stage) -> None:
        """The driver puts the ranks' stages in order, to find which failed first."""
        if self._request.rank:
            self._channel.reach(stage)

    def log(self, line: str) -> None:
        self._channel.log(self.redact(line))

    def wait_until_freed(self) -> bool:
        return device_claim.memory_is_freed(self._channel, self.devices, self._request.stall_timeout_s)

    def failure(self, process: Process) -> Failure:
        """Of one that has failed and been stopped."""
        is_freed, failure = self.wait_until_freed(), self.health.failure(process)
        if failure.kind not in ("timeout", "host_out_of_memory", "engine_crash") and not failure.fault:
            self._cache.mark_whole()  # it stopped by itself
        if is_freed or failure.kind not in ("device_busy", "out_of_memory", "kv_cache_too_small"):
            return failure
        return failure.model_copy(update={"kind": "device_busy", "fault": True})

    def to_store(self, failure: Failure, *, has_served: bool) -> Failure:
        """Without secrets or the text of prompts."""
        said = failure.model_dump(include={"cause", "advice", "observed", "unknown_flags"})
        if has_served:
            said["cause"] = self._request.without_text(failure.cause)
        return failure.model_copy(update=secrets.map_strings(said, lambda _, text: self.redact(text)))

    def _cores(self) -> list[int]:
        if any(self._engine.flags[name].binds_cores and on for name, on in self.flags.items()):
            return []
        if self.devices[0].kind.is_cpu and self._request.build.image:
            return cpu.cores()  # a container does not inherit them
        return device_claim.split_cores(self.devices)[0]

    def _local_config(self) -> Config:
        """With this node's paths and port, and with references in place of secrets."""
        request, cache = self._request, self._cache
        flags = with_paths(request.config.flags, self._path_inside)
        named = {flag.name: request.model for flag in self._engine.flags if flag.role == "served_name"}
        flags = {**named, **flags, "host": HOST, "port": self.port}
        # The launch's own timeout is the one that counts.
        limit = self._engine.command_line.startup_limit
        env = {limit[0]: str(max(limit[1], round(request.startup_timeout_s)))} if limit else {}
        env |= request.config.env | ({} if request.rank else QUIET_ENVIRONMENT) | cache.env
        if verifier := request.other_models.get(request.checkpoint.verifier or ""):
            env |= hub_cache_holding(self._runtime.path_inside(verifier))
        if request.build.image:
            return secrets_as_variables(self._kind, Config(flags=flags, env=env))
        if tools := request.build.tools:
            env["PATH"] = os.pathsep.join([tools, (self._inherited | env).get("PATH", os.defpath)])
        return Config(flags=flags, env=downloaded_kernels(self._channel.environ) | env)

    def _path_inside(self, name: str) -> str:
        """Of a repository or a file that a flag names."""
        path = self._request.other_models.get(name, name)
        return self._runtime.path_inside(path) if os.path.isabs(path) and os.path.exists(path) else path

    def _on_line(self, line: str) -> None:
        self.health.on_line(line)
        self._engine.monitor.read_line(line, self.observed)
        self.log(line)
