"""What a comparison of configs has decided."""

from typing import Literal

from tuner.core.goal import Goal
from tuner.core.record import Record

Verdict = Literal["improved", "unconfirmed", "keep_baseline", "unfinished", "rescued", "nothing_works"]


class Gain(Record):
    """`ratio` is above 1 where the best point is better, whichever way the metric runs."""

    metric: str
    ratio: float
    interval: tuple[float, float] | None = None
    launches: int = 1  # of each side

    def __str__(self) -> str:
        if not self.interval:
            return f"{self.ratio:.2f}x on {self.metric}"
        low, high = self.interval
        return f"{self.ratio:.2f}x on {self.metric} ({low:.2f} to {high:.2f}, {self.launches} launches each)"


class Decision(Record):
    """What a confirmation has shown. It is stored when it is made, so that later rules can't change it."""

    launches: list[int]  # that it rests on
    verdict: Verdict
    winner: int | None = None  # a trial
    gains: dict[int, Gain] = {}  # of each finalist over the baseline, where that could be told
    rounds: int
    is_settled: bool  # no further round is needed, though the answer may still be owed a soak
    # Either of these calls for another confirmation, with other finalists.
    has_lost_all_finalists: bool = False
    is_machine_slower: bool = False


class ConfirmationRecord(Record):
    """The finalists of one confirmation, what they were chosen by, and its decision so far."""

    id: str  # which its launches carry
    goal: Goal
    metric: str  # that decides
    finalists: list[int]  # trials, the most promising first
    # It stands for as long as the study has no trial and no explaining launch beyond these.
    chosen_from: list[int]
    explained: list[int] = []
    estimates: dict[int, float] = {}  # of each trial's merit, by which the search ranked them
    follows: str | None = None  # the confirmation that called for it
    soaks: bool = True  # its answer, before that is exported
    decision: Decision | None = None
