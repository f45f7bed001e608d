"""One launch, from start to stop. It runs on a worker, and knows nothing of Ray or Optuna."""

import asyncio
import os
import shlex
import socket
import time
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import uvloop

from tuner.core import secrets
from tuner.core.channel import Channel
from tuner.core.records import Config, Failure, FailureKind, Outcome, fault
from tuner.devices.device import Device
from tuner.devices.vendors import confinement
from tuner.engines import launching
from tuner.engines.build import Build
from tuner.engines.monitor import Observation
from tuner.engines.registry import ENGINES
from tuner.execution import claiming
from tuner.execution.compile_cache import CompileCache, compile_cache
from tuner.execution.health import LAST_WORDS_S, Health
from tuner.execution.locks import Claim
from tuner.execution.measuring import Findings, Measuring
from tuner.load.assignment import Assignment
from tuner.load.client import Client, Endpoint
from tuner.load.output_check import bad_output
from tuner.load.prompts import PromptPlan
from tuner.load.tester import LoadTester, ServerRefuses
from tuner.models.checkpoint import Checkpoint
from tuner.runtimes.native.process import NativeRuntime
from tuner.runtimes.runtime import Process, Runtime

_WATCH_S = 0.1


@dataclass(frozen=True, repr=False)
class LaunchRequest:
    config: Config
    referenced: dict[str, str]  # the values of its ${NAME}s
    model: str
    checkpoint: Checkpoint
    other_models: dict[str, str]  # where this node keeps the repositories that flags name
    build: Build
    candidates: list[Device]
    device_count: int
    prompts: PromptPlan
    duration_s: float | None
    assignment: Assignment
    startup_timeout_s: float
    stall_timeout_s: float
    seed: int
    holder: str = "another launch"  # as whoever waits for its devices is told
    runtime: Runtime = field(default_factory=NativeRuntime)


def run_launch(channel: Channel, request: LaunchRequest) -> Outcome:
    claim = claiming.claim_devices(channel, request.candidates, request.device_count, request.stall_timeout_s)
    try:
        if len(claim.devices) < request.device_count:
            busy = ", ".join(str(device.index) for device in claim.busy)
            cause = f"other processes are using device {busy}" if busy else "Ray gave it other devices"
            return fault("device_busy", cause)
        claim.sign(request.holder)
        with compile_cache(channel.environ, request.build) as cache:
            return _Launch(channel, request, claim, cache).run()
    finally:
        claim.release()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((launching.HOST, 0))
        return int(probe.getsockname()[1])


class _Launch:
    def __init__(self, channel: Channel, request: LaunchRequest, claim: Claim, cache: CompileCache) -> None:
        self._channel, self._request, self._claim, self._cache = channel, request, claim, cache
        self._kind, self._engine = request.build.kind, ENGINES[request.build.kind]
        self._port = _free_port()
        self._flags: dict[str, Any] = secrets.resolve(self._local_flags(), request.referenced)
        self._env = self._environment()
        self._redact = secrets.Redactor(request.referenced, self._env)
        vital = self._engine.monitor.vital_processes
        self._health = Health(request.startup_timeout_s, request.stall_timeout_s, vital)
        self._findings = Findings()
        self._rejection: Failure | None = None  # of an engine that ran well
        self._observed = Observation()
        self._ready_at: float | None = None

    def run(self) -> Outcome:
        self._channel.phase("starting the engine")
        launched_at, failed = time.monotonic(), True
        engine_cores, client_cores = claiming.split_cores(self._claim.devices)
        with claiming.thread_confined_to(engine_cores):
            process = self._launch()
        try:
            with claiming.thread_confined_to(client_cores):
                failed = uvloop.run(self._watch(process))
            ended_at = time.monotonic()
            self._channel.phase("stopping the engine")
        finally:
            process.stop(quickly=failed and not self._channel.cancelled.is_set())
        found = self._findings.model_dump() | {"effective": self._observed.settings}
        if failure := self._failure(process, failed):
            said = failure.model_dump(include={"cause", "advice", "observed", "unknown_flags"})
            failure = failure.model_copy(update=secrets.map_strings(said, lambda _, text: self._redact(text)))
        return Outcome(
            **secrets.map_strings(found, lambda _, text: self._redact(text)),
            failure=failure,
            kv_cache_tokens=self._observed.kv_cache_tokens,
            memory=self._observed.memory,
            devices=[device.index for device in self._claim.devices],
            served_version=self._observed.version and self._redact(self._observed.version),
            revision=self._request.checkpoint.revision,
            startup_s=round((self._ready_at or ended_at) - launched_at, 2),
            load_s=round(ended_at - self._ready_at, 2) if self._ready_at else None,
        )

    def _local_flags(self) -> dict[str, Any]:
        request = self._request
        flags = secrets.map_strings(request.config.flags, lambda _, s: request.other_models.get(s, s))
        named = {flag.name: request.model for flag in self._engine.flags if flag.role == "served_name"}
        return {**named, **flags, "host": launching.HOST, "port": self._port}

    def _environment(self) -> dict[str, str]:
        chosen = secrets.resolve(self._request.config.env, self._request.referenced)
        env = launching.trial_environment(self._channel.environ, chosen)
        if self._request.build.tools:
            env["PATH"] = os.pathsep.join([self._request.build.tools, env.get("PATH", os.defpath)])
        return env | self._cache.env | confinement(self._claim.devices)

    def _launch(self) -> Process:
        request = self._request

        def words(command: list[str], flags: dict[str, Any]) -> list[str]:
            model = request.runtime.path_inside(request.checkpoint.path)
            return list(chain(*launching.command_groups(self._kind, command, model, flags)))

        variables = [f"{name}={shlex.quote(value)}" for name, value in request.config.env.items()]
        shown = shlex.join(words(request.build.command, self._local_flags()))
        self._channel.log(" ".join(["$", *variables, shown]))
        argv = words(secrets.resolve(request.build.command, request.referenced), self._flags)
        locks = [*self._claim.locks, self._cache.lock]
        return request.runtime.start(argv, self._env, self._on_line, cwd=self._channel.cwd, locks=locks)

    def _on_line(self, line: str) -> None:
        self._health.on_line(line)
        self._engine.monitor.read_line(line, self._observed)
        self._channel.log(self._redact(line))

    async def _watch(self, process: Process) -> bool:
        """Measures for as long as the engine is well, and says whether it failed."""
        url, monitor = f"http://{launching.HOST}:{self._port}", self._engine.monitor
        model = launching.served_name(self._kind, self._flags, self._request.model)
        key = launching.api_key(self._kind, self._flags, self._env)
        client = Client(Endpoint(url, model, key, keeps_connections=monitor.keeps_connections))
        work = asyncio.ensure_future(self._measure(client, process))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=_WATCH_S)
                self._channel.check()
                self._health.on_token(client.heard_at)
                if self._health.failed(process):
                    return True
            work.result()
            return False
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            await client.close()

    async def _measure(self, client: Client, process: Process) -> None:
        while not await client.is_ready():
            await asyncio.sleep(_WATCH_S)
        self._ready_at = time.monotonic()
        self._health.on_ready(process)
        self._cache.mark_whole()
        await self._engine.monitor.describe(client, self._observed)
        try:
            await self._carry_out(client)
        except ServerRefuses as refusal:
            # If it is dying, its exit and its log say more than the broken request does.
            await asyncio.sleep(LAST_WORDS_S)
            kind: FailureKind = "invalid_flags" if refusal.is_rejection else "engine_crash"
            self._health.on_refusal(kind, str(refusal))

    async def _carry_out(self, client: Client) -> None:
        request, monitor, phase = self._request, self._engine.monitor, self._channel.phase
        tester = LoadTester(
            client,
            request.prompts,
            duration_s=request.duration_s,
            seed=request.seed,
            devices=request.device_count,
            processes=(1, claiming.client_processes(self._claim.devices)),
            drain=monitor.drain,
        )
        measuring = Measuring(client, monitor, tester, request.assignment, self._findings, phase)
        stated = self._engine.space.context(self._flags)
        context = self._observed.context or stated or request.checkpoint.context
        # Garbage is not worth measuring. Answers that are only kept can wait until after the load.
        if request.assignment.reference and (garbage := await measuring.check_output()):
            if not await client.is_alive():
                raise ServerRefuses("it stopped answering during the output check")
            self._rejection = bad_output(garbage)
        elif refusal := await measuring.check_context(context):
            advice = "Give the KV cache more memory, or shorten the context."
            self._rejection = Failure(kind="kv_cache_too_small", cause=refusal, advice=advice)
        else:
            await measuring.measure()
            if not request.assignment.reference:
                await measuring.check_output()
            batch_limit = self._flags.get(self._engine.flags.named_for("batch"))
            await measuring.stress(batch_limit if isinstance(batch_limit, int) else 0, context)

    def _failure(self, process: Process, failed: bool) -> Failure | None:
        is_freed = claiming.memory_is_freed(self._channel, self._claim.devices, self._request.stall_timeout_s)
        if not failed:
            return self._rejection
        failure = self._health.failure(process)
        if failure.kind not in ("timeout", "host_out_of_memory", "engine_crash") and not failure.fault:
            self._cache.mark_whole()  # it stopped by itself
        if is_freed or failure.kind not in ("device_busy", "out_of_memory", "kv_cache_too_small"):
            return failure
        return failure.model_copy(update={"kind": "device_busy", "fault": True})
