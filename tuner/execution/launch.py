"""One launch, from start to stop. It runs on a worker, and knows nothing of Ray or Optuna."""

import asyncio
import os
import shlex
import socket
import time
from dataclasses import dataclass
from itertools import chain
from typing import Any

import uvloop

from tuner.core import secrets
from tuner.core.channel import Channel
from tuner.core.records import Config, Failure, FailureKind, Outcome, fault
from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import IDLE_SHARE
from tuner.engines import launching
from tuner.engines.build import Build
from tuner.engines.monitor import Observation
from tuner.engines.named_files import files_named, with_paths
from tuner.engines.registry import ENGINES
from tuner.execution import claiming
from tuner.execution.compile_cache import CompileCache, compile_cache, downloaded_kernels
from tuner.execution.health import LAST_WORDS_S, Health
from tuner.execution.images import runtime_of
from tuner.execution.locks import Claim
from tuner.execution.measuring import Findings, Measuring
from tuner.execution.sampling_quality import QualitySampler
from tuner.execution.scorer import Scorer
from tuner.load.assignment import Assignment
from tuner.load.client import Client, Endpoint, ServerRefuses
from tuner.load.output_check import bad_output
from tuner.load.privacy import without_any_text
from tuner.load.prompts import PromptPlan
from tuner.load.recorded import Recorded
from tuner.load.tester import LoadTester
from tuner.models.checkpoint import Checkpoint
from tuner.models.hub_cache import hub_cache_holding, with_hub_references
from tuner.runtimes.native.process import thread_confined_to
from tuner.runtimes.runtime import Command, Process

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
    most_used: float = IDLE_SHARE  # of a device's memory, for it to count as idle


def run_launch(channel: Channel, request: LaunchRequest) -> Outcome:
    wanted = request.candidates, request.device_count
    claim = claiming.claim_devices(channel, *wanted, request.stall_timeout_s, request.most_used)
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
        self._runtime = runtime_of(request.build.image)
        self._inherited = launching.inherited_environment(channel.environ)
        self._config = self._local_config()
        self._flags: dict[str, Any] = secrets.resolve(self._config.flags, request.referenced)
        own = secrets.resolve(self._config.env, request.referenced)
        self._env = own if request.build.image else self._inherited | own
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
        if any(self._engine.flags[name].binds_cores and on for name, on in self._flags.items()):
            engine_cores = []
        elif self._claim.devices[0].kind.is_cpu and self._request.build.image:
            engine_cores = cpu.cores()  # a container does not inherit them
        process = self._launch(engine_cores)
        try:
            with thread_confined_to(client_cores):
                failed = uvloop.run(self._watch(process))
            ended_at = time.monotonic()
            self._channel.phase("stopping the engine")
        finally:
            process.stop(quickly=failed and not self._channel.cancelled.is_set())
        found = self._findings.model_dump(exclude={"quality_sample"}) | {"effective": self._observed.settings}
        if (sample := self._findings.quality_sample) and sample.error:
            sample = sample.model_copy(update={"error": self._redact(self._without_text(sample.error))})
        if failure := self._failure(process, failed):
            said = failure.model_dump(include={"cause", "advice", "observed", "unknown_flags"})
            if self._ready_at:
                said["cause"] = self._without_text(failure.cause)
            failure = failure.model_copy(update=secrets.map_strings(said, lambda _, text: self._redact(text)))
        return Outcome(
            **secrets.map_strings(found, lambda _, text: self._redact(text)),
            failure=failure,
            quality_sample=sample,
            kv_cache_tokens=self._observed.kv_cache_tokens,
            memory=self._observed.memory,
            devices=[device.index for device in self._claim.devices],
            served_version=self._observed.version and self._redact(self._observed.version),
            revision=self._request.checkpoint.revision,
            startup_s=round((self._ready_at or ended_at) - launched_at, 2),
            load_s=round(ended_at - self._ready_at, 2) if self._ready_at else None,
        )

    def _without_text(self, line: str) -> str:
        task = self._request.assignment.quality
        asked = [(Recorded(str(question.content)),) for question in task.questions] if task else []
        return without_any_text(line, [*self._request.prompts.own, *asked])

    def _local_config(self) -> Config:
        """With this node's paths and port, and with references in place of secrets."""
        request, cache = self._request, self._cache
        flags = with_paths(request.config.flags, self._path_inside)
        named = {flag.name: request.model for flag in self._engine.flags if flag.role == "served_name"}
        flags = {**named, **flags, "host": launching.HOST, "port": self._port}
        # The launch's own timeout is the one that counts.
        limit = self._engine.command_line.startup_limit
        env = {limit[0]: str(max(limit[1], round(request.startup_timeout_s)))} if limit else {}
        env |= request.config.env | launching.QUIET_ENVIRONMENT | cache.env
        if verifier := request.other_models.get(request.checkpoint.verifier or ""):
            env |= hub_cache_holding(self._runtime.path_inside(verifier))
        if request.build.image:
            return launching.secrets_as_variables(self._kind, Config(flags=flags, env=env))
        if tools := request.build.tools:
            env["PATH"] = os.pathsep.join([tools, (self._inherited | env).get("PATH", os.defpath)])
        return Config(flags=flags, env=downloaded_kernels(self._channel.environ) | env)

    def _path_inside(self, name: str) -> str:
        """Of a repository or a file that a flag names."""
        path = self._request.other_models.get(name, name)
        return self._runtime.path_inside(path) if os.path.isabs(path) and os.path.exists(path) else path

    def _launch(self, cores: list[int]) -> Process:
        request, build, config = self._request, self._request.build, self._config
        model = self._runtime.path_inside(request.checkpoint.path)
        argv = list(chain(*launching.command_groups(self._kind, build.start, model, config.flags)))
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
            devices=self._claim.devices,
            cores=cores,
            reads=[request.checkpoint.path, *others, *own_files],
            writes=[str(self._cache.folder)],
            serves=True,
        )
        locks = [*self._claim.locks, self._cache.lock]
        return self._runtime.start(
            command, self._inherited, self._on_line, cwd=self._channel.cwd, locks=locks
        )

    def _on_line(self, line: str) -> None:
        self._health.on_line(line)
        self._engine.monitor.read_line(line, self._observed)
        self._log(line)

    def _log(self, line: str) -> None:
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
            slo=request.assignment.goal.slo,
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
            if task := request.assignment.quality:
                phase("scoring its quality")
                scorer = Scorer(self._channel.environ, request.referenced, self._log)
                cache_tokens = self._observed.kv_cache_tokens
                sampler = QualitySampler(client, monitor, scorer, request.prompts, context, cache_tokens)
                self._findings.quality_sample = await sampler.sample(task, self._findings.points)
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
