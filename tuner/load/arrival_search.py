"""Finds how fast requests can arrive within the SLO: a trace's speed, or a Poisson rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tuner.core.goal import slo_violation
from tuner.core.point import MAX_CONCURRENCY, Load, Point
from tuner.load.curve import FALLBACK_SHARES, FINE, is_beyond

_FASTEST = 10_000
_LONGEST_STEP = 4.0
# Of what a server serves with users queued. Nearer to that, a queue builds too slowly to show in a level.
_MOST_UTILIZATION = 0.92
_CROWDING = 3
_FEWEST_USERS = 4
_LESS_LOAD_HELPS = 0.9


@dataclass(frozen=True)
class _ArrivalSearch:
    slo: Mapping[str, float]
    start: float | None = None  # what earlier launches found
    precision: float = FINE  # the ratio to which the answer is narrowed, where it is below the start
    first: float = 1.0  # where it begins with no start
    seeks_knee = False
    _unit: ClassVar[str]
    _first_steps: ClassVar[float]
    _lowest_share: ClassVar[float]  # of `first`

    def next(self, measured: Sequence[Point]) -> Load | None:
        if not measured:
            return self._at(self.start or self.first)
        held = self._highest_held(measured)
        step = self._step(len(measured))
        if held is None:
            lowest = min(point.amount for point in measured)
            floor = self._lowest_share * self.first
            return self._at(max(floor, lowest / max(step, self.precision))) if lowest > 1.01 * floor else None
        edge = self._edge(measured)
        if edge == math.inf:
            return self._at(min(_FASTEST, held.amount * step)) if held.amount < _FASTEST else None
        # A config's capacity is this very figure, so one that may lead is measured finely.
        precision = FINE if held.amount >= (self.start or 0) else self.precision
        return self._at(math.sqrt(held.amount * edge)) if edge > 1.01 * held.amount * precision else None

    def answer(self, measured: Sequence[Point]) -> float | None:
        held = self._highest_held([point for point in measured if not point.beyond_knee])
        return held.amount if held else None

    def around(self, measured: Sequence[Point]) -> list[Load]:
        """The loads at which the answer is confirmed."""
        if amount := self.answer(measured):
            return [self._at(amount * share) for share in FALLBACK_SHARES]
        return [min(measured, key=lambda point: point.amount).load]

    def curve(self, measured: Sequence[Point]) -> list[Point]:
        return list(measured)

    def _step(self, levels: int) -> float:
        """From a known start, steps begin small and grow, since the answer is likely near."""
        return min(_LONGEST_STEP, FINE ** (2 ** min(5, levels))) if self.start else self._first_steps

    def _edge(self, measured: Sequence[Point]) -> float:
        return min((point.amount for point in measured if is_beyond(point, self.slo)), default=math.inf)

    def _highest_held(self, measured: Sequence[Point]) -> Point | None:
        edge = self._edge(measured)
        return max((p for p in measured if p.amount < edge), key=lambda point: point.amount, default=None)

    def _at(self, amount: float) -> Load:
        return Load.model_validate({self._unit: float(f"{amount:.3g}")})


@dataclass(frozen=True)
class SpeedSearch(_ArrivalSearch):
    _unit = "speed"
    _first_steps = 2.0
    _lowest_share = 1 / 8


@dataclass(frozen=True)
class RateSearch(_ArrivalSearch):
    """A rate just above what the server can serve looks fine for minutes, so users then show what that is."""

    first: float = 2.0
    think_s: float = 0.0  # of a user, before each request
    _unit = "request_rate"
    _first_steps = _LONGEST_STEP
    _lowest_share = 1 / 256

    def next(self, measured: Sequence[Point]) -> Load | None:
        rates = [point for point in measured if point.request_rate]
        held = self._highest_held(rates)
        if held is None and self._is_hopeless(rates):
            return None
        load = super().next(rates)
        if load or held is None:
            return load
        if len(rates) == len(measured):
            users = held.amount * (held.metrics.get("e2e_mean_ms", 0) / 1000 + self.think_s)
            return Load(concurrency=min(MAX_CONCURRENCY, math.ceil(_CROWDING * users) + _FEWEST_USERS))
        most = _most_sustained(measured)
        is_near = any(most / FINE < point.amount <= most for point in rates)
        return self._at(most) if 0 < most < held.amount and not is_near else None

    def curve(self, measured: Sequence[Point]) -> list[Point]:
        """The rates alone. Those that only seemed to hold are past the knee."""
        most = _most_sustained(measured)

        def marked(point: Point) -> Point:
            if point.amount <= most or is_beyond(point, self.slo):
                return point
            seen = f"This is too near the {most / _MOST_UTILIZATION:.3g} requests/s that the server can serve"
            caveats = point.caveats | {"saturated": f"{seen}, so a queue would build in time."}
            return point.model_copy(update={"beyond_knee": True, "caveats": caveats})

        return [marked(point) for point in measured if point.request_rate]

    def _is_hopeless(self, rates: Sequence[Point]) -> bool:
        """Low rates take long to measure, so it stops once less load no longer brings the SLO nearer."""
        curve = sorted(rates, key=lambda point: point.amount)
        heavier = next((point for point in curve if point.amount >= 2 * curve[0].amount), None)
        if heavier is None or curve[0].metrics.get("queue_growth"):
            return False
        light, heavy = (1 + slo_violation(point.metrics, self.slo) for point in (curve[0], heavier))
        return light > _LESS_LOAD_HELPS * heavy


def _most_sustained(measured: Sequence[Point]) -> float:
    served = (point.metrics["requests_per_s"] for point in measured if point.concurrency)
    return float(f"{_MOST_UTILIZATION * max(served, default=math.inf):.3g}")
