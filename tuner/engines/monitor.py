"""What a running engine says of itself, in its log and over HTTP."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.engines.diagnosis.log_patterns import LogPatterns

if TYPE_CHECKING:  # reading a spec or a log needs no HTTP client
    from tuner.load.client import Client

_SYNONYMS = {"half": "float16", "float": "float32", "fp8_e4m3": "fp8"}
CONTEXT = "context"


@dataclass
class Observation:
    settings: dict[str, Any] = field(default_factory=dict)  # by flag, and the longest request as `context`
    kv_cache_tokens: int | None = None
    memory: dict[str, float] = field(default_factory=dict)
    version: str | None = None
    late_compilations: int = 0  # of kernels that a request had to wait for

    @property
    def context(self) -> int | None:
        length = self.settings.get(CONTEXT)
        return length if isinstance(length, int) and length > 0 else None


@dataclass
class Gauges:
    """Over all of an engine's replicas. None is what it does not report."""

    running: float | None = None
    waiting: float | None = None
    cache_usage: float | None = None
    # These count up from its start.
    preemptions: float | None = None
    prefix_queries: float | None = None
    prefix_hits: float | None = None
    drafted: float | None = None  # tokens
    accepted: float | None = None


class TrafficMetrics(NamedTuple):
    """The names by which an engine counts its traffic. Each has those of older releases behind it."""

    prefixes: tuple[str, ...]  # as it, a collector or Ray writes the start of each name
    model_label: str
    inner_labels: tuple[str, ...]  # that tell apart the series of one replica
    histograms: Mapping[str, tuple[str, ...]]  # `input`, `output`, and each latency in seconds
    counters: Mapping[str, tuple[str, ...]]  # `queries` and `hits` of the prefix cache
    hit_rate: str  # a gauge of releases without those counters
    cache_info: str  # whose label `block_size` is the unit of a hit


class Monitor:
    """By default, an engine is known only by its answers and by the errors that all engines print."""

    log = LogPatterns()  # for diagnosing its failures
    vital_processes = "(?!)"  # the titles of children that it can't serve without
    keeps_connections = True  # after a stream
    traffic: TrafficMetrics | None = None

    def read_line(self, line: str, observed: Observation) -> None: ...

    async def describe(self, client: "Client", observed: Observation) -> None:
        """Asked once, when it is ready."""

    async def gauges(self, client: "Client") -> Gauges:
        return Gauges()

    async def as_prompt(self, client: "Client", prompt: str | list[dict[str, Any]]) -> list[int] | str | None:
        """A text, or messages in its chat template, for the completions route.

        Ids are best, since text that is continued may be split into other tokens.
        """
        return None

    async def drain(self, client: "Client") -> None:
        """Waits until it has dropped the requests that the end of a level cut."""


def rewritten(
    flags: Mapping[str, Any], context: int | None, effective: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Each setting that the engine changed, with what was asked and what it used."""
    for name, used in effective.items():
        asked = context if name == CONTEXT else flags.get(name)
        is_left_open = asked in (None, "auto", -1) or "${" in str(asked)
        is_padded = name == CONTEXT and isinstance(used, int) and used >= (asked or 0)
        if not (is_left_open or is_padded) and _plain(asked) != _plain(used):
            yield name, asked, used


def _plain(value: Any) -> Any:
    return _SYNONYMS.get(value, value) if isinstance(value, str) else value
