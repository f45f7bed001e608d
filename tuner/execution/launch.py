"""One launch on one node, from start to stop. It runs on a worker, and knows nothing of Ray or Optuna."""

import asyncio
import time
from typing import Any

import uvloop

from tuner.core import secrets
from tuner.core.channel import Channel
from tuner.core.failure import Failure, FailureKind
from tuner.core.files import digest
from tuner.core.launch import Outcome, fault
from tuner.engines import command
from tuner.engines.registry import ENGINES
from tuner.execution.engine_command import with_a_key_of_its_own
from tuner.execution.health import LAST_WORDS_S
from tuner.execution.images import runtime_of
from tuner.execution.local_engine import WATCH_S, LocalEngine
from tuner.execution.measurement import Findings, Measuring
from tuner.execution.request import LaunchRequest
from tuner.load.client import Client, Endpoint, ServerRefuses
from tuner.load.prompt_counts import Truncated
from tuner.load.tester import LoadTester
from tuner.quality.output_check import bad_output
from tuner.quality.sample import QualitySampler
from tuner.quality.scorer import Scorer
from tuner.quality.task import QualityTask
from tuner.runtimes.runtime import ClaimRequest, DevicesBusy

_QUOTE_THE_ENGINE = {"caveats", "error"}  # the fields of a launch's findings that may hold a secret


def run_launch(channel: Channel, request: LaunchRequest) -> Outcome:
    runtime = runtime_of(request.build.image)
    try:
        with runtime.claim(channel, _claim_request(request)) as claim:
            if claim.address.is_open_to_others:
                request = with_a_key_of_its_own(request)
            if request.rank and request.rank.number > 0:
                return _follow(channel, LocalEngine(channel, request, runtime, claim))
            channel.phase("starting the engine")
            return _Launch(channel, request, LocalEngine(channel, request, runtime, claim)).run()
    except DevicesBusy as busy:
        return fault("device_busy", str(busy))


def _claim_request(request: LaunchRequest) -> ClaimRequest:
    return ClaimRequest(
        candidates=request.candidates,
        count=request.device_count,
        most_used=request.most_used,
        patience_s=request.stall_timeout_s,
        holder=request.holder,
        cache_key=digest(request.build.identity),
        cluster_address=request.address if request.rank else None,
        node=request.node,
    )


def _follow(channel: Channel, local: LocalEngine) -> Outcome:
    """A rank other than the head runs until it fails or is cancelled."""
    try:
        channel.wait_for(local.has_failed, every_s=WATCH_S)
    finally:
        local.claim.keep_cache(only_if_quiet=True)  # it does not say when its start is over
        ending = local.server.stop(quickly=True)
    return Outcome(failure=local.to_store(local.failure(ending), has_served=True))


class _Launch:
    """Measures an engine that has just been started, and stops it."""

    def __init__(self, channel: Channel, request: LaunchRequest, local: LocalEngine) -> None:
        self._channel = channel
        self._request = request
        self._local = local
        self._engine = ENGINES[request.build.kind]
        self._findings = Findings()
        self._rejection: Failure | None = None  # of an engine that ran well
        self._started_at = time.monotonic()
        self._ready_at: float | None = None

    def run(self) -> Outcome:
        local = self._local
        failed = True
        try:
            with local.claim.apart_from_engine():
                failed = uvloop.run(self._watch())
            ended_at = time.monotonic()
            self._channel.phase("stopping the engine")
        finally:
            ending = local.server.stop(quickly=failed and not self._channel.cancelled.is_set())
        if failed:
            return self._outcome(local.failure(ending), ended_at)
        local.claim.wait_until_freed()
        return self._outcome(self._rejection, ended_at)

    async def _watch(self) -> bool:
        """Measures for as long as the engine is well, and says whether it failed."""
        local = self._local
        client = Client(self._endpoint())
        work = asyncio.ensure_future(self._measure(client))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=WATCH_S)
                local.health.on_token(client.heard_at)
                if local.has_failed():
                    return True
            work.result()
            local.reach("measured")
            return False
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            await client.close()

    def _endpoint(self) -> Endpoint:
        local, kind = self._local, self._engine.name
        return Endpoint(
            local.server.url,
            model=command.served_name(kind, local.flags, self._request.model),
            api_key=command.api_key(kind, local.flags, local.env),
            keeps_connections=self._engine.monitor.keeps_connections,
        )

    async def _measure(self, client: Client) -> None:
        local = self._local
        while not await client.is_ready():
            await asyncio.sleep(WATCH_S)
        self._ready_at = time.monotonic()
        local.on_ready()
        await self._engine.monitor.describe(client, local.observed)
        try:
            self._rejection = await self._carry_out(client)
        except Truncated as short:
            self._rejection = Failure(kind="truncated", cause=str(short), advice=short.advice)
        except ServerRefuses as refusal:
            # If it is dying, its exit and its log say more than the broken request does.
            await asyncio.sleep(LAST_WORDS_S)
            kind: FailureKind = "invalid_flags" if refusal.is_rejection else "engine_crash"
            local.health.on_refusal(kind, str(refusal))

    async def _carry_out(self, client: Client) -> Failure | None:
        """Returns why the engine is rejected, if it is."""
        assignment, flags = self._request.assignment, self._local.flags
        monitor, tester = self._engine.monitor, self._tester(client)
        measuring = Measuring(
            client, monitor, tester, assignment, self._findings, self._channel.phase, self._local.observed
        )
        stated = self._engine.space.context(flags)
        context = self._local.observed.context or stated or self._request.checkpoint.context
        # Garbage is not worth measuring. Answers that are only kept can wait until after the load.
        if assignment.reference and (garbage := await measuring.check_output()):
            if not await client.is_alive():
                raise ServerRefuses("it stopped answering during the output check")
            return bad_output(garbage)
        if refusal := await measuring.check_context(context):
            advice = "Give the KV cache more memory, or shorten the context."
            return Failure(kind="kv_cache_too_small", cause=refusal, advice=advice)
        await measuring.measure()
        if not assignment.reference:
            await measuring.check_output()
        if assignment.quality and not (assignment.quality.can_wait and measuring.has_lost):
            await self._score_quality(client, assignment.quality, context)
        batch_limit = flags.get(self._engine.flags.named_for("batch"))
        await measuring.stress(batch_limit if isinstance(batch_limit, int) else 0, context)
        return None

    def _tester(self, client: Client) -> LoadTester:
        request = self._request
        return LoadTester(
            client,
            request.prompts,
            duration_s=request.duration_s,
            seed=request.seed,
            devices=request.device_count * self._engine.ranks.nodes(request.config),
            slo=request.assignment.goal.slo,
            patience_s=request.assignment.patience_s,
            processes=(1, self._local.claim.client_processes),
            drain=self._engine.monitor.drain,
        )

    async def _score_quality(self, client: Client, task: QualityTask, context: int | None) -> None:
        request, local = self._request, self._local
        self._channel.phase("scoring its quality")
        scorer = Scorer(self._channel.environ, request.referenced, local.log)
        sampler = QualitySampler(
            client, self._engine.monitor, scorer, request.prompts, context, local.observed.kv_cache_tokens
        )
        self._findings.quality_sample = await sampler.sample(task, self._findings.points)

    def _outcome(self, failure: Failure | None, ended_at: float) -> Outcome:
        local, observed, ready_at = self._local, self._local.observed, self._ready_at
        return Outcome(
            **self._findings_to_store(),
            failure=local.to_store(failure, has_served=ready_at is not None) if failure else None,
            effective=observed.settings,
            kv_cache_tokens=observed.kv_cache_tokens,
            memory=observed.memory,
            devices=[device.index for device in local.claim.devices],
            placed_on=local.server.node,
            served_version=observed.version and local.redact(observed.version),
            revision=self._request.checkpoint.revision,
            startup_s=round((ready_at or ended_at) - self._started_at, 2),
            load_s=round(ended_at - ready_at, 2) if ready_at else None,
        )

    def _findings_to_store(self) -> dict[str, Any]:
        """Without secrets or the text of prompts."""
        redact = self._local.redact
        found: dict[str, Any] = secrets.map_strings(
            self._findings.model_dump(exclude={"quality_sample"}),
            lambda keys, text: redact(text) if _QUOTE_THE_ENGINE & set(keys) else text,
        )
        sample = self._findings.quality_sample
        if sample and sample.error:
            sample = sample.model_copy(update={"error": redact(self._request.without_text(sample.error))})
        return found | {"quality_sample": sample}
