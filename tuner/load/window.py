"""Decides which requests of a level count.

Every request that starts inside the window counts, and the load is held until the last of them
ends. So neither the burst at the start nor a preference for quick requests is in the figures.
"""

import math
import time
from collections.abc import Sequence

from tuner.load.length import FEWEST_LIFETIMES, SHORTEST_S, Length
from tuner.load.sender import Report, Traffic
from tuner.load.steadiness import part
from tuner.load.stream import Reply
from tuner.load.summary import queue_growth

# At a rate that it can't serve, a server's queue would take without bound to empty.
_TAIL_WINDOWS = 2
_TAIL_LIFETIMES = 10


class Window:
    def __init__(self, traffic: Traffic, length: Length) -> None:
        self._traffic = traffic
        self._length = length
        self.opened_at: float | None = None
        self.closed_at: float | None = None
        self.replies: list[Reply] = []
        self.lags: list[float] = []
        self._later: list[Reply] = []
        self._cpu_s = 0.0
        self._lifetime_sum = 0.0
        self._first_lifetime = 0.0
        self._judged_at = 0.0
        self._has_reopened = False

    @property
    def seconds(self) -> float:
        return (self.closed_at or 0.0) - (self.opened_at or 0.0)

    @property
    def is_brief(self) -> bool:
        return self._length.is_brief and self._length.duration_s is None

    @property
    def client_cpu_share(self) -> float:
        """Of one core, per sender."""
        return self._cpu_s / self._traffic.senders / max(self.seconds, 1e-3)

    def take(self, reports: Sequence[Report]) -> bool:
        """Adds what the senders report, and says whether the level is over."""
        now = time.monotonic()
        replies = [reply for report in reports for reply in report.replies]
        if self.opened_at is None and not self._traffic.batch:
            self._open_after_the_ramp(reports, replies, now)
            return False
        if self.closed_at is None:
            self._note_the_client(reports)
        if self._traffic.batch:
            return self._take_batch(replies)
        self._count(replies)
        waiting = [at for report in reports for at in report.in_flight if self._holds(at)]
        if self.closed_at is None:
            if self._has_enough(now, len(self.replies) + len(waiting)):
                self.closed_at = now
            return False
        patience = max(_TAIL_WINDOWS * self.seconds, _TAIL_LIFETIMES * self._first_lifetime, SHORTEST_S)
        if self._traffic.rate and now - self.closed_at > patience:
            self.replies += [Reply(at, now, error="still unanswered long after the level") for at in waiting]
            return True
        return not waiting and not self._reopens()

    def queue_growth(self) -> float:
        return queue_growth(self.replies) if self._traffic.rate else 0.0

    def keep_the_last(self, share: float) -> None:
        self.replies = part(self.replies, share, is_last=True)
        self.opened_at = min(reply.sent_at for reply in self.replies)
        self._cpu_s *= share

    def _open_after_the_ramp(self, reports: Sequence[Report], replies: list[Reply], now: float) -> None:
        if self._traffic.rate:
            is_over = any(reply.ends_session for reply in replies)
        else:
            is_over = not any(report.ramping for report in reports)
        if is_over:
            # Not `now`, or the request that followed the ramp's last would be lost.
            self.opened_at = max((reply.ended_at for reply in replies), default=now)
            self._first_lifetime = max((reply.lifetime for reply in replies), default=0.0)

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
        length, traffic = self._length, self._traffic
        if not traffic.users or length.duration_s is not None:
            return False
        if length.is_brief:
            is_enough = length.is_settled(traffic, self.seconds, self.replies, self._lifetime)
        else:
            is_enough = self.seconds >= FEWEST_LIFETIMES * self._lifetime
        if is_enough:
            return False
        self.closed_at = None
        self._has_reopened = True
        later, self._later = self._later, []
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
        length = self._length
        elapsed = now - (self.opened_at or now)
        if not length.may_close(self._traffic, elapsed, started, self._lifetime):
            return False
        if length.is_brief and self._traffic.users and not self._has_reopened:
            return True  # it is judged once its requests have ended
        if length.duration_s is None and now - self._judged_at < 1:
            return False
        self._judged_at = now
        return length.is_settled(self._traffic, elapsed, self.replies, self._lifetime)

    @property
    def _lifetime(self) -> float:
        lifetime = self._lifetime_sum / max(1, len(self.replies))
        # Under overload it grows for as long as one waits.
        return min(lifetime, _TAIL_LIFETIMES * self._first_lifetime) if self._traffic.rate else lifetime
