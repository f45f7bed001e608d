"""What the user named as the source of production's traffic: Prometheus, an engine's /metrics, or a log."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tuner.core.errors import BadInput
from tuner.core.units import duration_text
from tuner.engines.monitor import TrafficMetrics
from tuner.engines.registry import DEFAULT_ENGINE
from tuner.production.made_up_trace import Row, made_up_rows
from tuner.production.metrics import MetricsSource, observed_in
from tuner.production.observed import Observed
from tuner.production.prometheus import Prometheus, time_at
from tuner.production.request_log import RequestLog
from tuner.production.server import Server
from tuner.production.watching import Watched
from tuner.workload.files.limits import now_and_then
from tuner.workload.files.records import RecordReader
from tuner.workload.files.selection import ServedNames, served_names
from tuner.workload.files.times import UNITS

# From a model's names, and whether the source is shared out among several models, to its traffic.
Observe = Callable[[ServedNames, bool], Observed]
_WATCH_S = 600.0
_LONGEST_WINDOW_DAYS = 92
_HOST_AND_PORT = re.compile(r"([^/@]+@)?[\w.-]+:\d+(/.*)?|[^/@]+:[^/]*@[\w.-]+(/.*)?")
_ROUTES = re.compile(r"(/(metrics|graph|query|v1|api/v1(/query(_range)?)?))?/*$")


@dataclass(frozen=True, repr=False)
class Source:
    where: str
    window_s: float | None
    usual_window_s: float  # of Prometheus
    model: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    token: str | None = None
    # These three are of a log.
    replicas: int | None = None
    time_unit: str | None = None
    prompt_field: str | None = None
    on_progress: Callable[[str], None] = lambda text: None

    def __post_init__(self) -> None:
        of_a_log = {
            "--replicas": self.replicas,
            "--time-unit": self.time_unit,
            "--prompt-field": self.prompt_field,
        }
        misplaced = {"--label": self.labels} if self.is_log else of_a_log
        if option := next((name for name, value in misplaced.items() if value), None):
            raise BadInput(f"{option} has no meaning for {'a log' if self.is_log else 'metrics'}. Remove it.")
        if label := next(
            (name for name in self.labels if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)), None
        ):
            raise BadInput(f"--label {label[:60]}: expected NAME=VALUE, such as namespace=llm.")
        if self.replicas is not None and self.replicas < 1:
            raise BadInput("--replicas: expected 1 or more.")
        if self.time_unit not in (None, *UNITS):
            raise BadInput(f"--time-unit: expected one of {', '.join(UNITS)}.")
        if (self.window_s or 0) > _LONGEST_WINDOW_DAYS * 86400:
            raise BadInput(f"--window: expected at most {_LONGEST_WINDOW_DAYS}d.")

    @property
    def is_log(self) -> bool:
        return os.path.exists(self.where) or not ("://" in self.where or _HOST_AND_PORT.fullmatch(self.where))

    @property
    def url(self) -> str:
        """Of one that is no log."""
        return self.where if "://" in self.where else f"http://{self.where}"

    def read(self, write: Callable[[Iterator[Row]], None]) -> Observed:
        """`write` is given the rows of its trace."""
        if self.is_log:
            return self._read_the_log(write, self._names({}), is_shared=False)
        with self.opened() as observe:
            observed = observe({}, False)
        write(made_up_rows(observed))
        return observed

    @contextmanager
    def opened(self) -> Iterator[Observe]:
        """To read the traffic of one model after another. An engine is watched only once."""
        if self.is_log:
            yield lambda served, is_shared: self._read_the_log(
                _discard, self._names(served), is_shared=is_shared
            )
            return
        names = DEFAULT_ENGINE.monitor.traffic
        assert names is not None
        parts = urlsplit(self.url)
        url = parts._replace(path=_ROUTES.sub("", parts.path, 1), query="", fragment="").geturl()
        with closing(Server(url, self.token)) as server:
            metrics = self._metrics_at(server, names)

            def observe(served: ServedNames, is_shared: bool) -> Observed:
                observed = observed_in(metrics, names, self.labels, self._names(served))
                observed.engine_version = metrics.engine_version() if isinstance(metrics, Watched) else None
                return observed

            yield observe

    def _names(self, served: ServedNames) -> ServedNames:
        return served_names(self.model) if self.model else served

    def _read_the_log(
        self, write: Callable[[Iterator[Row]], None], served: ServedNames, *, is_shared: bool
    ) -> Observed:
        reader = RecordReader(self.prompt_field, (), True, served, self.on_progress)
        log = RequestLog(Path(self.where), reader, self.time_unit, self.window_s, self.replicas or 1)
        model = _model_of(self.where, reader.models_seen, served)
        if is_shared and not model:
            raise BadInput(f"{self.where}: names no model, so it can't be shared out among several.")
        write(log.rows())
        observed = log.observed()
        observed.model = model
        if not self.replicas:
            observed.notes.append(
                "The log is taken to be one replica's. If several served it, give --replicas."
            )
        return observed

    def _metrics_at(self, server: Server, names: TrafficMetrics) -> MetricsSource:
        watched = Watched(server, names)
        on_share = now_and_then(lambda share: self.on_progress(f"reading {server.shown}: {share:.0%}"))
        is_an_engine = False
        with suppress(BadInput):  # a proxy may let only queries through, and those tell if it refuses all
            is_an_engine = watched.read()
        if is_an_engine:
            window_s = self.window_s or _WATCH_S
            self.on_progress(f"watching {server.shown} for {duration_text(window_s)}; Ctrl-C ends it early")
            watched.watch(window_s, on_share)
            return watched
        if (now := time_at(server)) is None:
            problem = f"{server.shown} has neither Prometheus's API nor vLLM's metrics."
            raise BadInput(problem, "Give Prometheus's URL with any sub-path, or that of vLLM's /metrics.")
        return Prometheus(server, now, self.window_s or self.usual_window_s, on_share)


def _discard(rows: Iterator[Row]) -> None:
    for _ in rows:
        pass


def _model_of(log: str, seen: Sequence[str], served: ServedNames) -> str | None:
    """The rows of several models would make a trace that none of them serves."""
    if own := next((name for name in seen if name in served.values()), None):
        return own
    if len(seen) > 1 or (seen and served):
        problem = "has no rows of that model" if served else "has rows of several models"
        raise BadInput(f"{log}: {problem}.", f"Choose with --model: {', '.join(seen)}")
    return seen[0] if seen else None
