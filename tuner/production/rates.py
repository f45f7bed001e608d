"""One replica's request rate over time, from the counters of all."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[Any]  # rows of a time and a counter's value, in order
_USUAL_STEP_S, _FEWEST_STEPS = 60.0, 10
_PEAK_S = 120.0  # as long as the stretch of a trace that is replayed
_STRETCHES_S = (_PEAK_S, 900.0, 3600.0, 4 * 3600.0)
_LOST_SCRAPES = 5  # with more between two samples, a counter that was reset was also down


def increases(values: NDArray[Any]) -> NDArray[Any]:
    """From each sample to the next. A counter that falls has started again from 0."""
    steps = np.diff(values)
    return np.where(steps < 0, values[1:], steps)


@dataclass(frozen=True)
class Rates:
    """Each array has a value per step of time."""

    step_s: float
    requests: NDArray[Any]  # that all replicas served
    replicas: NDArray[Any]  # that were up, as a mean over the step. 0 where nothing is known.

    @classmethod
    def of_counters(cls, replicas: Iterable[list[Samples]]) -> "Rates | None":
        """Each replica may have several counters. None if no counter was read twice."""
        found = [kept for counters in replicas if (kept := [each for each in counters if len(each) > 1])]
        every = [samples for counters in found for samples in counters]
        if not every:
            return None
        scrape_s = float(np.median(np.concatenate([np.diff(samples[:, 0]) for samples in every])))
        start, end = min(each[0, 0] for each in every), max(each[-1, 0] for each in every)
        edges = np.linspace(start, end, 1 + _steps_in(end - start, scrape_s))
        requests, up_s = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1)
        for counters in found:
            spread = [_spread(samples, edges, scrape_s) for samples in counters]
            requests += sum(counts for counts, _ in spread)
            up_s += np.max([seconds for _, seconds in spread], axis=0)
        step_s = float(edges[1] - edges[0])
        return cls(step_s, requests, up_s / step_s)

    @classmethod
    def of_arrivals(cls, times: NDArray[Any], replicas: int) -> "Rates":
        span_s = max(1.0, float(np.ptp(times)))
        counts, edges = np.histogram(times - times.min(), _steps_in(span_s, 1.0), (0, span_s))
        return cls(float(edges[1]), counts.astype(float), np.full(len(counts), float(replicas)))

    @property
    def seconds(self) -> float:
        return self.step_s * len(self.requests)

    @property
    def unknown_s(self) -> float:
        return self.step_s * float(np.maximum(0, 1 - self.replicas).sum())

    @property
    def of_one(self) -> NDArray[Any]:
        """A replica's requests in each step for which at least half is known."""
        requests, replicas = self._known
        return np.asarray(requests / replicas)

    @property
    def mean(self) -> float:
        return float(self.requests.sum() / self.replicas.sum() / self.step_s)

    def busiest(self, seconds: float = _PEAK_S) -> slice:
        """Among the steps of `of_one`."""
        steps = max(1, min(len(self.of_one), round(seconds / self.step_s)))
        start = int(np.convolve(self.of_one, np.ones(steps), "valid").argmax())
        return slice(start, start + steps)

    @property
    def peak(self) -> float:
        return float(self.of_one[self.busiest()].mean() / self.step_s)

    def peak_beyond_chance(self, chance: float) -> float:
        """The busiest of many stretches is busy partly by luck. Only with this `chance` does luck add more.

        A slight excess shows only over a long stretch, so several lengths are looked at.
        """
        found = []
        for seconds in (*_STRETCHES_S, self.seconds):
            busiest = self.busiest(seconds)
            requests = float(self._known[0][busiest].sum())
            stretches = len(self.of_one) / (busiest.stop - busiest.start)
            deviations = NormalDist().inv_cdf(1 - chance / stretches)
            # The root of a count of random arrivals has a deviation of a half.
            share = max(0, math.sqrt(requests) - deviations / 2) ** 2 / (requests or 1)
            found.append(share * float(self.of_one[busiest].mean()) / self.step_s)
        return max(found)

    @property
    def _known(self) -> tuple[NDArray[Any], NDArray[Any]]:
        is_known = self.replicas >= min(0.5, self.replicas.max())
        return self.requests[is_known], self.replicas[is_known]


def _steps_in(seconds: float, scrape_s: float) -> int:
    return max(1, round(seconds / max(scrape_s, min(_USUAL_STEP_S, seconds / _FEWEST_STEPS))))


def _spread(samples: Samples, edges: NDArray[Any], scrape_s: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """By step, its requests and the seconds that it was up. Those of a gap are spread evenly over it."""
    times, values = samples.T
    gaps = np.diff(times)
    was_up = (np.diff(values) >= 0) | (gaps <= _LOST_SCRAPES * scrape_s)

    def by_step(amounts: NDArray[Any]) -> NDArray[Any]:
        so_far = np.concatenate([[0], np.cumsum(amounts * was_up)])
        return np.asarray(np.diff(np.interp(edges, times, so_far)))

    return by_step(increases(values)), by_step(gaps)
