"""Measures one level of closed-loop load: each user sends a request as soon as the last one ends."""

import asyncio
import math
import time
from statistics import fmean

from tuner.load.client import Client, Reply
from tuner.load.prompts import Prompts
from tuner.load.summary import summarize
from tuner.records import Point

# With no duration given, a level lasts until its two halves agree, within these bounds.
_SHORTEST_S, _FEWEST_LIFETIMES = 10.0, 3
_LONGEST_S, _MOST_LIFETIMES = 60.0, 6
_STEADY = 0.05
_PAUSE_AFTER_ERROR_S = 0.05


class ServerRefuses(Exception):
    """The server is no longer healthy, or failed every request of a level."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.error)
        self.status = reply.status


class Level:
    """Counts the requests that start inside a window, and holds the load until the last of them ends."""

    def __init__(self, client: Client, prompts: Prompts, output_tokens: int, users: int) -> None:
        self._client = client
        self._prompts = prompts
        self._output_tokens = output_tokens
        self._users = users
        self._ramping = users
        self._opened_at: float | None = None
        self._closed_at: float | None = None
        self._started = 0
        self._replies: list[Reply] = []

    async def measure(self, duration_s: float | None, devices: int) -> Point:
        users = [asyncio.ensure_future(self._user(index)) for index in range(self._users)]
        together = asyncio.gather(*users)
        try:
            while self._closed_at is None or len(self._replies) < self._started:
                await asyncio.wait([together], timeout=0.02)
                if together.done():
                    together.result()  # users only ever end by raising
                if self._closed_at is None and self._has_enough(duration_s):
                    self._closed_at = time.perf_counter()
        finally:
            for user in users:
                user.cancel()
            await asyncio.gather(together, *users, return_exceptions=True)
        if all(reply.error for reply in self._replies):
            raise ServerRefuses(self._replies[0])
        return Point(
            concurrency=self._users,
            metrics=summarize(self._replies, self._users, devices),
            requests=len(self._replies),
            seconds=round(self._closed_at - (self._opened_at or 0), 2),
        )

    async def _user(self, index: int) -> None:
        # First requests of different lengths put the users out of step, as real ones are.
        await self._request(math.ceil(self._output_tokens * (index + 1) / self._users))
        self._ramping -= 1
        if self._ramping == 0:
            self._opened_at = time.perf_counter()
        while True:
            counted = self._opened_at is not None and self._closed_at is None
            self._started += counted
            reply = await self._request(self._output_tokens)
            if counted:
                self._replies.append(reply)

    async def _request(self, output_tokens: int) -> Reply:
        reply = await self._client.complete(self._prompts.next(), output_tokens)
        if reply.error:
            if not await self._client.is_healthy():
                raise ServerRefuses(reply)
            await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
            reply.ended_at = time.perf_counter()
        return reply

    def _has_enough(self, duration_s: float | None) -> bool:
        if self._opened_at is None or self._started < max(2, self._users):
            return False
        elapsed, lifetimes = time.perf_counter() - self._opened_at, self._started / self._users
        if duration_s is not None:
            return elapsed >= duration_s
        if elapsed < _SHORTEST_S or lifetimes < _FEWEST_LIFETIMES:
            return False
        return (elapsed >= _LONGEST_S and lifetimes >= _MOST_LIFETIMES) or self._is_steady()

    def _is_steady(self) -> bool:
        times = [reply.ended_at - reply.sent_at for reply in self._replies]
        half = len(times) // 2
        return half > 0 and math.isclose(fmean(times[:half]), fmean(times[half:]), rel_tol=_STEADY)
