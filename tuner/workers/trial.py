"""One trial, from launch to stop. It runs on a worker, and knows nothing of Ray or Optuna."""

import asyncio
import os
import shlex
import socket
import time
from dataclasses import dataclass
from typing import Any

import uvloop

from tuner import secrets
from tuner.channel import Channel
from tuner.devices import cpu
from tuner.devices.device import Device
from tuner.devices.vendors import VENDORS
from tuner.engines import vllm_launch
from tuner.engines.build import Build
from tuner.engines.process import GuardedProcess
from tuner.engines.vitals import LAST_WORDS_S, Vitals
from tuner.engines.vllm_signals import cache_tokens_in_line, cache_tokens_in_metrics, read_metrics
from tuner.load.assignment import Assignment
from tuner.load.client import Client, Endpoint
from tuner.load.prompts import PromptPlan
from tuner.load.tester import LoadTester, ServerRefuses
from tuner.models.checkpoint import Checkpoint
from tuner.records import Config, Failure, FailureKind, Outcome, fault
from tuner.search.precision import bad_output
from tuner.workers.locks import Claim, lock_folder, try_claim
from tuner.workers.measuring import Findings, Measuring

# A device's memory can stay taken for a moment after its last process has gone.
_MEMORY_RELEASE_S = 15.0
_WATCH_S = 0.1


@dataclass(frozen=True, repr=False)
class TrialRequest:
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
    probe_tokens: int  # the length of the output check's long prompts
    stress_limit_s: float
    startup_timeout_s: float
    stall_timeout_s: float
    seed: int


def run_trial(channel: Channel, request: TrialRequest) -> Outcome:
    claim = _claim_devices(channel, request)
    try:
        if len(claim.devices) < request.device_count:
            busy = ", ".join(str(device.index) for device in claim.busy)
            return fault("device_busy", f"other processes are using device {busy}")
        return _Trial(channel, request, claim).run()
    finally:
        claim.release()


def _claim_devices(channel: Channel, request: TrialRequest) -> Claim:
    assigned, folder = channel.assigned_devices, lock_folder(channel.environ)
    candidates = [d for d in request.candidates if assigned is None or any(map(d.answers_to, assigned))]
    deadline = None
    while True:
        claim = channel.acquire(
            lambda: try_claim(candidates, request.device_count, folder), "waiting for another trial's devices"
        )
        if len(claim.devices) == request.device_count or time.monotonic() > (deadline or float("inf")):
            return claim
        claim.release()
        if deadline is None:
            channel.phase("waiting for other processes to free a device")
            deadline = time.monotonic() + min(_MEMORY_RELEASE_S, request.stall_timeout_s)
        channel.wait_for(lambda: False, 0.5)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((vllm_launch.HOST, 0))
        return int(probe.getsockname()[1])


class _Trial:
    def __init__(self, channel: Channel, request: TrialRequest, claim: Claim) -> None:
        self._channel, self._request, self._claim = channel, request, claim
        self._vendor = VENDORS[claim.devices[0].kind.vendor]
        self._port = _free_port()
        self._flags: dict[str, Any] = secrets.resolve(self._local_flags(), request.referenced)
        self._env = self._environment()
        self._redact = secrets.Redactor(request.referenced, self._env)
        self._vitals = Vitals(request.startup_timeout_s, request.stall_timeout_s)
        self._findings = Findings()
        self._garbage: str | None = None
        self._kv_cache_tokens: int | None = None
        self._served_version: str | None = None
        self._ready_at: float | None = None

    def run(self) -> Outcome:
        self._channel.phase("starting the engine")
        launched_at, failed = time.monotonic(), True
        process = self._launch()
        try:
            failed = uvloop.run(self._watch(process))
            ended_at = time.monotonic()
            self._channel.phase("stopping the engine")
        finally:
            process.stop(quickly=failed and not self._channel.cancelled.is_set())
        return Outcome(
            **secrets.map_strings(self._findings.model_dump(), lambda _, text: self._redact(text)),
            failure=self._failure(process)
            if failed
            else bad_output(self._garbage)
            if self._garbage
            else None,
            kv_cache_tokens=self._kv_cache_tokens,
            devices=[device.index for device in self._claim.devices],
            served_version=self._served_version,
            startup_s=round((self._ready_at or ended_at) - launched_at, 2),
            load_s=round(ended_at - self._ready_at, 2) if self._ready_at else None,
        )

    def _local_flags(self) -> dict[str, Any]:
        request = self._request
        flags = secrets.map_strings(
            request.config.flags, lambda _, text: request.other_models.get(text, text)
        )
        return {"served-model-name": request.model, **flags, "host": vllm_launch.HOST, "port": self._port}

    def _environment(self) -> dict[str, str]:
        chosen = secrets.resolve(self._request.config.env, self._request.referenced)
        env = vllm_launch.trial_environment(self._channel.environ, chosen)
        if self._request.build.tools:
            env["PATH"] = os.pathsep.join([self._request.build.tools, env.get("PATH", os.defpath)])
        return env | self._vendor.environment(self._claim.devices)

    def _launch(self) -> GuardedProcess:
        request = self._request

        def words(command: list[str], flags: dict[str, Any]) -> list[str]:
            groups = vllm_launch.command_groups(command, request.checkpoint.path, flags)
            return [word for group in groups for word in group]

        variables = [f"{name}={shlex.quote(value)}" for name, value in request.config.env.items()]
        shown = shlex.join(words(request.build.command, self._local_flags()))
        self._channel.log(" ".join(["$", *variables, shown]))
        argv = words(secrets.resolve(request.build.command, request.referenced), self._flags)
        return GuardedProcess(argv, self._env, self._on_line, cwd=self._channel.cwd, locks=self._claim.locks)

    def _on_line(self, line: str) -> None:
        line = self._redact(line)
        self._vitals.on_line(line)
        self._kv_cache_tokens = cache_tokens_in_line(line) or self._kv_cache_tokens
        self._channel.log(line)

    async def _watch(self, process: GuardedProcess) -> bool:
        """Measures for as long as the engine is well, and says whether it failed."""
        client = Client(
            Endpoint(
                f"http://{vllm_launch.HOST}:{self._port}",
                vllm_launch.served_name(self._flags, self._request.model),
                vllm_launch.api_key(self._flags, self._env),
            )
        )
        work = asyncio.ensure_future(self._measure(client, process))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=_WATCH_S)
                self._channel.check()
                self._vitals.on_token(client.heard_at)
                if self._vitals.failed(process):
                    return True
            work.result()
            return False
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            await client.close()

    async def _measure(self, client: Client, process: GuardedProcess) -> None:
        while not await client.is_ready():
            await asyncio.sleep(_WATCH_S)
        self._ready_at = time.monotonic()
        self._vitals.on_ready(process)
        version = await client.get_json("/version", "version")
        self._served_version = str(version) if version else None
        self._kv_cache_tokens = self._kv_cache_tokens or cache_tokens_in_metrics(await read_metrics(client))
        try:
            await self._carry_out(client)
        except ServerRefuses as refusal:
            # If it is dying, its exit and its log say more than the broken request does.
            await asyncio.sleep(LAST_WORDS_S)
            kind: FailureKind = "invalid_flags" if refusal.is_rejection else "engine_crash"
            self._vitals.on_refusal(kind, self._redact(str(refusal)))

    async def _carry_out(self, client: Client) -> None:
        request = self._request
        # An engine on the CPU needs every core, so more client processes would only slow it.
        spare_cores = 1 if self._claim.devices[0].kind.is_cpu else max(1, min(8, len(cpu.cores()) // 4))
        tester = LoadTester(
            client,
            request.prompts,
            duration_s=request.duration_s,
            seed=request.seed,
            devices=request.device_count,
            processes=(1, spare_cores),
        )
        measuring = Measuring(client, tester, request.assignment, self._findings, self._channel.phase)
        stated = (
            await client.get_json("/v1/models", "data", 0, "max_model_len"),
            self._flags.get("max-model-len"),
        )
        context = next((n for n in stated if isinstance(n, int) and n > 0), request.checkpoint.context)
        # Garbage is not worth measuring. Answers that are only kept can wait until after the load.
        if request.assignment.reference:
            self._garbage = await measuring.check_output(request.probe_tokens)
        if self._garbage and not await client.is_alive():
            raise ServerRefuses("it stopped answering during the output check")
        if not self._garbage:
            await measuring.measure()
            if not request.assignment.reference:
                await measuring.check_output(request.probe_tokens)
            batch_limit = self._flags.get("max-num-seqs")
            await measuring.stress(
                batch_limit if isinstance(batch_limit, int) else 0, context, request.stress_limit_s
            )

    def _failure(self, process: GuardedProcess) -> Failure:
        failure = self._vitals.failure(process)
        if failure.kind not in ("device_busy", "out_of_memory"):
            return failure
        # The devices were idle before the launch. If they are not now, someone else came in.
        devices, patience_s = self._claim.devices, min(_MEMORY_RELEASE_S, self._request.stall_timeout_s)
        if self._channel.wait_for(lambda: all(map(self._vendor.is_idle, devices)), patience_s):
            return failure
        return failure.model_copy(update={"kind": "device_busy", "fault": True})
