"""Makes one outcome of what the ranks of a launch report, and finds which of them failed first."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from tuner.core.failure import Failure
from tuner.core.launch import Outcome
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.execution.executor import Update, WorkerLost

# How long a rank is listened to after another has ended, since its last words may be the cause.
_LAST_WORDS_S = 1.0
# A log line is timed by the batch that it came in.
_TIMING_ERROR_S = 0.5
_SHORTEST_WAIT_S = 60.0


class _Blame(IntEnum):
    """Causes come before their usual consequences."""

    LOST = 0
    EXPLAINED = 1
    CRASHED = 2
    DISCONNECTED = 3
    TIMED_OUT = 4


_CONSEQUENCES = {"communication": _Blame.DISCONNECTED, "timeout": _Blame.TIMED_OUT}


@dataclass
class _Rank:
    """Its times are by its own clock, which `offset` turns into the driver's."""

    number: int
    offset: float = math.inf
    started_at: float | None = None
    heard_at: float = -math.inf
    ended_at: float | None = None
    outcome: Outcome | None = None
    is_lost: bool = False
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    erred_at: float = math.inf  # when it logged what the diagnosis found
    survived: Failure | None = None  # an error that it logged before the launch was ready

    @property
    def failure(self) -> Failure | None:
        """The one that it reported itself."""
        return self.outcome.failure if self.outcome else None

    def read(self, update: Update) -> None:
        found = self.diagnosis.found
        for line in update.log:
            self.diagnosis.read(line)
        if self.diagnosis.found is not found and self.diagnosis.found_an_error:
            self.erred_at = update.at


class RankReports:
    def __init__(self, count: int, without_text: Callable[[str], str]) -> None:
        self._ranks = [_Rank(number) for number in range(count)]
        self._without_text = without_text
        self._ready_at: float | None = None
        self._was_measured = False
        self.culprit = 0  # once there is an outcome

    def take(self, number: int, update: Update, outcome: Outcome | None) -> None:
        rank = self._ranks[number]
        rank.outcome = outcome
        rank.is_lost = isinstance(update.error, WorkerLost)
        if rank.is_lost:  # the driver made this update, by its own clock
            if rank.ended_at is None:
                rank.ended_at = rank.heard_at
            return
        rank.offset = min(rank.offset, time.monotonic() - update.at)
        rank.heard_at = update.at
        for stage, at in update.stages:
            rank.started_at = rank.started_at or at
            if stage == "serving":
                self._on_ready(at)
            elif stage != "running":
                rank.ended_at = at
                self._was_measured |= stage == "measured"
        rank.read(update)
        if outcome and rank.ended_at is None:
            rank.ended_at = update.at

    def outcome(self) -> Outcome | None:
        """None while the launch goes on, or a rank may still have something to say."""
        head = self._ranks[0]
        ended = [rank for rank in self._ranks if rank.ended_at is not None]
        first_end = min(map(_ended_at, ended), default=None)
        if first_end is None or any(rank.outcome is None for rank in ended):
            return None
        running = [rank for rank in self._ranks if rank.started_at and rank not in ended]
        if any(rank.heard_at + rank.offset < first_end + _LAST_WORDS_S for rank in running):
            return None
        if self._was_measured and _ended_at(head) < first_end + _TIMING_ERROR_S:
            return head.outcome  # the others end because it has been stopped
        rank, failure = self._first_to_fail()
        self.culprit = rank.number
        named = failure.model_copy(update={"cause": f"on rank {rank.number}: {failure.cause}"})
        return (head.outcome or self._unfinished()).model_copy(update={"failure": named})

    def _first_to_fail(self) -> tuple[_Rank, Failure]:
        suspects = [(rank, failure) for rank in self._ranks if (failure := self._failure_of(rank))]
        rank, failure = min(suspects, key=lambda suspect: self._order(*suspect))
        late = [each for each in self._ranks if not (each.started_at or each.outcome)]
        if late and failure.kind in ("timeout", "communication", "unknown") and _has_waited(rank):
            return late[0], Failure(kind="device_busy", cause="its devices never came free", fault=True)
        return rank, failure

    def _on_ready(self, at: float) -> None:
        self._ready_at = at
        for rank in self._ranks:
            if rank.erred_at + rank.offset < at + self._ranks[0].offset - _TIMING_ERROR_S:
                rank.survived = rank.diagnosis.found
                rank.diagnosis = Diagnosis()
                rank.erred_at = math.inf

    def _failure_of(self, rank: _Rank) -> Failure | None:
        """A rank may go on running after an error, and only the head knows when serving began."""
        own = rank.failure
        if own and not (rank.survived and own.cause == self._without_text(rank.survived.cause)):
            failure = own
        elif own or rank.diagnosis.found_an_error:
            failure = rank.diagnosis.failure("unknown", "the engine stopped")
            failure = failure.model_copy(update={"cause": self._without_text(failure.cause)})
        else:
            return None
        is_crash = failure.kind == "unknown" and self._ready_at and not failure.fault
        return failure.model_copy(update={"kind": "engine_crash"}) if is_crash else failure

    def _order(self, rank: _Rank, failure: Failure) -> tuple[_Blame, float]:
        """Of equals, the earlier comes first."""
        if rank.is_lost:
            return _Blame.LOST, rank.number
        is_explained = failure.kind not in ("unknown", "engine_crash")
        if failure.fault:
            return _Blame.EXPLAINED if is_explained else _Blame.CRASHED, _ended_at(rank)
        at = min(_ended_at(rank), rank.erred_at + rank.offset)
        if is_explained:
            return _CONSEQUENCES.get(failure.kind, _Blame.EXPLAINED), at
        head = self._ranks[0]
        was_head_killed = head.failure is not None and head.failure.fault
        # The head waits on every other rank, so it trips at once over an error of theirs.
        if rank is not head and rank.diagnosis.found_an_error and not was_head_killed:
            at -= _TIMING_ERROR_S
        return _Blame.CRASHED, at

    def _unfinished(self) -> Outcome:
        """For a head that is stopped before it can report."""
        head = self._ranks[0]
        if head.started_at is None:
            return Outcome()
        startup_s = round((self._ready_at or head.heard_at) - head.started_at, 2)
        load_s = round(head.heard_at - self._ready_at, 2) if self._ready_at else None
        return Outcome(startup_s=startup_s, load_s=load_s)


def _has_waited(rank: _Rank) -> bool:
    """Long enough to have given up on a rank that never came."""
    if rank.failure and rank.failure.kind == "timeout":
        return True
    return rank.started_at is not None and rank.heard_at - rank.started_at > _SHORTEST_WAIT_S


def _ended_at(rank: _Rank) -> float:
    """By the driver's clock."""
    if rank.ended_at is None:
        return math.inf
    return rank.ended_at + rank.offset if math.isfinite(rank.offset) else -math.inf
