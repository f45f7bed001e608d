"""A config that got no launch, since the engine had said what would come of it."""

from tuner.core.config import Config
from tuner.core.record import Record


class Skipped(Record):
    """One of the three reasons is given."""

    config: Config
    refusal: str | None = None  # in the engine's words
    same_as: int | None = None  # a trial
    idle: str | None = None  # a setting without which it is the same

    @property
    def reason(self) -> tuple[object, ...]:
        return self.refusal, self.same_as, self.idle
