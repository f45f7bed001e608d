"""Launches of several configs in turns. A confirmation and a retune's check are both such a comparison."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tuner.core.failure import MAX_ATTEMPTS, TRANSIENT_KINDS, Failure, FailureKind
from tuner.core.launch import Launch

# Where load comes in fixed steps, a config just over a limit must not lose a whole step to noise.
EDGE_TOLERANCE = 0.1
AnySide = TypeVar("AnySide", bound="Side")


@dataclass
class Side:
    """One config's launches."""

    launches: list[Launch]

    @cached_property
    def measured(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.state == "complete"]

    @cached_property
    def failures(self) -> list[Failure]:
        return [launch.failure for launch in self.launches if launch.failure and launch.state == "pruned"]

    @property
    def fatal(self) -> Failure | None:
        """The failure that rules it out. One that may have been bad luck counts the second time."""
        return first_sure_failure(self.failures, TRANSIENT_KINDS)

    @property
    def machine_fault(self) -> Failure | None:
        """The last, once there have been too many to go on."""
        faults = [launch.failure for launch in self.launches if launch.state == "fail"]
        return faults[-1] if len(faults) >= MAX_ATTEMPTS else None


def first_sure_failure(failures: Sequence[Failure], unlucky: Collection[FailureKind]) -> Failure | None:
    if failures and failures[0].kind not in unlucky:
        return failures[0]
    return failures[1] if len(failures) > 1 else None


def whose_turn(sides: Sequence[AnySide]) -> AnySide:
    return min(sides, key=lambda side: len(side.measured))


def rounds_of(sides: Sequence[Side]) -> int:
    return min((len(side.measured) for side in sides), default=0)


def is_mid_round(sides: Sequence[Side]) -> bool:
    return any(len(side.measured) > rounds_of(sides) for side in sides)
