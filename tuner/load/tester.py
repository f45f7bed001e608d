"""Measures a running server, one load level at a time."""

import asyncio
import contextlib
import gc
import math
import resource
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace

from tuner.core.records import Load, Point, Stress
from tuner.load import caveats, summary
from tuner.load.client import Client
from tuner.load.prompts import WORDS, PromptPlan, Request, as_input, requests
from tuner.load.sender import Report, Sender, Traffic
from tuner.load.sender_process import SenderProcess
from tuner.load.stream import Reply
from tuner.load.window import Window

_REPORT_S = 0.05
# A client that lags while it uses less than this was kept off its core; more processes won't help.
_NEEDS_MORE_CORES = 0.6
_WARM_UP_TOKENS, _WARM_UP_ATTEMPTS = 4, 3
_STRESS_OUTPUT_TOKENS = 16


class ServerRefuses(Exception):
    """The server is no longer healthy, or failed every request of a level."""

    def __init__(self, error: str | None, status: int | None = None) -> None:
        super().__init__(error)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        return self.status is not None and 400 <= self.status < 500


class LoadTester:
    def __init__(
        self,
        client: Client,
        prompts: PromptPlan,
        *,
        duration_s: float | None,
        seed: int,
        devices: int = 1,
        processes: tuple[int, int] = (1, 1),  # to start with, and at most
        drain: Callable[[Client], Awaitable[None]] | None = None,  # after a level has cut its last requests
    ) -> None:
        self._client, self._prompts, self._drain = client, prompts, drain
        self._duration_s, self._seed, self._devices = duration_s, seed, devices
        self._senders, self._most_senders = processes
        self._stray_error: str | None = None  # a launch may have one
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # each stream is a socket, and 1,024 is a usual limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def warm_up(self) -> None:
        """Lets the server do its first-request work, and learns what form of prompt it takes."""
        if self._prompts.chat and not self._prompts.own:
            await self._calibrate_text()
        reply = await self._one_request()
        if reply.status in (400, 422) and not (self._prompts.as_text or self._prompts.own):
            await self._calibrate_text()
            reply = await self._one_request()
        # One of the user's own prompts may be too long. That counts against a level, and is no refusal.
        if reply.error and not (self._prompts.own and reply.status == 400):
            raise ServerRefuses(reply.error, reply.status)

    async def measure(self, load: Load) -> Point:
        while True:
            traffic = self._traffic(load)
            window = Window(traffic, self._duration_s)
            async with self._running(traffic) as senders:
                while not window.take(await self._reports(senders)):
                    pass
            errors = [reply.error for reply in window.replies if reply.error]
            if len(errors) == 1 and not self._stray_error:
                self._stray_error = errors[0]
                continue
            point = self._point(load, traffic, window)
            overworked = caveats.CLIENT_BOUND in point.caveats and window.client_cpu_share > _NEEDS_MORE_CORES
            if not overworked or self._senders >= self._most_senders:
                return point
            self._senders = min(2 * self._senders, self._most_senders)

    async def stress(self, users: int, context: int, limit_s: float) -> Stress:
        """Sends `users` requests at once that each fill the context, for at most `limit_s`."""
        output = min(_STRESS_OUTPUT_TOKENS, context // 2)
        length = context - output - 1
        prompts = PromptPlan((length, length), (output, output), vocabulary=self._prompts.vocabulary)
        traffic = Traffic(self._client.endpoint, prompts, self._seed, secrets.token_hex(8), batch=users)
        started, replies = time.monotonic(), list[Reply]()
        async with self._running(traffic) as senders:
            while len(replies) < users and time.monotonic() - started < limit_s:
                replies += [reply for report in await self._reports(senders) for reply in report.replies]
        errors = [reply.error for reply in replies if reply.error]
        seconds = round(time.monotonic() - started, 1)
        if not await self._client.is_alive():
            raise ServerRefuses("it stopped answering under its longest prompts")
        return Stress(
            users=users,
            input_tokens=length,
            answered=len(replies) - len(errors),
            failed=len(errors),
            error=errors[0] if errors else None,
            seconds=seconds,
        )

    async def refusal_of(self, context: int) -> str | None:
        """What went wrong with one request that fills the context, if anything did."""
        for _ in range(2):
            if (stress := await self.stress(1, context, math.inf)).answered:
                return None
        return f"a request of {context:,} tokens failed: {stress.error}"

    async def _one_request(self) -> Reply:
        request = next(requests(self._prompts, self._seed, secrets.token_hex(8)))
        output_tokens = min(request.output_tokens, _WARM_UP_TOKENS)
        return await self._retried(replace(request, output_tokens=output_tokens))

    async def _retried(self, request: Request) -> Reply:
        """A refusal would only be repeated."""
        for _ in range(_WARM_UP_ATTEMPTS):
            reply = await self._client.complete(request)
            if not reply.error or 400 <= (reply.status or 0) < 500:
                break
            self._stray_error = reply.error
        return reply

    async def _calibrate_text(self) -> None:
        """Two requests show what a word and the template cost, with no tokenizer on this side."""
        words = max(2, min(len(WORDS), self._prompts.input_tokens[0] // 2))
        inputs = (as_input(" ".join(WORDS[:count]), self._prompts.chat) for count in (1, words))
        one, many = [(await self._retried(Request(each, 1))).prompt_tokens for each in inputs]
        self._prompts = replace(self._prompts, as_text=True)
        if one and many and many > one:
            per_word = (many - one) / (words - 1)
            template = round(one - per_word)
            self._prompts = replace(self._prompts, tokens_per_word=per_word, template_tokens=template)

    def _traffic(self, load: Load) -> Traffic:
        return Traffic(
            self._client.endpoint,
            self._prompts,
            self._seed,
            secrets.token_hex(8),
            users=0 if load.is_batch else load.concurrency or 0,
            rate=load.request_rate or 0.0,
            batch=load.concurrency or 0 if load.is_batch else 0,
            senders=min(self._senders, load.concurrency or self._senders),
        )

    @contextlib.asynccontextmanager
    async def _running(self, traffic: Traffic) -> AsyncIterator[Sequence[Sender | SenderProcess]]:
        shares = [replace(traffic, sender=index) for index in range(traffic.senders)]
        senders = [SenderProcess(share) if len(shares) > 1 else Sender(share) for share in shares]
        gc.freeze()  # a full collection stalls every stream
        try:
            await asyncio.gather(*(sender.start() for sender in senders))
            yield senders
        finally:
            gc.unfreeze()
            await asyncio.gather(*(sender.stop() for sender in senders))
        if self._drain:
            await self._drain(self._client)

    async def _reports(self, senders: Sequence[Sender | SenderProcess]) -> list[Report]:
        await asyncio.sleep(_REPORT_S)
        reports = await asyncio.gather(*(sender.report() for sender in senders))
        self._client.heard_at = max(self._client.heard_at, *(report.heard_at for report in reports))
        if not any(report.in_flight for report in reports):  # between two arrivals, no token is due
            self._client.heard_at = time.monotonic()
        failed = next((reply for report in reports for reply in report.replies if reply.error), None)
        if failed and not await self._client.is_alive():
            raise ServerRefuses(failed.error, failed.status)
        return reports

    def _point(self, load: Load, traffic: Traffic, window: Window) -> Point:
        replies = window.replies
        growth = summary.queue_growth(replies) if traffic.rate else 0.0
        if all(reply.error for reply in replies) and not (traffic.rate and replies[-1].status is None):
            raise ServerRefuses(replies[0].error, replies[0].status)
        seconds = summary.closed_loop_seconds(replies, traffic.users) if traffic.users else window.seconds
        metrics = summary.summarize(replies, seconds * (1 + growth), self._devices)
        metrics |= {"queue_growth": round(growth, 3)} if traffic.rate else {}
        return Point(
            **load.model_dump(),
            metrics=metrics,
            devices=self._devices,
            requests=len(replies),
            seconds=round(window.seconds, 2),
            client_lag_ms=round(caveats.client_lag_ms(window), 2),
            client_processes=traffic.senders,
            caveats=caveats.caveats(window, traffic, metrics, self._stray_error),
        )
