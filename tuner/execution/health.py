"""Tells a dead or hung engine from a slow one, by its log, its tokens and what its server says of it."""

import signal
import time
from typing import NamedTuple

from tuner.core.failure import Failure, FailureKind
from tuner.core.units import duration_text
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.runtimes.runtime import Activity, Exit, Server

# Time for the traceback to be printed, once the engine is known to be lost.
LAST_WORDS_S = 0.7
_SAMPLE_S = 0.5
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SIGNAL_IN_A_SHELL = 128  # which it adds to the signal's number
_BUSY_SHARE_OF_A_CORE = 0.05
_BUSY_BYTES = 1_000_000
# A hung collective spins at full speed, so under load even a busy engine must yield a token.
_BUSY_STALL_FACTOR = 5
# A head sits idle while a slower node loads its weights.
_WAITING_FACTOR = 5


class _Trouble(NamedTuple):
    """What was seen to go wrong. The log may yet give a better cause."""

    kind: FailureKind
    observed: str
    was_killed: bool = False
    exited_by_itself: bool = False


class Health:
    """Watches one launch. `failed()` is cheap enough to call ten times a second."""

    def __init__(self, startup_timeout_s: float, stall_timeout_s: float, rank: int | None = None) -> None:
        """Of several ranks, only the head can tell whether the launch is getting anywhere."""
        self._startup_timeout_s = startup_timeout_s
        self._stall_timeout_s = stall_timeout_s
        self._is_head = rank == 0
        self._is_follower = bool(rank)
        self._diagnosis = Diagnosis()
        self._is_serving = False
        self._activity = Activity()
        self._dead_process: str | None = None
        self._process_died_at = 0.0
        self._trouble: _Trouble | None = None
        self.on_start()

    def on_start(self) -> None:
        """The limits count from here, so that a wait for a place to run is not held against it."""
        self._started_at = self._progress_at = self._busy_at = self._sampled_at = time.monotonic()

    def on_line(self, line: str) -> None:
        self._diagnosis.read(line)
        if not self._is_serving:
            self._progress_at = time.monotonic()

    def on_token(self, at: float) -> None:
        self._progress_at = max(self._progress_at, at)

    def on_ready(self) -> None:
        self._is_serving = True
        self._diagnosis = Diagnosis()  # errors that it survived must not be blamed for a later death
        self.on_token(time.monotonic())

    def on_refusal(self, kind: FailureKind, observed: str) -> None:
        """The server is up, but its answers are errors."""
        self._trouble = self._trouble or _Trouble(kind, observed)

    def failed(self, server: Server) -> bool:
        if self._trouble is None:
            self._sample(server)
            self._trouble = self._death(server)
        if self._trouble is None and not self._is_follower:
            self._trouble = self._hang()
        return self._trouble is not None

    def failure(self, ending: Exit) -> Failure:
        """Call it once the engine has stopped, so that the whole log has been read."""
        trouble = self._trouble
        assert trouble is not None
        if of_the_runtime := _failure_outside_engine(ending, trouble):
            return of_the_runtime
        found = self._diagnosis.failure(trouble.kind, trouble.observed, quote_log=trouble.exited_by_itself)
        # What a hung or killed engine prints as it is stopped explains nothing.
        was_stopped = trouble.kind == "timeout" or trouble.was_killed
        if was_stopped and found.kind in (trouble.kind, "communication"):
            return Failure(kind=trouble.kind, cause=trouble.observed, fault=trouble.was_killed)
        return found

    def _sample(self, server: Server) -> None:
        now = time.monotonic()
        if now - self._sampled_at < _SAMPLE_S:
            return
        activity = server.activity()
        if activity is None or _was_busy(self._activity, activity, now - self._sampled_at):
            self._busy_at = now
        self._activity = activity or self._activity
        self._sampled_at = now

    def _death(self, server: Server) -> _Trouble | None:
        now = time.monotonic()
        if self._dead_process is None:
            self._dead_process = server.dead_process()
            self._process_died_at = now
        ending = server.exit()
        code = (ending.code or 0) if ending else 0
        if code < 0:
            observed = f"the engine was killed by {_signal_name(-code)}"
            return _Trouble("engine_crash", observed, was_killed=-code in _SENT_FROM_OUTSIDE)
        if self._dead_process and (ending or now - self._process_died_at > LAST_WORDS_S):
            observed = f"its process {self._dead_process} died"
            return self._died(observed, was_killed=not self._diagnosis.names_a_cause)
        if ending:
            observed = f"the engine exited with status {code}"
            return self._died(observed, was_killed=self._was_told_to_stop(code), exited_by_itself=True)
        gave_up_at = self._diagnosis.gave_up_at
        if gave_up_at is not None and now - gave_up_at > LAST_WORDS_S:
            return self._died("the engine reported a fatal error", was_killed=False)
        return None

    def _died(self, observed: str, *, was_killed: bool, exited_by_itself: bool = False) -> _Trouble:
        kind: FailureKind = "engine_crash" if was_killed or self._is_serving else "unknown"
        return _Trouble(kind, observed, was_killed, exited_by_itself)

    def _was_told_to_stop(self, code: int) -> bool:
        if code == 0:  # as a server exits that is asked to
            return (self._is_serving or self._is_follower) and self._diagnosis.gave_up_at is None
        return code - _SIGNAL_IN_A_SHELL in _SENT_FROM_OUTSIDE

    def _hang(self) -> _Trouble | None:
        now = time.monotonic()
        silent_s = now - self._progress_at
        idle_s = min(silent_s, now - self._busy_at)
        missing = "sent no token" if self._is_serving else "printed nothing"
        times = _WAITING_FACTOR if self._is_head and not self._is_serving else 1
        if idle_s > times * self._stall_timeout_s:
            return _Trouble("timeout", f"the engine {missing} and sat idle for {self._stall_limit(times)}")
        if self._is_serving and silent_s > _BUSY_STALL_FACTOR * self._stall_timeout_s:
            return _Trouble("timeout", f"the engine {missing} for {self._stall_limit(_BUSY_STALL_FACTOR)}")
        if not self._is_serving and now - self._started_at > self._startup_timeout_s:
            waited = duration_text(self._startup_timeout_s)
            return _Trouble("timeout", f"the engine was not ready after {waited} (startup_timeout)")
        return None

    def _stall_limit(self, times: int) -> str:
        setting = f"{times} x stall_timeout" if times > 1 else "stall_timeout"
        return f"{duration_text(times * self._stall_timeout_s)} ({setting})"


def _failure_outside_engine(ending: Exit, trouble: _Trouble) -> Failure | None:
    if ending.start_error:
        advice = "Check engine.command, or engine.container and the vendor's container toolkit."
        return Failure(kind="environment", cause=ending.start_error, advice=advice, flags_can_help=False)
    if ending.evicted:
        return Failure(kind="device_busy", cause=ending.evicted, fault=True)
    if ending.lost:
        return Failure(kind="engine_crash", cause=ending.lost, fault=True)
    if ending.hit_memory_limit:
        cause = f"{trouble.observed}, as its container ran out of memory"
        advice = "Raise its memory limit in engine.container, or keep less on the host."
        return Failure(kind="host_out_of_memory", cause=cause, advice=advice)
    if ending.host_ran_out_of_memory and trouble.was_killed:
        cause = f"{trouble.observed}, as the kernel ran out of memory"
        return Failure(kind="host_out_of_memory", cause=cause, advice="Free host memory, or use less.")
    return None


def _was_busy(before: Activity, after: Activity, seconds: float) -> bool:
    # The sum falls when a process exits, which is work too.
    has_computed = abs(after.cpu_s - before.cpu_s) > _BUSY_SHARE_OF_A_CORE * seconds
    return has_computed or after.is_waiting_for_disk or after.bytes_read - before.bytes_read > _BUSY_BYTES


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
