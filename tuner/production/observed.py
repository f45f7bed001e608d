"""What is known of production's traffic, whichever source it came from."""

from dataclasses import dataclass, field

from tuner.core.record import Record
from tuner.production.histogram import Histogram
from tuner.production.rates import Rates


class Traffic(Record):
    """Its rates are one replica's, in requests a second."""

    model: str | None
    seconds: float
    requests: int  # of all replicas
    replicas: float
    rate: float
    peak_rate: float
    input_tokens: int  # means
    output_tokens: int
    prefix_hit_rate: float | None
    latencies: dict[str, float]  # by their names in an SLO
    engine_version: str | None
    notes: list[str]


@dataclass
class Observed:
    rates: Rates
    inputs: Histogram
    outputs: Histogram
    latencies: dict[str, Histogram] = field(default_factory=dict)  # in seconds, as in `ttft`
    hit_rate: float | None = None
    is_of_a_log: bool = False  # then its hit rate is what a cache without bounds would have
    has_answers: bool = True  # else their lengths are made up
    block_tokens: int | None = None  # of the engine's cache
    model: str | None = None
    engine_version: str | None = None
    notes: list[str] = field(default_factory=list)

    def latency_ms(self, metric: str) -> float | None:
        """By its name in an SLO, such as ttft_p95_ms."""
        name, statistic, _ = metric.split("_")
        if (found := self.latencies.get(name)) is None:
            return None
        return 1000 * (found.mean if statistic == "mean" else found.quantile(int(statistic[1:]) / 100))

    def figures(self) -> Traffic:
        rates = self.rates
        latencies = {f"{name}_p95_ms": self.latency_ms(f"{name}_p95_ms") for name in self.latencies}
        return Traffic(
            model=self.model,
            seconds=round(rates.seconds, 1),
            requests=round(rates.requests.sum()),
            replicas=round(float(rates.replicas[rates.replicas > 0].mean()), 1),
            rate=_rounded(rates.mean),
            peak_rate=_rounded(rates.peak),
            input_tokens=round(self.inputs.mean),
            output_tokens=round(self.outputs.mean),
            prefix_hit_rate=None if self.hit_rate is None else round(self.hit_rate, 3),
            latencies={name: _rounded(value) for name, value in latencies.items() if value},
            engine_version=self.engine_version,
            notes=self.notes,
        )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
