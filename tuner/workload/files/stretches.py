"""Chooses the parts of a long trace that are replayed: a typical one, and its peak."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.point import StretchName
from tuner.core.traffic import Stretch
from tuner.workload.files.trace_index import TraceIndex
from tuner.workload.recorded import Recorded

_STARTS_PER_LENGTH = 8
_MOST_STARTS = 20_000
# A burst is measured over this share of a stretch.
_BURST_SHARE = 1 / 60
# A trace this little longer than a stretch is replayed whole.
_NEARLY_WHOLE = 1.25
# More than these would not fit in the load client's memory.
_MOST_REQUESTS = 50_000
_MOST_CHARACTERS = 64_000_000


def choose_stretches(index: TraceIndex, seconds: float) -> list[tuple[Stretch, slice]]:
    """The whole trace, or its typical stretch and then its peak, each with its requests."""
    span = float(index.times[-1])
    if (span <= _NEARLY_WHOLE * seconds and _fullness(index, slice(None)) <= 1) or not span:
        return [(whole_trace(index), slice(None))]
    windows = _Windows(index, min(seconds, span / _NEARLY_WHOLE))
    peak = windows.peak()
    chosen = [windows.stretch("typical", windows.typical(peak)), windows.stretch("peak", peak)]
    fullness = max(_fullness(index, rows) for _, rows in chosen)
    is_divisible = all(np.ptp(index.times[rows]) for _, rows in chosen)
    if fullness > 1 and is_divisible:
        return choose_stretches(index, 0.9 * windows.seconds / fullness)
    return chosen


def whole_trace(index: TraceIndex) -> Stretch:
    return _described("whole", index, slice(None), float(index.times[-1]))


def narrowed(stretch: Stretch, sent: Sequence[Recorded]) -> Stretch:
    """To those of its requests that are sent."""
    figures = {
        "requests": len(sent),
        "peak_rate": int(_arrivals_within(np.sort([each.at_s or 0 for each in sent]), 1.0).max()),
        "input_tokens": round(fmean(each.prompt_tokens for each in sent)),
        "output_tokens": round(fmean(each.output_tokens or 0 for each in sent)),
        "shared_prefix": None,
    }
    return stretch.model_copy(update=figures)


def _fullness(index: TraceIndex, rows: slice) -> float:
    sizes = index.sizes[rows]
    return max(len(sizes) / _MOST_REQUESTS, float(sizes.sum()) / _MOST_CHARACTERS)


def _described(name: StretchName, index: TraceIndex, rows: slice, seconds: float) -> Stretch:
    times = index.times[rows]
    inputs = index.inputs[rows].sum(dtype=float)
    return Stretch(
        name=name,
        start_s=round(float(times[0]), 3),
        seconds=round(seconds, 3),
        requests=len(times),
        peak_rate=int(_arrivals_within(times, 1.0).max()),
        input_tokens=round(inputs / len(times)),
        output_tokens=round(index.outputs[rows].mean(dtype=float)),
        shared_prefix=round(index.reused[rows].sum(dtype=float) / max(1, inputs), 3),
    )


def _arrivals_within(times: NDArray[Any], seconds: float) -> NDArray[Any]:
    """From each request on."""
    return np.asarray(np.searchsorted(times, times + seconds) - np.arange(len(times)))


class _Windows:
    """The stretches to choose from. None is empty."""

    def __init__(self, index: TraceIndex, seconds: float) -> None:
        self._index = index
        self.seconds = seconds
        times = index.times
        step = max(seconds / _STARTS_PER_LENGTH, times[-1] / _MOST_STARTS)
        # Each begins with a request, so that a lone burst between two steps is not missed.
        starts = np.unique(times[np.searchsorted(times, np.arange(0, times[-1], step))])
        starts = np.unique(np.minimum(starts, np.nextafter(times[-1], np.inf) - seconds + 1e-9))
        first, end = np.searchsorted(times, starts), np.searchsorted(times, starts + seconds)
        self._starts, self._first, self._end = (each[end > first] for each in (starts, first, end))
        self._counts = self._end - self._first

    def peak(self) -> int:
        """The most work. Its middle counts a little more, so that it holds the rise and the recovery."""
        index = self._index
        quarter = self.seconds / 4
        work = sum(each / max(each.mean(), 1e-9) for each in (index.inputs, index.outputs)) + 1
        first, end = (np.searchsorted(index.times, self._starts + n * quarter) for n in (1, 3))
        totals = _running_sum(work)
        return int(np.argmax(totals[self._end] - totals[self._first] + 0.1 * (totals[end] - totals[first])))

    def typical(self, peak: int) -> int:
        """The nearest to the whole trace in rate, lengths, their spread, bursts and reuse."""
        index = self._index
        errors = np.log(self._counts / self.seconds / (len(index.times) / index.times[-1])) ** 2
        for lengths in (index.inputs, index.outputs):
            for values, weight in ((lengths, 2), (np.square(lengths), 0.25)):
                errors += weight * np.log((self._means(values) + 1) / (values.mean(dtype=float) + 1)) ** 2
        shared = self._means(index.reused) / np.maximum(1, self._means(index.inputs))
        errors += 8 * (shared - index.reused.sum(dtype=float) / max(1, index.inputs.sum(dtype=float))) ** 2
        crowding = np.log(self._means(_arrivals_within(index.times, _BURST_SHARE * self.seconds)))
        errors += 0.5 * (crowding - np.average(crowding, weights=self._counts)) ** 2
        overlap = np.maximum(0, 1 - np.abs(self._starts - self._starts[peak]) / self.seconds)
        return int(np.lexsort((errors, overlap))[0])

    def stretch(self, name: StretchName, window: int) -> tuple[Stretch, slice]:
        rows = slice(int(self._first[window]), int(self._end[window]))
        return _described(name, self._index, rows, self.seconds), rows

    def _means(self, values: NDArray[Any]) -> NDArray[Any]:
        totals = _running_sum(values)
        means: NDArray[Any] = (totals[self._end] - totals[self._first]) / self._counts
        return means


def _running_sum(values: Any) -> NDArray[Any]:
    return np.concatenate([[0], np.cumsum(values, dtype=float)])
