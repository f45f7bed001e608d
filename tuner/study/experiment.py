"""What the loop drives: a study and its parts, a retune's check, and the check of a rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from tuner.core.launch import Launch, Outcome
from tuner.execution.assignment import Assignment
from tuner.study.journal import Journal

Verdict_co = TypeVar("Verdict_co", covariant=True)


class RemainingBudget(NamedTuple):
    """What is left for further launches."""

    seconds: float = math.inf
    reserved_s: float = 0.0  # of those, for the confirmations of all the run's studies
    capacities: Sequence[int] | None = None  # the devices of each node


UNLIMITED = RemainingBudget()


class Experiment(Protocol[Verdict_co]):
    journal: Journal

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        """The next launch. None: it waits for those that are running, or it has ended."""

    def assignment(self, launch: Launch) -> Assignment:
        """What that launch is to measure, by what is known as it starts."""

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        return self.journal.finish(launch, outcome)

    def verdict(self) -> Verdict_co:
        """By the launches so far."""
