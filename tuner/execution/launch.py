"""One launch on one node, from start to stop. It runs on a worker, and knows nothing of Ray or Optuna."""

import asyncio
import time

import uvloop

from tuner.core import secrets
from tuner.core.channel import Channel
from tuner.core.failure import Failure, FailureKind
from tuner.core.launch import Outcome, fault
from tuner.engines import command
from tuner.engines.registry import ENGINES
from tuner.execution import device_claim
from tuner.execution.compile_cache import CompileCache, compile_cache
from tuner.execution.health import LAST_WORDS_S
from tuner.execution.local_engine import WATCH_S, LocalEngine
from tuner.execution.measurement import Findings, Measuring
from tuner.execution.request import LaunchRequest
from tuner.load.client import Client, Endpoint, ServerRefuses
from tuner.load.prompt_counts import Truncated
from tuner.load.tester import LoadTester
from tuner.quality.output_check import bad_output
from tuner.quality.sample import QualitySampler
from tuner.quality.scorer import Scorer
from tuner.runtimes.native.process import thread_confined_to
from tuner.runtimes.runtime import Process

_QUOTE_THE_ENGINE = {"caveats", "error"}  # the fields of a launch's findings that may hold a secret


def run_launch(channel: Channel, request: LaunchRequest) -> Outcome:
    wanted, shared_with = (request.candidates, request.device_count), request.holder if request.rank else None
    claim = device_claim.claim_devices(
        channel, *wanted, request.stall_timeout_s, request.most_used, shared_with
    )
    try:
        if len(claim.devices) < request.device_count:
            busy = ", ".join(str(device.index) for device in claim.busy)
            cause = f"other processes are using device {busy}" if busy else "Ray gave it other devices"
            return fault("device_busy", cause)
        claim.sign(request.holder)
        with compile_cache(channel.environ, request.build) as cache:
            local = LocalEngine(channel, request, claim, cache)
            if request.rank and request.rank.number:
                return _follow(channel, local, cache)
            return _Launch(channel, request, local, cache).run()
    finally:
        claim.release()


def _follow(channel: Channel, local: LocalEngine, cache: CompileCache) -> Outcome:
    """A rank other than the head runs until it fails or is cancelled."""
    process = local.start()
    try:
        channel.wait_for(lambda: local.has_failed(process), every_s=WATCH_S)
    finally:
        cache.mark_whole_if_quiet()
        process.stop(quickly=True)
    return Outcome(failure=local.to_store(local.failure(process), has_served=True))


class _Launch:
    def __init__(
        self, channel: Channel, request: LaunchRequest, local: LocalEngine, cache: CompileCache
    ) -> None:
        self._channel, self._request, self._local, self._cache = channel, request, local, cache
        self._engine = ENGINES[request.build.kind]
        self._findings = Findings()
        self._rejection: Failure | None = None  # of an engine that ran well
        self._ready_at: float | None = None

    def run(self) -> Outcome:
        self._channel.phase("starting the engine")
        local, launched_at, failed = self._local, time.monotonic(), True
        process = local.start()
        try:
            with thread_confined_to(device_claim.split_cores(local.devices)[1]):
                failed = uvloop.run(self._watch(process))
            ended_at = time.monotonic()
            self._channel.phase("stopping the engine")
        finally:
            process.stop(quickly=failed and not self._channel.cancelled.is_set())
        if not failed:
            local.wait_until_freed()
        failure, observed = local.failure(process) if failed else self._rejection, local.observed
        found = self._findings.model_dump(exclude={"quality_sample"}) | {"effective": observed.settings}
        if (sample := self._findings.quality_sample) and sample.error:
            sample = sample.model_copy(
                update={"error": local.redact(self._request.without_text(sample.error))}
            )
        return Outcome(
            **secrets.map_strings(
                found, lambda keys, text: local.redact(text) if _QUOTE_THE_ENGINE & set(keys) else text
            ),
            failure=failure and local.to_store(failure, has_served=bool(self._ready_at)),
            quality_sample=sample,
            kv_cache_tokens=observed.kv_cache_tokens,
            memory=observed.memory,
            devices=[device.index for device in local.devices],
            served_version=observed.version and local.redact(observed.version),
            revision=self._request.checkpoint.revision,
            startup_s=round((self._ready_at or ended_at) - launched_at, 2),
            load_s=round(ended_at - self._ready_at, 2) if self._ready_at else None,
        )

    async def _watch(self, process: Process) -> bool:
        """Measures for as long as the engine is well, and says whether it failed."""
        local, kind, monitor = self._local, self._engine.name, self._engine.monitor
        model = command.served_name(kind, local.flags, self._request.model)
        url, key = f"http://{command.HOST}:{local.port}", command.api_key(kind, local.flags, local.env)
        client = Client(Endpoint(url, model, key, keeps_connections=monitor.keeps_connections))
        work = asyncio.ensure_future(self._measure(client, process))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=WATCH_S)
                local.health.on_token(client.heard_at)
                if local.has_failed(process):
                    return True
            work.result()
            local.reach("measured")
            return False
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            await client.close()

    async def _measure(self, client: Client, process: Process) -> None:
        local = self._local
        while not await client.is_ready():
            await asyncio.sleep(WATCH_S)
        self._ready_at = time.monotonic()
        local.health.on_ready(process)
        local.reach("serving")
        self._cache.mark_whole()
        await self._engine.monitor.describe(client, local.observed)
        try:
            await self._carry_out(client)
        except Truncated as short:
            self._rejection = Failure(kind="truncated", cause=str(short), advice=short.advice)
        except ServerRefuses as refusal:
            # If it is dying, its exit and its log say more than the broken request does.
            await asyncio.sleep(LAST_WORDS_S)
            kind: FailureKind = "invalid_flags" if refusal.is_rejection else "engine_crash"
            local.health.on_refusal(kind, str(refusal))

    async def _carry_out(self, client: Client) -> None:
        request, local, monitor, phase = self._request, self._local, self._engine.monitor, self._channel.phase
        tester = LoadTester(
            client,
            request.prompts,
            duration_s=request.duration_s,
            seed=request.seed,
            devices=request.device_count * self._engine.ranks.nodes(request.config),
            slo=request.assignment.goal.slo,
            processes=(1, device_claim.client_processes(local.devices)),
            drain=monitor.drain,
        )
        measuring = Measuring(client, monitor, tester, request.assignment, self._findings, phase)
        stated = self._engine.space.context(local.flags)
        context = local.observed.context or stated or request.checkpoint.context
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
                scorer = Scorer(self._channel.environ, request.referenced, local.log)
                cache_tokens = local.observed.kv_cache_tokens
                sampler = QualitySampler(client, monitor, scorer, request.prompts, context, cache_tokens)
                self._findings.quality_sample = await sampler.sample(task, self._findings.points)
            batch_limit = local.flags.get(self._engine.flags.named_for("batch"))
            await measuring.stress(batch_limit if isinstance(batch_limit, int) else 0, context)
