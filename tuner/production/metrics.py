"""Production's traffic from an engine's metrics, whether Prometheus kept them or they were watched."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tuner.core.errors import BadInput, NoTraffic
from tuner.core.metrics import LATENCIES
from tuner.core.units import duration_text
from tuner.engines.monitor import TrafficMetrics
from tuner.production.histogram import Histogram
from tuner.production.observed import Observed
from tuner.production.rates import Rates, Samples
from tuner.workload.files.selection import ServedNames

Labels = Mapping[str, str]
_MOST_NAMED = 10
_NOTABLE_GAP = 0.05


class MetricsSource(ABC):
    """Each method looks at one window of time, and at the series that have all of `labels`."""

    shown: str
    window_s: float

    @abstractmethod
    def series(self, name: str, labels: Labels) -> list[Labels]:
        """The labels of each."""

    @abstractmethod
    def samples(self, name: str, labels: Labels) -> list[tuple[Labels, Samples]]: ...

    @abstractmethod
    def increases(self, name: str, labels: Labels) -> list[tuple[Labels, float]]:
        """Of each series of a counter, over its resets."""

    @abstractmethod
    def mean(self, name: str, labels: Labels) -> float | None:
        """Of a gauge."""


def observed_in(
    source: MetricsSource, names: TrafficMetrics, labels: Labels, served: ServedNames
) -> Observed:
    """With no `served` names, the only model there will do."""
    requests = f"{names.histograms['input'][0]}_count"
    by_prefix = ((prefix, source.series(prefix + requests, labels)) for prefix in names.prefixes)
    prefix, series = next((each for each in by_prefix if each[1]), ("", []))
    if not series:
        chosen = " with those labels" if labels else ""
        problem = f"{source.shown} has no {names.prefixes[0]}{requests}{chosen} in that window."
        raise BadInput(problem, "Check that it scrapes vLLM, and that vLLM runs without --disable-log-stats.")
    model = _model_among({each.get(names.model_label, "") for each in series}, served)
    reader = _Reader(source, names, prefix, {**labels, names.model_label: model})
    rates, inputs, outputs = reader.rates(requests), reader.histogram("input"), reader.histogram("output")
    if not (rates and inputs and outputs and rates.requests.sum() >= 1):
        raise NoTraffic(f"{model} finished no request in that window.", "Give a longer --window.")
    return Observed(
        rates,
        inputs,
        outputs,
        latencies={name: found for name in LATENCIES if (found := reader.histogram(name))},
        hit_rate=reader.hit_rate(),
        block_tokens=reader.block_tokens(labels),
        model=model,
        notes=list(_notes(source, rates)),
    )


def _model_among(found: set[str], served: ServedNames) -> str:
    exact = [name for name in found if name.lower() in served]
    fitting = exact or [name for name in found if name.lower().rstrip("/").rpartition("/")[2] in served]
    choices = fitting or ([] if served else list(found))
    if len(choices) == 1:
        return choices[0]
    listed = ", ".join(sorted(fitting or found)[:_MOST_NAMED])
    problem = "several models have metrics there" if choices else "that model has no metrics there"
    raise BadInput(f"{problem}.", f"Choose with --model or --label: {listed}")


def _notes(source: MetricsSource, rates: Rates) -> Iterator[str]:
    missing_s = source.window_s - rates.seconds + rates.unknown_s
    if missing_s > max(_NOTABLE_GAP * source.window_s, 2 * rates.step_s):
        yield f"For {duration_text(missing_s)} of the window there are no metrics, so that time is left out."


class _Reader:
    def __init__(self, source: MetricsSource, names: TrafficMetrics, prefix: str, labels: Labels) -> None:
        self._source, self._names, self._prefix, self._labels = source, names, prefix, labels

    def rates(self, counter: str) -> Rates | None:
        replicas = defaultdict(list)
        for labels, samples in self._source.samples(self._prefix + counter, self._labels):
            replicas[_without(labels, *self._names.inner_labels)].append(samples)
        return Rates.of_counters(replicas.values())

    def histogram(self, role: str) -> Histogram | None:
        names = self._names.histograms[role]
        by_series: dict[object, dict[float, float]] = defaultdict(dict)
        for labels, increase in self._increases(names, "_bucket"):
            by_series[_without(labels, "le")][float(labels.get("le", "inf"))] = increase
        count, total = (sum(n for _, n in self._increases(names, part)) for part in ("_count", "_sum"))
        # Replicas with another context length have other buckets.
        bounds = {bound for each in by_series.values() for bound in each}
        under = {bound: sum(_at_or_under(bound, each) for each in by_series.values()) for bound in bounds}
        if not (count and any(under.values())):
            return None
        return Histogram.of_cumulative(under, total / count * max(under.values()))

    def hit_rate(self) -> float | None:
        counters = self._names.counters
        queries, hits = (sum(n for _, n in self._increases(counters[each])) for each in ("queries", "hits"))
        if queries:
            return min(1.0, hits / queries)
        rate = self._source.mean(self._prefix + self._names.hit_rate, self._labels)
        return rate if rate is not None and rate >= 0 else None  # it is -1 with caching off

    def block_tokens(self, labels: Labels) -> int | None:
        """That series does not name its model, so it counts only if all agree."""
        sizes = {
            each.get("block_size")
            for each in self._source.series(self._prefix + self._names.cache_info, labels)
        }
        size = sizes.pop() if len(sizes) == 1 else None
        return int(size) if size and size.isdigit() else None

    def _increases(self, names: tuple[str, ...], ending: str = "") -> list[tuple[Labels, float]]:
        """Some releases have a metric under its old and its new name, and those count once."""
        found: dict[object, tuple[Labels, float]] = {}
        for name in names:
            for labels, increase in self._source.increases(self._prefix + name + ending, self._labels):
                if math.isfinite(increase):
                    found.setdefault(_without(labels), (labels, increase))
        return list(found.values())


def _without(labels: Labels, *names: str) -> frozenset[tuple[str, str]]:
    return frozenset(each for each in labels.items() if each[0] not in ("__name__", *names))


def _at_or_under(bound: float, counts: Mapping[float, float]) -> float:
    return max((count for own, count in counts.items() if own <= bound), default=0)
