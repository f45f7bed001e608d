"""Measures a running server, one load level at a time."""

import asyncio
import contextlib
import gc
import math
import resource
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.launch import Soak, Stress
from tuner.core.metrics import latency_limits
from tuner.core.point import Load, Point
from tuner.load import caveats, prompt_counts, steadiness, summary
from tuner.load.client import Client, ServerRefuses
from tuner.load.length import PATIENCE_S, Length
from tuner.load.replay_window import ReplayWindow
from tuner.load.sender import PREPARE_S, Report, Sender, Traffic
from tuner.load.sender_process import SenderProcess
from tuner.load.source import RequestSource
from tuner.load.stream import Reply
from tuner.load.window import Window

_REPORT_S = 0.05
# A client that lags while it uses less than this was kept off its core; more processes won't help.
_NEEDS_MORE_CORES = 0.6
_LEAD_IN_USERS = 8
_PROCESS_START_S = 3.0
_SENDS_PER_S = 400  # that one process keeps on time
# A fast replay of a stretch is only a burst. While the speed is searched for, it is repeated for this long.
_SHORTEST_REPLAY_S = 30.0
OnStart = Callable[[], Awaitable[None]]


class LoadTester:
    def __init__(
        self,
        client: Client,
        prompts: RequestSource,
        *,
        duration_s: float | None,
        seed: int,
        devices: int = 1,
        slo: Mapping[str, float] | None = None,  # for the goodput, and the requests that a level needs
        patience_s: float = PATIENCE_S,
        processes: tuple[int, int] = (1, 1),  # to start with, and at most
        drain: Callable[[Client], Awaitable[None]] | None = None,  # after a level has cut its last requests
    ) -> None:
        self._client = client
        self._prompts = prompts
        self._duration_s = duration_s
        self._seed = seed
        self._devices = devices
        self._limits = latency_limits(slo or {})
        self._patience_s = patience_s
        self._senders, self._most_senders = processes
        self._drain = drain
        self._is_first_level = True
        self._stray_error: str | None = None  # a launch may have one
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # each stream is a socket, and 1,024 is a usual limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    @property
    def prompts(self) -> RequestSource:
        return self._prompts

    async def warm_up(self) -> None:
        self._prompts, self._stray_error = await self._prompts.warmed_up(self._client, self._seed)

    async def measure(self, load: Load, on_start: OnStart | None = None, *, is_brief: bool = False) -> Point:
        """`on_start` is awaited once the cache is as the level should find it."""
        length = Length(self._duration_s, is_brief=is_brief, limits=self._limits, patience_s=self._patience_s)
        return self._point(load, *await self._level(load, length, on_start))

    async def soak(self, load: Load, seconds: float, on_start: OnStart | None = None) -> tuple[Point, Soak]:
        """Holds the load for so long. If the server slows down, the point is of the end."""
        started = time.monotonic()
        is_compared = True
        if load.is_batch or load.speed:  # these end by themselves, so they are sent again
            first = last = await self.measure(load, on_start)
            while time.monotonic() < started + seconds:
                last = await self.measure(load, on_start)
            slowdown = steadiness.slowdown_between(first, last)
            is_compared = first is not last
            point = last if slowdown else first
        else:
            length = Length(self._duration_s, seconds, limits=self._limits, patience_s=self._patience_s)
            traffic, window = await self._level(load, length, on_start)
            if slowdown := steadiness.slowdown_in(window.replies, at_a_rate=load.is_open_loop):
                window.keep_the_last(steadiness.END_OF_A_SOAK)
            point = self._point(load, traffic, window)
        return point, Soak(
            seconds=round(time.monotonic() - started, 1), slowdown=slowdown, is_compared=is_compared
        )

    async def _level(self, load: Load, length: Length, on_start: OnStart | None) -> tuple[Traffic, Window]:
        """Applies the load again after a stray error, and with more senders where they fell behind."""
        while True:
            traffic, window = await self._apply(load, length, on_start)
            errors = [reply.error for reply in window.replies if reply.error]
            # A trace is not replayed twice: it may be hours long, and would fail at the same request.
            if len(errors) == 1 and not (self._stray_error or traffic.speed):
                self._stray_error = errors[0]
                continue
            point = self._point(load, traffic, window)
            overworked = caveats.CLIENT_BOUND in point.caveats and window.client_cpu_share > _NEEDS_MORE_CORES
            if not overworked or self._senders >= self._most_senders:
                return traffic, window
            self._senders = min(2 * self._senders, self._most_senders)
            if point.stretch == "whole":
                return traffic, window

    async def _apply(self, load: Load, length: Length, on_start: OnStart | None) -> tuple[Traffic, Window]:
        traffic = self._traffic(load)
        self._is_first_level = False
        if traffic.speed:
            await self._lead_in(traffic)
        if on_start:
            await on_start()
        head_start_s = PREPARE_S + _PROCESS_START_S if traffic.senders > 1 else PREPARE_S
        traffic = replace(traffic, start_at=time.monotonic() + head_start_s)
        window = ReplayWindow(traffic) if traffic.speed else Window(traffic, length)
        async with self._running(traffic) as senders:
            while not window.take(await self._reports(senders)):
                pass
        if traffic.rate and self._prompts.is_load_searched and window.queue_growth():
            await self._wait_in_the_queue()
        return traffic, window

    async def _wait_in_the_queue(self) -> None:
        """A server that goes on with the requests that were cut would hold them against a lower rate."""
        async with self._running(self._traffic(Load(concurrency=1, is_batch=True))) as senders:
            while not any(report.replies for report in await self._reports(senders)):
                pass

    async def stress(self, users: int, context: int, limit_s: float) -> Stress:
        """Sends `users` requests at once that each fill the context, for at most `limit_s`."""
        prompts = self._prompts.filling(context)
        traffic = Traffic(self._client.endpoint, prompts, self._seed, secrets.token_hex(8), batch=users)
        started = time.monotonic()
        replies: list[Reply] = []
        async with self._running(traffic) as senders:
            while len(replies) < users and time.monotonic() - started < limit_s:
                replies += [reply for report in await self._reports(senders) for reply in report.replies]
        errors = [reply.error for reply in replies if reply.error]
        seconds = round(time.monotonic() - started, 1)
        if not await self._client.is_alive():
            raise ServerRefuses("it stopped answering under its longest prompts")
        return Stress(
            users=users,
            input_tokens=prompts.input_tokens[0],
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

    def _traffic(self, load: Load) -> Traffic:
        concurrency = load.concurrency or 0
        return Traffic(
            self._client.endpoint,
            self._prompts,
            self._seed,
            secrets.token_hex(8),
            users=0 if load.is_batch else concurrency,
            rate=load.request_rate or 0.0,
            batch=concurrency if load.is_batch else 0,
            senders=self._senders_for(load),
            is_first_level=self._is_first_level,
            speed=load.speed or 0.0,
            passes=self._passes_for(load),
        )

    def _senders_for(self, load: Load) -> int:
        senders = min(self._senders, load.concurrency or self._senders)
        schedule = self._prompts.schedule
        if not (schedule and load.speed):
            return senders
        needed = math.ceil(schedule.stretch.peak_rate * load.speed / _SENDS_PER_S)
        return max(senders, min(needed, self._most_senders))

    def _passes_for(self, load: Load) -> int:
        schedule = self._prompts.schedule
        if not (self._prompts.is_load_searched and load.speed and schedule and schedule.stretch.seconds):
            return 1
        return math.ceil(min(1, _SHORTEST_REPLAY_S / schedule.stretch.seconds) * load.speed)

    async def _lead_in(self, traffic: Traffic) -> None:
        """Fills the cache with what a stretch reuses from before its start."""
        requests = self._prompts.lead_in(traffic.draw, traffic.passes)

        async def send() -> None:
            for request in requests:
                await self._client.complete(
                    replace(request, forced_tokens=1 if request.is_streamed else None)
                )

        await asyncio.gather(*(send() for _ in range(_LEAD_IN_USERS)))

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
        if all(reply.error for reply in replies) and not (load.is_open_loop and replies[-1].status is None):
            raise ServerRefuses(replies[0].error, replies[0].status)
        prompt_counts.check(replies)
        counts = [reply.prompt_tokens for reply in replies if reply.prompt_tokens]
        seconds = summary.closed_loop_seconds(replies, traffic.users) if traffic.users else window.seconds
        growth = window.queue_growth()
        if traffic.rate:  # a replay's window already lasts until its last answer
            seconds *= 1 + growth
        metrics = summary.summarize(replies, seconds, self._devices, self._limits)
        if load.is_open_loop:
            metrics["queue_growth"] = round(growth, 3)
        schedule = self._prompts.schedule
        return Point(
            **load.model_dump(),
            metrics=metrics,
            devices=self._devices,
            requests=len(replies),
            prompt_tokens=round(fmean(counts)) if counts else None,
            seconds=round(window.seconds, 2),
            client_lag_ms=round(caveats.client_lag_ms(window), 2),
            client_processes=traffic.senders,
            stretch=schedule.stretch.name if schedule else None,
            goodput_limits=self._limits,
            caveats=caveats.caveats(window, traffic, metrics, self._stray_error),
        )
