"""Finds how fast a trace can be replayed within the SLO."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.core.records import Load, Point
from tuner.load.curve import FALLBACK_SHARES, FINE, is_beyond

SLOWEST, FASTEST = 1 / 8, 10_000
_LONGEST_STEP = 4.0


@dataclass(frozen=True)
class SpeedSearch:
    slo: Mapping[str, float]
    start: float | None = None  # what earlier launches found
    precision: float = FINE  # the ratio to which the answer is narrowed, where it is below the start
    first: float = 1.0  # where it begins with no start
    seeks_knee = False

    def next(self, measured: Sequence[Point]) -> Load | None:
        if not measured:
            return Load(speed=self.start or self.first)
        edge = min((point.amount for point in measured if is_beyond(point, self.slo)), default=None)
        held = self.answer(measured)
        # From a known start, steps begin small and grow, since the answer is likely near.
        step = min(_LONGEST_STEP, FINE ** (2 ** min(5, len(measured)))) if self.start else 2.0
        if held is None:
            lowest, floor = min(point.amount for point in measured), SLOWEST * self.first
            return _at(max(floor, lowest / max(step, self.precision))) if lowest > 1.01 * floor else None
        if edge is None:
            return _at(min(FASTEST, held * step)) if held < FASTEST else None
        # A config's capacity is this very figure, so one that may lead is measured finely.
        precision = FINE if held >= (self.start or 0) else self.precision
        return _at(math.sqrt(held * edge)) if edge > 1.01 * held * precision else None

    def answer(self, measured: Sequence[Point]) -> float | None:
        edge = min((point.amount for point in measured if is_beyond(point, self.slo)), default=math.inf)
        return max((point.amount for point in measured if point.amount < edge), default=None)

    def around(self, measured: Sequence[Point]) -> list[Load]:
        """The loads at which the answer is confirmed."""
        if speed := self.answer(measured):
            return [_at(speed * share) for share in FALLBACK_SHARES]
        return [min(measured, key=lambda point: point.amount).load]


def _at(speed: float) -> Load:
    return Load(speed=float(f"{speed:.3g}"))
