"""Decides which requests of a level count, and when it has seen enough.

Every request that starts inside the window counts, and the load is held until the last of them
ends. So neither the burst at the start nor a preference for quick requests is in the figures.
"""

import math
import time
from collections.abc import Sequence
from statistics import fmean

from tuner.load.sender import Report, Traffic
from tuner.load.stream import Reply
from tuner.load.summary import queue_growth

FEWEST_LIFETIMES = 3
# With no duration given, a level lasts until its two halves agree, within these bounds.
_SHORTEST_S, _LONGEST_S, _MOST_LIFETIMES = 10.0, 60.0, 6
_FEWEST_ARRIVALS = 20
_STEADY = 0.05
# At a rate that it can't serve, a server's queue would take without bound to empty.
_TAIL_WINDOWS, _TAIL_LIFETIMES = 2, 10


class Window:
    def __init__(self, traffic: Traffic, duration_s: float | None) -> None:
        self._traffic, self._duration_s = traffic, duration_s
        self.opened_at: float | None = None
        self.closed_at: float | None = None
        self.replies: list[Reply] = []
        self.lags: list[float] = []
        self._later: list[Reply] = []
        self._cpu_s = 0.0
        self._lifetime_sum = 0.0
        self._first_lifetime = 0.0
        self._judged_at = 0.0

    @property
    def seconds(self) -> float:
        return (self.closed_at or 0.0) - (self.opened_at or 0.0)

    @property
    def client_cpu_share(self) -> float:
        """Of one core, per sender."""
        return self._cpu_s / self._traffic.senders / max(self.seconds, 1e-3)

    def take(self, reports: Sequence[Report]) -> bool:
        """Adds what the senders report, and says whether the level is over."""
        now, replies = time.monotonic(), [reply for report in reports for reply in report.replies]
        if self.opened_at is None and not self._traffic.batch:
            has_ended_one = any(reply.ends_session for reply in replies)
            if has_ended_one if self._traffic.rate else not any(report.ramping for report in reports):
                self.opened_at, self._first_lifetime = now, max((r.lifetime for r in replies), default=0.0)
            return False
        if self.closed_at is None:
            self._note_the_client(reports)
        if self._traffic.batch:
            return self._take_batch(replies)
        self._count(replies)
        waiting = [at for report in reports for at in report.in_flight if self._holds(at)]
        if self.closed_at is None:
            self.closed_at = now if self._has_enough(now, len(self.replies) + len(waiting)) else None
            return False
        patience = max(_TAIL_WINDOWS * self.seconds, _TAIL_LIFETIMES * self._first_lifetime, _SHORTEST_S)
        if self._traffic.rate and now - self.closed_at > patience:
            self.replies += [Reply(at, now, error="still unanswered long after the level") for at in waiting]
            return True
        return not waiting and not self._reopens()

    def queue_growth(self) -> float:
        return queue_growth(self.replies) if self._traffic.rate else 0.0

    def _note_the_client(self, reports: Sequence[Report]) -> None:
        self.lags += [lag for report in reports for lag in report.lags]
        self._cpu_s += sum(report.cpu_s for report in reports)

    def _count(self, replies: list[Reply]) -> None:
        counted = [reply for reply in replies if self._holds(reply.sent_at)]
        self.replies += counted
        self._lifetime_sum += sum(reply.lifetime for reply in counted)
        self._later += [reply for reply in replies if reply.sent_at >= (self.closed_at or math.inf)]

    def _reopens(self) -> bool:
        """Only now are the slowest requests known. If they show the window to be too short, it goes on."""
        is_short = self.seconds * len(self.replies) < FEWEST_LIFETIMES * self._lifetime_sum
        if not (is_short and self._traffic.users and self._duration_s is None):
            return False
        later, self._later, self.closed_at = self._later, [], None
        self._count(later)
        return True

    def _take_batch(self, replies: list[Reply]) -> bool:
        self.replies += replies
        if len(self.replies) < self._traffic.batch:
            return False
        self.opened_at = min(reply.sent_at for reply in self.replies)
        self.closed_at = max(reply.ended_at for reply in self.replies)
        return True

    def _holds(self, sent_at: float) -> bool:
        return (self.opened_at or 0.0) <= sent_at < (self.closed_at or math.inf)

    def _has_enough(self, now: float, started: int) -> bool:
        elapsed, users = now - (self.opened_at or now), self._traffic.users
        if started < self._traffic.prompts.mean_turns:  # early and late turns differ
            return False
        if self._duration_s is not None:
            return elapsed >= self._duration_s and started >= max(2, users)
        if (
            elapsed < _SHORTEST_S
            or not self.replies
            or started < (FEWEST_LIFETIMES * users or _FEWEST_ARRIVALS)
        ):
            return False
        lifetime = self._lifetime_sum / len(self.replies)
        if self._traffic.rate:  # under overload it grows for as long as one waits
            lifetime = min(lifetime, _TAIL_LIFETIMES * self._first_lifetime)
        if elapsed < FEWEST_LIFETIMES * lifetime or now - self._judged_at < 1:
            return False
        self._judged_at = now
        return elapsed >= max(_LONGEST_S, _MOST_LIFETIMES * lifetime) or self._is_steady()

    def _is_steady(self) -> bool:
        times = [reply.lifetime for reply in self.replies]
        half = len(times) // 2
        return half > 0 and math.isclose(fmean(times[:half]), fmean(times[half:]), rel_tol=_STEADY)
