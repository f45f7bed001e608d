"""The window of a trace's replay. Every request counts."""

import time
from collections.abc import Sequence
from statistics import median

from tuner.load.length import Length
from tuner.load.sender import Report, Traffic
from tuner.load.stream import Reply
from tuner.load.summary import queue_growth
from tuner.load.window import Window

# How long answers are waited for after the last was due: the most of these.
_TAIL_REPLAYS = 2
_TAIL_LIFETIMES = 10
_TAIL_S = 60.0
_BACKLOG = 0.1


class ReplayWindow(Window):
    def __init__(self, traffic: Traffic) -> None:
        super().__init__(traffic, Length())
        schedule = traffic.prompts.schedule
        assert schedule is not None
        self.opened_at = self._start = traffic.start_at
        self._expected = traffic.passes * schedule.requests
        self._length_s = traffic.passes * schedule.stretch.seconds / traffic.speed
        self._most_turns = schedule.most_turns
        self._due_by = self._start + self._length_s + schedule.longest_think_s

    def take(self, reports: Sequence[Report]) -> bool:
        now = self.closed_at = time.monotonic()
        self.replies += [reply for report in reports for reply in report.replies]
        self._note_the_client(reports)
        if len(self.replies) >= self._expected:
            self.closed_at = max(reply.ended_at for reply in self.replies)
            return True
        late_s = now - self._due_by
        if late_s < max(_TAIL_REPLAYS * self._length_s, _TAIL_S) or not self.replies:
            return False
        if late_s < (_TAIL_LIFETIMES + self._most_turns) * median(self._early_lifetimes()):
            return False
        lost = Reply(self._due_by, now, error="still unanswered long after the trace had ended")
        self.replies += [lost] * (self._expected - len(self.replies))
        return True

    def queue_growth(self) -> float:
        """A burst near the end also makes the wait grow, so the server must be left well behind too."""
        backlog_s = self._start + self.seconds - self._due_by - max(self._early_lifetimes())
        # Sessions that wait for their answers fall behind without any request taking longer.
        as_due = [Reply(reply.sent_at - reply.held_s, reply.ended_at) for reply in self.replies]
        return queue_growth(as_due) if backlog_s > _BACKLOG * self._length_s > 0 else 0.0

    def _early_lifetimes(self) -> list[float]:
        """Of the first tenth of the requests, before a queue has built up."""
        early = sorted(self.replies, key=lambda reply: reply.sent_at)[: max(1, self._expected // 10)]
        return [reply.lifetime for reply in early]
