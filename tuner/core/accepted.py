"""The reference that a retune counts losses from, handed on from result to result."""

from pydantic import PositiveFloat

from tuner.core.quality_sample import QualitySample
from tuner.core.record import Record


class Accepted(Record):
    """The figures of the last `tuner run` or `tuner retune --accept`, or of a clear gain since."""

    capacity_ratio: PositiveFloat = 1.0  # today's capacity over the accepted one
    quality: QualitySample | None = None  # None where the result's own `quality_sample` is the accepted one
