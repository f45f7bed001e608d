"""Counts by bucket, with their exact sum, as Prometheus keeps lengths and latencies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# How far the open bucket is taken to reach, unless the mean needs more. The context ends not far past it.
_PAST_THE_LAST = 1.25
_STEEPEST = 1e4
_HALVINGS = 50


@dataclass(frozen=True)
class Histogram:
    bounds: NDArray[Any]  # the upper one of each bucket. The last is infinite.
    counts: NDArray[Any]
    total: float

    @classmethod
    def of_cumulative(cls, counts: Mapping[float, float], total: float) -> "Histogram":
        """`counts` has those at or under each bound."""
        bounds = sorted({*counts, math.inf})
        under = np.maximum.accumulate([counts.get(bound, 0) for bound in bounds])
        return cls(np.array(bounds), np.diff(under, prepend=0), total)

    @classmethod
    def of_values(cls, values: NDArray[Any]) -> "Histogram":
        """In buckets that are 2% wide."""
        least, most = max(1e-6, float(values.min())), max(1e-6, float(values.max()))
        # The first is empty, or the least value would be taken for any from 0 up to it.
        bounds = np.append(np.geomspace(least / 1.001, most, 2 + int(math.log(most / least, 1.02))), math.inf)
        counts = np.bincount(np.searchsorted(bounds, values), minlength=len(bounds))
        return cls(bounds, counts.astype(float), float(values.sum(dtype=float)))

    @property
    def count(self) -> float:
        return float(self.counts.sum())

    @property
    def mean(self) -> float:
        return self.total / self.count

    def quantile(self, share: float) -> float:
        """As Prometheus has it: evenly inside its bucket, and at the start of the open one."""
        under = np.cumsum(self.counts)
        place = int(np.searchsorted(under, share * self.count))
        low, high = self._lows[place], self.bounds[place]
        inside = 1 - (under[place] - share * self.count) / self.counts[place]
        return float(low if math.isinf(high) else low + (high - low) * inside)

    def share_surely_over(self, limit: float) -> float:
        return float(self.counts[self._lows >= limit].sum()) / self.count

    def lengths(self, count: int) -> NDArray[Any]:
        """Whole numbers in rising order, which fill the buckets as the counts do and have their mean."""
        edges = np.cumsum(self.counts) / self.count
        shares = (np.arange(count) + 0.5) / count
        places = np.searchsorted(edges, shares)
        inside = 1 - (edges[places] - shares) * self.count / self.counts[places]
        lows = np.floor(self._lows[places]) + 1
        highs = self.bounds[places]
        if (is_open := np.isinf(highs)).any():
            lacking = self.mean * count - highs[~is_open].sum()
            highs[is_open] = max(_PAST_THE_LAST * lows.max(), 2 * lacking / is_open.sum() - lows.max())
        spans = np.maximum(0, np.floor(highs) - lows)
        # One power bends every bucket towards its start or its end, until the mean holds.
        least, most = 1 / _STEEPEST, _STEEPEST
        for _ in range(_HALVINGS):
            power = math.sqrt(least * most)
            is_too_long = (lows + spans * inside**power).mean() > self.mean
            least, most = (power, most) if is_too_long else (least, power)
        # Rounding the running sum keeps the mean, where rounding each would not.
        return np.diff(np.round(np.cumsum(lows + spans * inside**power)), prepend=0).astype(np.int64)

    @property
    def _lows(self) -> NDArray[Any]:
        return np.concatenate([[0], self.bounds[:-1]])
