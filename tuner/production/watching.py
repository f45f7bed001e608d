"""Metrics that are read from an engine's own /metrics, again and again."""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tuner.core.errors import BadInput, MachineFault
from tuner.engines.monitor import TrafficMetrics
from tuner.production.metrics import Labels, MetricsSource
from tuner.production.rates import Samples, increases
from tuner.production.server import Server

_READINGS, _SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 120, 0.25, 15.0
_STARTED = "process_start_time_seconds"


class Watched(MetricsSource):
    def __init__(self, server: Server, names: TrafficMetrics) -> None:
        self.shown, self.window_s = server.shown, 0.0
        self._server, self._names = server, names
        self._series: dict[str, dict[frozenset[tuple[str, str]], list[tuple[float, float]]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def read(self) -> bool:
        """Once. False if that page has none of the engine's metrics."""
        status, text = self._server.get("/metrics")
        now, names = time.monotonic(), self._names
        wanted = [name for each in (*names.histograms.values(), *names.counters.values()) for name in each]
        starts = tuple(
            prefix + name for prefix in names.prefixes for name in (*wanted, names.hit_rate, names.cache_info)
        )
        lines = (
            [line for line in text.splitlines() if line.startswith((*starts, _STARTED))]
            if status == 200
            else []
        )
        try:
            samples = [
                each for family in text_string_to_metric_families("\n".join(lines)) for each in family.samples
            ]
        except ValueError:
            return False
        # A Service hands each reading to another replica, and only this tells them apart.
        process = {(each.name, str(each.value)) for each in samples if each.name == _STARTED}
        for each in samples:
            self._series[each.name][frozenset({*each.labels.items(), *process})].append((now, each.value))
        return any(each.name != _STARTED for each in samples)

    def watch(self, window_s: float, on_share: Callable[[float], None]) -> None:
        """A reading that fails is a gap. Ctrl-C ends it early, with what it has."""
        pause_s = min(_LONGEST_PAUSE_S, max(_SHORTEST_PAUSE_S, window_s / _READINGS))
        started = time.monotonic()
        with contextlib.suppress(KeyboardInterrupt):
            while self.window_s < window_s:
                time.sleep(min(pause_s, window_s - self.window_s))
                with contextlib.suppress(MachineFault):
                    self.read()
                self.window_s = time.monotonic() - started
                on_share(self.window_s / window_s)

    def engine_version(self) -> str | None:
        with contextlib.suppress(BadInput, MachineFault, ValueError, LookupError, TypeError):
            return str(json.loads(self._server.get("/version")[1])["version"])[:60]
        return None

    def series(self, name: str, labels: Labels) -> list[Labels]:
        return [own for own, _ in self._matching(name, labels)]

    def samples(self, name: str, labels: Labels) -> list[tuple[Labels, Samples]]:
        return list(self._matching(name, labels))

    def increases(self, name: str, labels: Labels) -> list[tuple[Labels, float]]:
        return [(own, float(increases(found[:, 1]).sum())) for own, found in self._matching(name, labels)]

    def mean(self, name: str, labels: Labels) -> float | None:
        means = [found[:, 1].mean() for _, found in self._matching(name, labels)]
        return float(np.mean(means)) if means else None

    def _matching(self, name: str, labels: Labels) -> Iterator[tuple[Labels, Samples]]:
        for key, found in self._series[name].items():
            if all(dict(key).get(label, "") == value for label, value in labels.items()):
                yield dict(key), np.array(found)
