"""Progress as plain lines on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import fmean

from tuner.core.launch import Launch
from tuner.core.units import duration_text
from tuner.report import phrases
from tuner.report.workload import traffic_lines
from tuner.results.result import Result
from tuner.study.progress import Progress
from tuner.study.time_budget import MOST_RELAUNCHES

StudyKey = tuple[str, str | None]


class PrintedProgress(Progress):
    def __init__(self, write_above_view: Callable[[str], None] | None = None) -> None:
        """Beside a live view of `under_way`, only what lasts is written as a line."""
        self._write_above_view = write_above_view
        self._started = time.monotonic()
        self._studies: dict[StudyKey, tuple[Result, float | None]] = {}  # with when each should end
        self._running: dict[tuple[StudyKey, int], Launch] = {}
        self._last_line = ""
        self._warned: set[str] = set()

    def preparing(self, text: str) -> None:
        self._say(text)

    def warning(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._say(f"warning: {text}")

    def study_changed(self, result: Result, seconds_left: float | None) -> None:
        is_new = _key(result) not in self._studies
        left = _seconds_left(result, seconds_left, max(1, len(self._running)))
        self._studies[_key(result)] = (result, None if left is None else time.monotonic() + left)
        if is_new:
            resumed = f"resuming after {phrases.trials_used(result)}" if result.trials else "a new study"
            engine = f"{result.engine.kind} {result.engine.version}"
            self._say(f"{phrases.title(result)}, {engine}: {resumed}")
            for line in traffic_lines(result.traffic) if result.traffic else ():
                self._say(line)
        elif result.running:
            self._say(self._progress_line(_key(result)), lasts=False)

    def trial_changed(self, result: Result, launch: Launch) -> None:
        key = (_key(result), launch.number)
        label = self._label(result) + phrases.launch_name(launch.number, launch.confirms)
        if launch.outcome:
            self._running.pop(key, None)
            early = launch.outcome.stopped_early
            ending = phrases.ending(
                launch.state, launch.outcome.points, launch.failure, result.slo, stopped_early=early
            )
            self._say(f"{label}: {ending}")
            return
        if key in self._running:
            self._say(f"{label}: {launch.phase}", lasts=False)
        else:
            self._say(f"{label}: {changes_of(result, launch)}")
            if launch.was_chosen:
                self._say(f"{label}: chosen because {launch.reason}")
        self._running[key] = launch

    def under_way(self) -> dict[str, list[str]]:
        """A line per running study, and under it one per launch. Another thread may ask."""
        running = self._running.copy()
        active = [key for key, (result, _) in self._studies.copy().items() if result.running]
        phases = {key: [_phase(launch) for (of, _), launch in running.items() if of == key] for key in active}
        view = {self._progress_line(key): lines for key, lines in phases.items()}
        return view or {f"preparing ({duration_text(time.monotonic() - self._started)})": []}

    def _label(self, result: Result) -> str:
        spec = f"{result.name}, " if any(name != result.name for name, _ in list(self._studies)) else ""
        return f"{spec}{phrases.title(result)}: " if len(self._studies) > 1 else ""

    def _progress_line(self, key: StudyKey) -> str:
        result, ends_at = self._studies[key]
        best = f"trial {result.best.trial}, {phrases.figures(result, result.best)}" if result.best else "none"
        left_s = 0 if ends_at is None else ends_at - time.monotonic()
        left = f"; about {duration_text(left_s)} left" if left_s > 0 else ""
        return f"{self._label(result)}{phrases.trials_used(result)} done; best so far: {best}{left}"

    def _say(self, text: str, *, lasts: bool = True) -> None:
        if text == self._last_line or (self._write_above_view and not lasts):
            return
        self._last_line = text
        write = self._write_above_view or partial(print, file=sys.stderr, flush=True)
        with contextlib.suppress(OSError):  # a job's full disk is reported where its record is written
            write(f"[{duration_text(time.monotonic() - self._started):>6}] {text}")


def changes_of(result: Result, launch: Launch) -> str:
    changes = phrases.changes(result, launch.config.flags, launch.config.env)
    return "the baseline" if launch.is_baseline else changes


def _key(result: Result) -> StudyKey:
    return result.name, result.fingerprint


def _phase(launch: Launch) -> str:
    elapsed = duration_text(time.time() - launch.started_at)
    return f"{phrases.launch_name(launch.number, launch.confirms)}: {launch.phase} ({elapsed})"


def _seconds_left(result: Result, budget_left_s: float | None, side_by_side: int) -> float | None:
    """Whichever comes first: the time budget, or the remaining trials at the pace so far."""
    lengths = [t.seconds for t in result.trials if t.seconds and t.state in ("complete", "pruned")]
    if not lengths or not result.trial_limit:
        return budget_left_s
    confirming = max(1, MOST_RELAUNCHES // 2 - len(result.confirmations)) if result.spec.confirm else 0
    at_this_pace = fmean(lengths) * (max(0, result.trial_limit - len(lengths)) / side_by_side + confirming)
    soaks = [each.soak for each in result.confirmations if each.soak]
    if confirming and (not soaks or any(soak.slowdown for soak in soaks)):
        at_this_pace += result.spec.soak
    return at_this_pace if budget_left_s is None else min(at_this_pace, budget_left_s)
