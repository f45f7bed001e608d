"""Figures about what a workload sends. They hold none of its text."""

from typing import Literal

from tuner.core.point import StretchName
from tuner.core.record import Record

Api = Literal["completions", "chat", "embeddings", "rerank"]
POOLING_APIS = ("embeddings", "rerank")  # which generate nothing
# The settings of a request that steer its sampling.
SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "typical_p", "seed"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "length_penalty"),
)


class Lengths(Record):
    """In tokens."""

    mean: int
    longest: int


class Stretch(Record):
    """A part of a trace, or all of it. Its seconds and rates are as recorded."""

    name: StretchName
    start_s: float
    seconds: float
    requests: int
    peak_rate: float  # in its busiest second
    input_tokens: int  # means
    output_tokens: int
    shared_prefix: float | None  # not known where some requests are left out

    @property
    def rate(self) -> float:
        return self.requests / (self.seconds or 1)


class TrafficSummary(Record):
    api: Api
    # Of a file: all that it holds, and those that are sent.
    requests: int | None = None
    sent: int | None = None
    mean_turns: float = 1.0
    most_turns: int = 1
    think_s: float = 0.0  # the mean, before a later turn
    input_tokens: Lengths
    output_tokens: Lengths | None = None
    longest_request: int = 0  # of those whose length is exact
    has_text: bool = False  # most requests have the user's own, not made-up text
    is_estimated: bool = False  # some lengths, from the size of their text
    shared_prefix: float = 0.0  # the share of prompt tokens that an earlier prompt began with
    natural_stops: int = 0  # requests whose length is not forced
    run_on: int = 0  # requests that are forced to a usual length, since nothing gives theirs
    images: float = 0.0  # per request
    inputs: float = 1.0  # that a request embeds or ranks
    sampling: dict[str, float] = {}  # for requests that state none
    # How many records have each.
    fields: dict[str, int] = {}
    ignored: dict[str, int] = {}
    models: dict[str, int] = {}
    trace: Stretch | None = None
    stretches: list[Stretch] = []
    context: int | None = None  # longer requests of made-up text are left out
    notes: list[str] = []
    warnings: list[str] = []
