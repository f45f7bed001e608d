"""What a run reports as it goes, and what makes it stop early."""

import threading
import time
from dataclasses import dataclass

from tuner.core.launch import Launch, Stop
from tuner.core.time_of_day import clock_text, working_seconds
from tuner.core.units import duration_text
from tuner.results.result import Result


class Progress:
    """Ignores everything; the command line overrides it."""

    def preparing(self, text: str) -> None: ...

    def warning(self, text: str) -> None: ...

    def study_changed(self, result: Result, seconds_left: float | None) -> None: ...

    def trial_changed(self, result: Result, launch: Launch) -> None: ...


@dataclass(frozen=True)
class Labelled(Progress):
    """Says which of several things a line is about."""

    progress: Progress
    label: str

    def preparing(self, text: str) -> None:
        self.progress.preparing(f"{self.label}: {text}")

    def warning(self, text: str) -> None:
        self.progress.warning(f"{self.label}: {text}")

    def study_changed(self, result: Result, seconds_left: float | None) -> None:
        self.progress.study_changed(result, seconds_left)

    def trial_changed(self, result: Result, launch: Launch) -> None:
        self.progress.trial_changed(result, launch)


@dataclass(frozen=True)
class Clock:
    started: float
    budget_s: float | None
    interrupt: threading.Event
    ends_at: float | None = None  # set where a time of day has cut the budget short

    @classmethod
    def start(cls, budget_s: float | None, interrupt: threading.Event, ends_at: float | None) -> "Clock":
        if ends_at is None or (budget_s is not None and budget_s <= working_seconds(ends_at)):
            return cls(time.monotonic(), budget_s, interrupt)
        return cls(time.monotonic(), working_seconds(ends_at), interrupt, ends_at)

    @property
    def seconds_left(self) -> float | None:
        return None if self.budget_s is None else max(0.0, self.started + self.budget_s - time.monotonic())

    def stop(self) -> Stop | None:
        if self.interrupt.is_set():
            return Stop(reason="interrupted", message="it was interrupted")
        if self.ends_at is not None and self.seconds_left == 0:
            return Stop(reason="time", message=f"it had to end by {clock_text(self.ends_at)}")
        if self.budget_s is not None and self.seconds_left == 0:
            return Stop(reason="time", message=f"the time budget of {duration_text(self.budget_s)} ran out")
        return None


class StoppedEarly(Exception):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop
