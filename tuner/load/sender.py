"""One event loop's share of a load level. It only sends; the level decides what counts."""

import asyncio
import random
import time
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.load.client import Client, Endpoint, Prepared
from tuner.load.request import Request
from tuner.load.source import Draw, RequestSource, Schedule
from tuner.load.stream import Reply

PREPARE_S = 0.3  # how long before it is due a trace's request is made ready
_PAUSE_AFTER_ERROR_S = 0.05
_LAG_PROBE_S = 0.01
_START_SPREAD_S_PER_USER = 0.002
# Beyond these, more sockets only lengthen the server's queue.
_MOST_OPEN_IN_A_BATCH = 2048
_MOST_OPEN_AT_A_RATE = 4096


@dataclass(frozen=True)
class Traffic:
    """Exactly one of `users`, `rate`, `batch` and `speed` is set. It is the level's, over all senders."""

    endpoint: Endpoint
    prompts: RequestSource
    seed: int
    salt: str
    users: int = 0
    rate: float = 0.0
    batch: int = 0
    sender: int = 0
    senders: int = 1
    is_first_level: bool = False
    # Of a trace.
    speed: float = 0.0
    passes: int = 1
    start_at: float = 0.0

    @property
    def draw(self) -> Draw:
        return Draw(self.seed, self.salt, self.is_first_level, self.sender, self.senders)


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
        self._sessions = traffic.prompts.sessions(traffic.draw)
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
            self._spawn(self._arrivals(traffic.rate / traffic.prompts.mean_turns / traffic.senders))
        if traffic.speed and traffic.prompts.schedule:
            self._spawn(self._replay(traffic.prompts.schedule))
        if traffic.batch:
            self._start_batch()

    async def report(self) -> Report:
        if self._crash:
            raise self._crash
        report, self._report = self._report, Report()
        report.in_flight = list(self._in_flight.values())
        report.ramping = self._ramping
        report.heard_at = self._client.heard_at
        cpu_s = time.thread_time()
        report.cpu_s = cpu_s - self._cpu_s
        self._cpu_s = cpu_s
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
        users = self._traffic.users
        first = next(self._sessions)
        await asyncio.sleep(self._rng.uniform(0, (users - 1) * _START_SPREAD_S_PER_USER))
        ramp = 1 + index * len(first) // users
        if len(first) == 1 and not self._traffic.prompts.is_log:
            first = [first[0].shortened(ramp_share(index, users))]
        await self._converse([replace(turn, think_s=0) for turn in first[:ramp]])
        self._ramping -= 1
        await self._converse(first[ramp:])
        for session in self._sessions:
            await self._converse(session)

    async def _arrivals(self, rate: float) -> None:
        due = time.monotonic()
        for session in self._sessions:
            self._spawn(self._converse(session, await _at(due)))
            due += self._rng.expovariate(rate)

    def _start_batch(self) -> None:
        traffic = self._traffic
        share = len(range(traffic.sender, traffic.batch, traffic.senders))
        sessions = self._first(share)
        started = time.monotonic()
        for _ in range(traffic.sender, min(traffic.batch, _MOST_OPEN_IN_A_BATCH), traffic.senders):
            self._spawn(self._work_off(sessions, started))

    async def _work_off(self, sessions: Iterator[list[Request]], started: float) -> None:
        for session in sessions:
            await self._converse(session, started)

    def _first(self, requests: int) -> Iterator[list[Request]]:
        """Sessions that have so many in all."""
        while requests > 0:
            session = next(self._sessions)[:requests]
            requests -= len(session)
            yield session

    async def _converse(self, turns: list[Request], scheduled_at: float | None = None) -> None:
        for turn in turns:
            if turn.think_s:
                await asyncio.sleep(turn.think_s)
            await self._send(self._client.prepare(turn), scheduled_at, ends_session=turn is turns[-1])
            scheduled_at = None

    async def _replay(self, schedule: Schedule) -> None:
        traffic = self._traffic
        for session in traffic.prompts.timed_sessions(traffic.draw, traffic.passes):
            origin = traffic.start_at + session.pass_number * schedule.stretch.seconds / traffic.speed
            await _at(origin + session.at_s / traffic.speed - PREPARE_S)
            self._spawn(self._replay_session(session.turns, origin))

    async def _replay_session(self, turns: Iterator[Request], origin: float) -> None:
        """A turn goes when it is due, but not before the last answer and the think time are over."""
        speed = self._traffic.speed
        answered_at = held_s = 0.0
        previous_at_s = -1.0
        for turn in turns:
            recorded = origin + turn.at_s / speed
            due = max(recorded, answered_at + turn.think_s / speed)
            if turn.at_s > previous_at_s:  # a turn with no time of its own is never late
                held_s = due - recorded
            previous_at_s = turn.at_s
            await _at(due - PREPARE_S)
            prepared = self._client.prepare(turn)
            await self._send(prepared, await _at(due), held_s=held_s)
            answered_at = time.monotonic()

    async def _send(
        self,
        prepared: Prepared,
        scheduled_at: float | None,
        *,
        ends_session: bool = True,
        held_s: float = 0.0,
    ) -> None:
        traffic = self._traffic
        if (traffic.rate or traffic.speed) and len(self._in_flight) * traffic.senders >= _MOST_OPEN_AT_A_RATE:
            error = f"{_MOST_OPEN_AT_A_RATE} requests were already waiting"
            now = time.monotonic()
            self._report.replies.append(Reply(scheduled_at or now, now, error=error))
            return
        key = object()
        self._in_flight[key] = scheduled_at or time.monotonic()
        reply = await self._client.send(prepared, scheduled_at)
        if reply.error:
            await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
            reply.ended_at = time.monotonic()
        reply.paused_s = prepared.request.think_s
        reply.ends_session = ends_session
        reply.held_s = held_s
        del self._in_flight[key]
        self._report.replies.append(reply)

    async def _watch_own_lag(self) -> None:
        """A token that arrives waits about as long as this timer does before it is timed."""
        while True:
            before = time.monotonic()
            await asyncio.sleep(_LAG_PROBE_S)
            self._report.lags.append(max(0.0, time.monotonic() - before - _LAG_PROBE_S))


def ramp_share(index: int, users: int) -> float:
    """Of a whole answer, for that user's first."""
    return index / users


async def _at(due: float) -> float:
    """Waits until then, and returns the time to count from. A timer may fire a moment early."""
    await asyncio.sleep(due - time.monotonic())
    return min(due, time.monotonic())
