"""One event loop's share of a load level. It only sends; the level decides what counts."""

import asyncio
import math
import random
import time
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.load.client import Client, Endpoint
from tuner.load.prompts import PromptPlan, Request, requests
from tuner.load.stream import Reply

_PAUSE_AFTER_ERROR_S = 0.05
_LAG_PROBE_S = 0.01
_START_SPREAD_S_PER_USER = 0.002
# Beyond these, more sockets only lengthen the server's queue.
_MOST_OPEN_IN_A_BATCH = 2048
_MOST_OPEN_AT_A_RATE = 4096


@dataclass(frozen=True)
class Traffic:
    """Exactly one of `users`, `rate` and `batch` is set. Each is the whole level's, over all senders."""

    endpoint: Endpoint
    prompts: PromptPlan
    seed: int
    salt: str
    users: int = 0
    rate: float = 0.0
    batch: int = 0
    sender: int = 0
    senders: int = 1


@dataclass
class Report:
    """What a sender has done since it was last asked."""

    replies: list[Reply] = field(default_factory=list)
    in_flight: list[float] = field(default_factory=list)  # when each was sent
    lags: list[float] = field(default_factory=list)
    ramping: int = 0
    heard_at: float = 0.0
    cpu_s: float = 0.0


class Sender:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._client = Client(traffic.endpoint)
        prompts, seed = traffic.prompts, traffic.seed
        self._requests = requests(prompts, seed, traffic.salt, traffic.sender, traffic.senders)
        self._rng = random.Random(f"{traffic.seed}/timing/{traffic.sender}")
        self._tasks: set[asyncio.Task[None]] = set()
        self._crash: BaseException | None = None
        self._in_flight: dict[object, float] = {}
        self._ramping = 0
        self._report = Report()
        self._cpu_s = time.thread_time()

    async def start(self) -> None:
        traffic = self._traffic
        self._spawn(self._watch_own_lag())
        for index in range(traffic.sender, traffic.users, traffic.senders):
            self._ramping += 1
            self._spawn(self._user(index))
        if traffic.rate:
            self._spawn(self._arrivals(traffic.rate / traffic.senders))
        jobs, started = iter(range(traffic.sender, traffic.batch, traffic.senders)), time.monotonic()
        for _ in range(traffic.sender, min(traffic.batch, _MOST_OPEN_IN_A_BATCH), traffic.senders):
            self._spawn(self._work_off(jobs, started))

    async def report(self) -> Report:
        if self._crash:
            raise self._crash
        report, self._report, cpu_s = self._report, Report(), time.thread_time()
        report.in_flight = list(self._in_flight.values())
        report.ramping, report.heard_at = self._ramping, self._client.heard_at
        report.cpu_s, self._cpu_s = cpu_s - self._cpu_s, cpu_s
        return report

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=1)
        await self._client.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._crash = self._crash or task.exception()

    async def _user(self, index: int) -> None:
        # Different starts and first lengths put the users out of step, as real ones are.
        users, first = self._traffic.users, next(self._requests)
        await asyncio.sleep(self._rng.uniform(0, (users - 1) * _START_SPREAD_S_PER_USER))
        await self._send(replace(first, output_tokens=math.ceil(first.output_tokens * (index + 1) / users)))
        self._ramping -= 1
        for request in self._requests:
            await self._send(request)

    async def _arrivals(self, rate: float) -> None:
        due = time.monotonic()
        for request in self._requests:
            await asyncio.sleep(due - time.monotonic())
            # A timer may fire a moment early, and latency can't be negative.
            scheduled = min(due, time.monotonic())
            if len(self._in_flight) * self._traffic.senders < _MOST_OPEN_AT_A_RATE:
                self._spawn(self._send(request, scheduled))
            else:
                error = f"{_MOST_OPEN_AT_A_RATE} requests were already waiting"
                self._report.replies.append(Reply(scheduled, time.monotonic(), error=error))
            due += self._rng.expovariate(rate)

    async def _work_off(self, jobs: Iterator[int], started: float) -> None:
        for _ in jobs:
            await self._send(next(self._requests), started)

    async def _send(self, request: Request, scheduled_at: float | None = None) -> None:
        key = object()
        self._in_flight[key] = scheduled_at or time.monotonic()
        reply = await self._client.complete(request, scheduled_at)
        if reply.error:
            await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
            reply.ended_at = time.monotonic()
        del self._in_flight[key]
        self._report.replies.append(reply)

    async def _watch_own_lag(self) -> None:
        """A token that arrives waits about as long as this timer does before it is timed."""
        while True:
            before = time.monotonic()
            await asyncio.sleep(_LAG_PROBE_S)
            self._report.lags.append(max(0.0, time.monotonic() - before - _LAG_PROBE_S))
