"""Chooses the load levels of one launch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core.goal import slo_violation
from tuner.core.metrics import higher_is_better, latency_limits, shares_of_limits
from tuner.core.point import MAX_CONCURRENCY, Load, Point

FINE = 1.05
COARSE = 1.3
# Doubling the load for less than this is past the knee.
_WORTHWHILE_GAIN = 1.1
_KNEE_SHARE = 0.95
_MARGIN = 0.94
_STEP_BACK = 0.9
_MOST_STEPS_BACK = 3
_ROUGH = 2.5
_MAY_BE_ITS_EQUAL = 0.8  # of the best throughput so far, which is likely to be a lucky one
_WORTH_A_LEVEL = 1.03
_SMOOTH = math.log(2)
_AIM_BELOW = math.log(1.012)
# An SLO's edge is confirmed at these shares of it too, in case it does not hold on average.
FALLBACK_SHARES = (0.8, 0.9, 1.0)


def is_beyond(point: Point, slo: Mapping[str, float]) -> bool:
    # More load can only mend a limit on throughput, so those don't end the climb.
    ceilings = {name: limit for name, limit in slo.items() if not higher_is_better(name)}
    return slo_violation(point.metrics, ceilings) > 0


@dataclass(frozen=True)
class LoadSearch:
    """Finds the most users that the SLO allows or, where it limits no latency, the knee."""

    slo: Mapping[str, float]
    start: int | None = None  # what earlier launches found
    precision: float = COARSE  # the ratio of users to which the answer is narrowed
    with_single_user: bool = True  # which is the front's other end
    # The best throughput so far. With it, levels are spent only on a config that may reach it.
    to_beat: float | None = None

    @property
    def seeks_knee(self) -> bool:
        return not any(name.endswith("_ms") for name in self.slo)

    def next(self, measured: Sequence[Point]) -> Load | None:
        curve = {point.concurrency or 0: point for point in measured}
        if not curve:
            return Load(concurrency=self.start or 1)
        users = 1 if self.with_single_user and 1 not in curve else self._next_users(curve)
        return Load(concurrency=users) if users else None

    def answer(self, measured: Sequence[Point]) -> int | None:
        """None where even one user breaks the SLO."""
        within = self._within({point.concurrency or 0: point for point in measured})
        if not within or not self.seeks_knee:
            return max(within, default=None)
        return min(users for users, rate in within.items() if rate >= _KNEE_SHARE * max(within.values()))

    def around(self, measured: Sequence[Point]) -> list[Load]:
        """The loads at which the answer is confirmed."""
        users = self.answer(measured) or 1
        shares = (1.0,) if self.seeks_knee else FALLBACK_SHARES
        return [Load(concurrency=n) for n in sorted({max(1, math.floor(users * share)) for share in shares})]

    def curve(self, measured: Sequence[Point]) -> list[Point]:
        """Past the knee, load buys only latency, and whichever point is highest there is so by luck."""
        knee = next((point for point in measured if point.concurrency == self.answer(measured)), None)
        if not self.seeks_knee or knee is None or slo_violation(knee.metrics, self.slo):
            return list(measured)
        return [point.model_copy(update={"beyond_knee": point.amount > knee.amount}) for point in measured]

    def _within(self, curve: Mapping[int, Point]) -> dict[int, float]:
        """Throughput at each level below the lowest that broke a limit."""
        edge = min((users for users, point in curve.items() if is_beyond(point, self.slo)), default=math.inf)
        return {users: point.metrics["throughput"] for users, point in curve.items() if users < edge}

    def _next_users(self, curve: Mapping[int, Point]) -> int | None:
        within = self._within(curve)
        if not within:
            return self._below(min(curve), curve)
        top = max(within)
        edge = min((users for users in curve if users > top), default=None)
        if edge:
            if users := self._between(curve[top], curve[edge]):
                return users
        elif top < MAX_CONCURRENCY and self._is_climbing(within):
            return min(MAX_CONCURRENCY, math.ceil(top * self._step(curve, 1 / self._usage(curve[top]))))
        return self._nearer_the_knee(curve) if self.seeks_knee else None

    def _nearer_the_knee(self, curve: Mapping[int, Point]) -> int | None:
        knee = self.answer(list(curve.values()))
        if knee is None:
            return None
        lower = max((users for users in self._within(curve) if users < knee), default=None)
        return self._between(curve[lower], curve[knee]) if lower else self._below(knee, curve)

    def _is_climbing(self, within: Mapping[int, float]) -> bool:
        # A limit on TPOT alone may never break, so even an SLO's climb ends on a long plateau.
        top = max(within)
        span = 2 if self.seeks_knee or self.to_beat is not None else 8
        earlier = max((users for users in within if users * span <= top), default=None)
        if self.start and earlier == 1 and top == self.start:
            return True  # nothing near it has been measured yet
        return earlier is None or within[top] > within[earlier] * _WORTHWHILE_GAIN

    def _step(self, curve: Mapping[int, Point], at_least: float = 1) -> float:
        """From a known start, steps begin small and grow, since the answer is likely near."""
        if self.start is None:
            return 4
        growing = self.precision**2 ** len(curve.keys() - {1})
        return 2 if self.seeks_knee else min(4.0, max(growing, at_least))

    def _usage(self, point: Point) -> float:
        """Of its tightest limit on latency."""
        shares = shares_of_limits(point.metrics, latency_limits(self.slo))
        return max(shares.values(), default=0) or 1

    def _below(self, users: int, curve: Mapping[int, Point]) -> int | None:
        return max(1, math.floor(users / self._step(curve))) if users > 1 else None

    def _precision(self, lower: Point, upper: Point, edge: float) -> float:
        """`edge` is how far the answer may lie from the lower towards the upper."""
        if self.to_beat is None:
            return self.precision
        low, high = lower.metrics["throughput"], upper.metrics["throughput"]
        hoped = max(low, low + edge * (high - low))
        if hoped < _MAY_BE_ITS_EQUAL * self.to_beat:
            return _ROUGH
        if hoped < self.to_beat:
            return COARSE
        return FINE if self.seeks_knee or hoped > low * _WORTH_A_LEVEL else math.inf

    def _between(self, lower: Point, upper: Point) -> int | None:
        low, high = int(lower.amount), int(upper.amount)
        below, above = math.log(self._usage(lower)), math.log(self._usage(upper))
        # Where latency rises evenly, the edge can be read off the line between the two.
        edge = below / (below - above) if below <= 0 < above < _SMOOTH else None
        precision = self._precision(lower, upper, edge or 1)
        is_narrow = high <= max(low + 1, low * precision)
        if is_narrow or (edge and (high / low) ** edge < math.sqrt(precision)):
            return None
        share = 0.5 if edge is None else min(0.9, max(0.1, edge - _AIM_BELOW / math.log(high / low)))
        # One user says little about where the edge is, so look just below the start first.
        middle = round(low * (high / low) ** share) if low > 1 or not self.start else high // 2
        return min(max(middle, low + 1), high - 1)


@dataclass(frozen=True)
class FixedLevels:
    levels: Sequence[Load]
    spared: Sequence[Load] = ()  # it falls back on these while no level holds the SLO
    slo: Mapping[str, float] = field(default_factory=dict)

    def next(self, measured: Sequence[Point]) -> Load | None:
        # Once a rate is more than the server can keep up with, so is every higher one.
        too_much = min((p.amount for p in measured if p.metrics.get("queue_growth")), default=math.inf)
        done = [point.load for point in measured]
        due = [load for load in self.levels if load not in done and load.amount < too_much]
        if not due and all(is_beyond(point, self.slo) for point in measured):
            due = [load for load in reversed(self.spared) if all(load.amount < each.amount for each in done)]
        return due[0] if due else None


@dataclass(frozen=True)
class BackingOff:
    """From an edge that another launch found, down to a load that holds the SLO with a margin."""

    edge: Load
    slo: Mapping[str, float]

    def next(self, measured: Sequence[Point]) -> Load | None:
        if not measured:
            return self.edge
        lowest = min(measured, key=lambda point: point.amount)
        tighter = {name: limit * _MARGIN for name, limit in latency_limits(self.slo).items()}
        if (
            len(measured) > _MOST_STEPS_BACK
            or lowest.concurrency == 1
            or not is_beyond(lowest, {**self.slo, **tighter})
        ):
            return None
        less = lowest.amount * _STEP_BACK ** len(measured)
        if lowest.concurrency:
            return Load(concurrency=max(1, math.floor(less)))
        return Load.model_validate({"speed" if lowest.speed else "request_rate": float(f"{less:.3g}")})
