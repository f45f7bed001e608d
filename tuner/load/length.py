"""How long a level's window stays open."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from tuner.core.metrics import PLAINLY, lacks_requests, shares_of_limits
from tuner.load.sender import Traffic
from tuner.load.steadiness import FEWEST_REQUESTS
from tuner.load.stream import Reply
from tuner.load.summary import queue_growth, summarize

FEWEST_LIFETIMES = 3
SHORTEST_S = 10.0
_LONGEST_S = 60.0
_MOST_LIFETIMES = 6
_FEWEST_ARRIVALS = 20
# Where the highest rate is searched for, a level has to hold the bursts that decide its percentiles.
_ARRIVALS_NEAR_THE_EDGE = 300
_STEADY = 0.05
_BRIEF_S = 2.0
_BRIEF_REQUESTS = 40
_BRIEF_LIFETIMES = 2
_PRECISE = 0.03  # the standard error of the mean latency, as a share of it
# The longest that a level goes on for the sake of a percentile.
PATIENCE_S, PATIENCE_IN_A_TRIAL_S = 600.0, 60.0


@dataclass(frozen=True)
class Length:
    """By default, a window lasts until its two halves agree."""

    duration_s: float | None = None  # the user's own, which replaces all else
    soak_s: float = 0.0  # the least that it lasts
    # It only has to rank a trial, so it ends once its figures are precise or its side of the SLO is plain.
    is_brief: bool = False
    limits: Mapping[str, float] = field(default_factory=dict)
    patience_s: float = PATIENCE_S

    def may_close(self, traffic: Traffic, elapsed_s: float, started: int, lifetime_s: float) -> bool:
        """Whether so much could be enough. `lifetime_s` is 0 while no request has ended."""
        users = traffic.users
        if started < traffic.prompts.mean_turns:  # early and late turns differ
            return False
        if self.soak_s and (elapsed_s < self.soak_s or started < FEWEST_REQUESTS):
            return False
        if self.duration_s is not None:
            return elapsed_s >= self.duration_s and started >= max(2, users)
        if not self.is_brief:
            return _is_long(traffic, elapsed_s, started, lifetime_s)
        if users:  # each request spans a lifetime of the server's work, so one round of them shows it all
            return elapsed_s >= _BRIEF_S and started >= max(2, min(users, _BRIEF_REQUESTS), users / 2)
        to_show_a_queue_s = max(SHORTEST_S / 2, _BRIEF_LIFETIMES * lifetime_s)
        return lifetime_s > 0 and elapsed_s >= to_show_a_queue_s and started >= _FEWEST_ARRIVALS

    def is_settled(
        self, traffic: Traffic, elapsed_s: float, replies: Sequence[Reply], lifetime_s: float
    ) -> bool:
        """Whether these replies, which are all that the window holds so far, give its answer."""
        if self.duration_s is not None:
            return True
        if self._awaits_requests(elapsed_s, replies):
            return False
        is_longest = elapsed_s >= max(_LONGEST_S, _MOST_LIFETIMES * lifetime_s)
        if traffic.rate and traffic.prompts.is_load_searched and len(replies) < _ARRIVALS_NEAR_THE_EDGE:
            is_long = elapsed_s >= SHORTEST_S and len(replies) > 1
            return is_longest or (is_long and (queue_growth(replies) > 0 or self._is_plain(traffic, replies)))
        if self.is_brief and self._is_plain(traffic, replies):
            return True
        if not _is_long(traffic, elapsed_s, len(replies), lifetime_s):
            return False
        return is_longest or (self.is_brief and bool(traffic.users)) or _halves_agree(replies)

    def _awaits_requests(self, elapsed_s: float, replies: Sequence[Reply]) -> bool:
        """Whether a percentile that is near its limit still has too few of them."""
        thin = {name: limit for name, limit in self.limits.items() if lacks_requests(name, len(replies))}
        patience_s = min(self.patience_s, PATIENCE_IN_A_TRIAL_S) if self.is_brief else self.patience_s
        if not (thin and replies) or elapsed_s >= patience_s:
            return False
        usage = shares_of_limits(summarize(replies, 1.0, 1), self.limits)
        is_plainly_over = max(usage.values()) > PLAINLY
        return not is_plainly_over and any(usage[name] >= 1 / PLAINLY for name in thin)

    def _is_plain(self, traffic: Traffic, replies: Sequence[Reply]) -> bool:
        times = [reply.lifetime for reply in replies]
        if len(times) < 2:
            return False
        usage = max(shares_of_limits(summarize(replies, 1.0, 1), self.limits).values(), default=0)
        if usage > PLAINLY:
            return True
        if traffic.rate and usage:  # the SLO is what decides, and only bursts bring a server near it
            return usage < 1 / PLAINLY
        return stdev(times) / math.sqrt(len(times)) <= _PRECISE * fmean(times)


def _is_long(traffic: Traffic, elapsed_s: float, started: int, lifetime_s: float) -> bool:
    fewest = (FEWEST_LIFETIMES - 1) * traffic.users if traffic.users else _FEWEST_ARRIVALS
    shortest_s = max(SHORTEST_S, FEWEST_LIFETIMES * lifetime_s)
    return lifetime_s > 0 and started >= fewest and elapsed_s >= shortest_s


def _halves_agree(replies: Sequence[Reply]) -> bool:
    times = [reply.lifetime for reply in replies]
    half = len(times) // 2
    return half > 0 and math.isclose(fmean(times[:half]), fmean(times[half:]), rel_tol=_STEADY)
