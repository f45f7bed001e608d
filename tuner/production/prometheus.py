"""Metrics that a Prometheus server has kept, or anything else with its API."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tuner.core.errors import BadInput, MachineFault
from tuner.production.metrics import Labels, MetricsSource
from tuner.production.rates import Samples
from tuner.production.server import Server

# A query has one point for so long a time, which keeps it far under the limits on points and samples.
_PAGE_S = 6 * 3600


def time_at(server: Server) -> float | None:
    """By its own clock. None if it is no Prometheus."""
    status, text = server.get("/api/v1/query", {"query": "time()"})
    if status >= 500:
        raise MachineFault(f"{server.shown} failed with status {status}.")
    try:
        result = json.loads(text)["data"]["result"]
        return float(result[0]["value"][0] if isinstance(result[0], dict) else result[0])
    except (ValueError, LookupError, TypeError):
        return None


class Prometheus(MetricsSource):
    def __init__(
        self, server: Server, end: float, window_s: float, on_share: Callable[[float], None]
    ) -> None:
        self.shown, self.window_s = server.shown, window_s
        self._server, self._end, self._on_share = server, round(end, 3), on_share
        self._pages = math.ceil(window_s / _PAGE_S)
        self._page_s = math.ceil(window_s / self._pages)

    def series(self, name: str, labels: Labels) -> list[Labels]:
        return [each["metric"] for each in self._by_page("count_over_time", name, labels)]

    def samples(self, name: str, labels: Labels) -> list[tuple[Labels, Samples]]:
        """As they were scraped, since any step would blur the peak or make one up after a gap."""
        pages = defaultdict(list)
        for number, end in enumerate(self._ends()):
            self._on_share(number / self._pages)
            for each in self._query("query", query=self._range(name, labels), time=str(end)):
                pages[frozenset(each["metric"].items())].append(np.array(each["values"], dtype=float))
        return [(dict(key), _in_order(np.concatenate(found))) for key, found in pages.items()]

    def increases(self, name: str, labels: Labels) -> list[tuple[Labels, float]]:
        return [(each["metric"], sum(_values(each))) for each in self._by_page("increase", name, labels)]

    def mean(self, name: str, labels: Labels) -> float | None:
        values = [value for each in self._by_page("avg_over_time", name, labels) for value in _values(each)]
        return float(np.mean(values)) if values else None

    def _ends(self) -> list[float]:
        return [self._end - page * self._page_s for page in reversed(range(self._pages))]

    def _range(self, name: str, labels: Labels) -> str:
        # JSON's quoting is PromQL's too, so a value stays text.
        matchers = (f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in labels.items())
        return f"{name}{{{','.join(matchers)}}}[{self._page_s}s]"

    def _by_page(self, function: str, name: str, labels: Labels) -> list[Any]:
        """Each series, with a value for each page."""
        query, ends = f"{function}({self._range(name, labels)})", self._ends()
        return self._query(
            "query_range", query=query, start=str(ends[0]), end=str(ends[-1]), step=str(self._page_s)
        )

    def _query(self, route: str, **query: str) -> list[Any]:
        status, text = self._server.get(f"/api/v1/{route}", query)
        try:
            answer = json.loads(text)
            if answer["status"] == "success":
                return list(answer["data"]["result"])
            said = str(answer["error"])[:300]
        except (ValueError, LookupError, TypeError):
            said = f"status {status}"
        if status in (400, 422):
            advice = "Give a shorter --window, or choose fewer replicas with --label."
            raise BadInput(f"{self.shown} refuses a query: {said}.", advice)
        raise MachineFault(f"{self.shown} failed: {said}.")


def _values(series: Any) -> Iterator[float]:
    return (value for _, text in series["values"] if math.isfinite(value := float(text)))


def _in_order(samples: Samples) -> Samples:
    """A sample on the edge between two pages may be in both."""
    samples = samples[np.isfinite(samples[:, 1])]
    return samples[np.unique(samples[:, 0], return_index=True)[1]]
