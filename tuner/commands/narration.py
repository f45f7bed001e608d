"""Progress as plain lines on standard error."""

import contextlib
import sys
import time
from statistics import fmean

from tuner.analysis import phrases
from tuner.analysis.pacing import RESERVED_LAUNCHES
from tuner.analysis.result import Result
from tuner.core.records import Launch
from tuner.core.units import duration_text
from tuner.study.progress import Progress

StudyKey = tuple[str, str | None]


class PlainProgress(Progress):
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._studies: dict[StudyKey, tuple[Result, float | None]] = {}  # with when each should end
        self._running: dict[tuple[StudyKey, int], Launch] = {}
        self._last_line = ""

    def preparing(self, text: str) -> None:
        self._say(text)

    def warning(self, text: str) -> None:
        self._say(f"warning: {text}")

    def study_changed(self, result: Result, seconds_left: float | None) -> None:
        is_new = _key(result) not in self._studies
        left = _seconds_left(result, seconds_left, max(1, len(self._running)))
        self._studies[_key(result)] = (result, None if left is None else time.monotonic() + left)
        if is_new:
            resumed = f"resuming after {phrases.trials_used(result)}" if result.trials else "a new study"
            engine = f"{result.engine['kind']} {result.engine['version']}"
            self._say(f"{phrases.title(result)}, {engine}: {resumed}")
        elif result.running:
            self._say_in_passing(self._label(result) + self._progress_line(_key(result)))

    def trial_changed(self, result: Result, launch: Launch) -> None:
        key, label = (
            (_key(result), launch.number),
            f"{self._label(result)}{phrases.launch_name(launch.number, launch.confirms)}",
        )
        if launch.outcome:
            self._running.pop(key, None)
            early = launch.outcome.stopped_early
            ending = phrases.ending(launch.state, launch.outcome.points, launch.failure, stopped_early=early)
            self._say(f"{label}: {ending}")
            return
        if key in self._running:
            self._say_in_passing(f"{label}: {launch.phase}")
        else:
            changes = phrases.changes(result, launch.config.flags, launch.config.env)
            self._say(f"{label}: {'the baseline' if launch.purpose == 'baseline' else changes}")
            if launch.purpose == "search":
                self._say(f"{label}: chosen because {launch.reason}")
        self._running[key] = launch

    def _label(self, result: Result) -> str:
        spec = f"{result.name}, " if any(name != result.name for name, _ in self._studies) else ""
        return f"{spec}{phrases.title(result)}: " if len(self._studies) > 1 else ""

    def _progress_line(self, key: StudyKey) -> str:
        result, ends_at = self._studies[key]
        best = f"trial {result.best.trial}, {phrases.figures(result, result.best)}" if result.best else "none"
        left = (
            ""
            if ends_at is None or ends_at <= time.monotonic()
            else f"; about {duration_text(ends_at - time.monotonic())} left"
        )
        return f"{phrases.trials_used(result)} done; best so far: {best}{left}"

    def _say(self, text: str) -> None:
        if text != self._last_line:
            self._last_line = text
            # A closed terminal or pipe must not end the night's run.
            with contextlib.suppress(OSError):
                self._write(f"[{duration_text(time.monotonic() - self._started):>6}] {text}")

    def _say_in_passing(self, text: str) -> None:
        self._say(text)

    def _write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


def _key(result: Result) -> StudyKey:
    return result.name, result.fingerprint


def _seconds_left(result: Result, budget_left_s: float | None, side_by_side: int) -> float | None:
    """Whichever comes first: the time budget, or the remaining trials at the pace so far."""
    lengths = [t.seconds for t in result.trials if t.seconds and t.state in ("complete", "pruned")]
    if not lengths or not result.trial_limit:
        return budget_left_s
    confirming = max(1, RESERVED_LAUNCHES - len(result.confirmations)) * result.spec.get("confirm", True)
    at_this_pace = fmean(lengths) * (max(0, result.trial_limit - len(lengths)) / side_by_side + confirming)
    return at_this_pace if budget_left_s is None else min(at_this_pace, budget_left_s)
