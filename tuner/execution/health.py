"""Tells a dead or hung engine from a slow one."""

import contextlib
import re
import signal
import time
from pathlib import Path

import psutil

from tuner.core.failure import Failure, FailureKind
from tuner.core.units import duration_text
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.runtimes.runtime import Process

# Time for the traceback to be printed, once the engine is known to be lost.
LAST_WORDS_S = 0.7
_SAMPLE_S = 0.5
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_BUSY_SHARE_OF_A_CORE = 0.05
_BUSY_BYTES = 1_000_000
# A hung collective spins at full speed, so under load even a busy engine must yield a token.
_BUSY_STALL_FACTOR = 5
# A head sits idle while a slower node loads its weights.
_WAITING_FACTOR = 5


class Health:
    """Watches one launch. `failed()` is cheap enough to call ten times a second."""

    def __init__(
        self, startup_timeout_s: float, stall_timeout_s: float, vital_processes: str, rank: int | None = None
    ) -> None:
        """Of several ranks, only the head can tell whether the launch is getting anywhere."""
        self._is_head, self._is_follower = rank == 0, bool(rank)
        self._vital_titles = re.compile(vital_processes)
        self._startup_timeout_s = startup_timeout_s
        self._stall_timeout_s = stall_timeout_s
        self._diagnosis = Diagnosis()
        self._serving = False
        self._started = self._progress_at = self._busy_at = self._sampled_at = time.monotonic()
        self._work = (0.0, 0)
        self._oom_kills = _oom_kills()
        self._tree: list[psutil.Process] = []
        self._vital: dict[psutil.Process, str] = {}
        self._lost: tuple[str, float] | None = None
        self._observed: tuple[FailureKind, str] | None = None
        self._killed = False
        self._exited_by_itself = False

    def on_line(self, line: str) -> None:
        self._diagnosis.read(line)
        if not self._serving:
            self._progress_at = time.monotonic()

    def on_token(self, at: float) -> None:
        self._progress_at = max(self._progress_at, at)

    def on_ready(self, process: Process) -> None:
        """Errors that it survived while starting must not be blamed for a later death."""
        self._follow(process)
        self._serving, self._diagnosis = True, Diagnosis()
        self.on_token(time.monotonic())

    def on_refusal(self, kind: FailureKind, observed: str) -> None:
        """The server is up, but its answers are errors."""
        self._observed = self._observed or (kind, observed)

    def failed(self, process: Process) -> bool:
        if self._observed is None:
            if time.monotonic() - self._sampled_at >= _SAMPLE_S:
                self._sample(process)
            self._observed = self._death(process) or (None if self._is_follower else self._hang())
        return self._observed is not None

    def failure(self, process: Process) -> Failure:
        """Call it once the engine has stopped, so that the whole log has been read."""
        assert self._observed is not None
        if process.start_error:
            advice = "Check engine.command, or engine.container and the vendor's container toolkit."
            return Failure(kind="environment", cause=process.start_error, advice=advice, flags_can_help=False)
        if process.lost:
            return Failure(kind="engine_crash", cause=process.lost, fault=True)
        kind, observed = self._observed
        if process.hit_memory_limit:
            cause = f"{observed}, as its container ran out of memory"
            advice = "Raise --memory in engine.container.args, or keep less on the host."
            return Failure(kind="host_out_of_memory", cause=cause, advice=advice)
        if self._killed and _oom_kills() > self._oom_kills:
            cause = f"{observed}, as the kernel ran out of memory"
            return Failure(kind="host_out_of_memory", cause=cause, advice="Free host memory, or use less.")
        found = self._diagnosis.failure(kind, observed, quote_log=self._exited_by_itself)
        # What a hung or killed engine prints as it is stopped explains nothing.
        if (kind == "timeout" or self._killed) and found.kind in (kind, "communication"):
            return Failure(kind=kind, cause=observed, fault=self._killed)
        return found

    def _death(self, process: Process) -> tuple[FailureKind, str] | None:
        now, code = time.monotonic(), process.exit_code or 0
        unexplained: FailureKind = "engine_crash" if self._serving else "unknown"
        self._lost = self._lost or next(((n, now) for p, n in self._vital.items() if not _alive(p)), None)
        said_why = self._diagnosis.gave_up_at is not None
        if process.ended.is_set() and code < 0:
            self._killed = -code in _SENT_FROM_OUTSIDE
            return "engine_crash", f"the engine was killed by {_signal_name(-code)}"
        if self._lost and (process.ended.is_set() or now - self._lost[1] > LAST_WORDS_S):
            self._killed = not self._diagnosis.names_a_cause
            return "engine_crash" if self._killed else unexplained, f"its process {self._lost[0]} died"
        if process.ended.is_set():
            self._exited_by_itself = True
            # A server that is told to stop exits with 0, and a shell reports a signal as 128 more.
            was_told = code == 0 and (self._serving or self._is_follower) and not said_why
            self._killed = code - 128 in _SENT_FROM_OUTSIDE or was_told
            return "engine_crash" if self._killed else unexplained, f"the engine exited with status {code}"
        if said_why and now - (self._diagnosis.gave_up_at or now) > LAST_WORDS_S:
            return unexplained, "the engine reported a fatal error"
        return None

    def _hang(self) -> tuple[FailureKind, str] | None:
        now, limit = time.monotonic(), self._stall_timeout_s
        silent_s = now - self._progress_at
        missing = "sent no token" if self._serving else "printed nothing"
        times = _WAITING_FACTOR if self._is_head and not self._serving else 1
        if min(silent_s, now - self._busy_at) > times * limit:
            waited = f"{duration_text(times * limit)} ({f'{times} x ' * (times > 1)}stall_timeout)"
            return "timeout", f"the engine {missing} and sat idle for {waited}"
        if self._serving and silent_s > _BUSY_STALL_FACTOR * limit:
            waited = duration_text(_BUSY_STALL_FACTOR * limit)
            return "timeout", f"the engine {missing} for {waited} ({_BUSY_STALL_FACTOR} x stall_timeout)"
        if not self._serving and now - self._started > self._startup_timeout_s:
            waited = duration_text(self._startup_timeout_s)
            return "timeout", f"the engine was not ready after {waited} (startup_timeout)"
        return None

    def _follow(self, process: Process) -> None:
        self._tree = process.tree()
        for member in self._tree:
            with contextlib.suppress(psutil.Error):
                name, parent = member.name(), member.parent()
                # A helper forked by a worker bears its title, and may exit at any time.
                if self._vital_titles.match(name) and parent and parent.name()[:10] != name[:10]:
                    self._vital[member] = name

    def _sample(self, process: Process) -> None:
        now = time.monotonic()
        if not self._serving:
            self._follow(process)
        cpu_s, read, on_disk = 0.0, 0, False
        for member in self._tree:
            with contextlib.suppress(psutil.Error, AttributeError), member.oneshot():
                cpu_s += sum(member.cpu_times()[:4])
                on_disk |= member.status() == psutil.STATUS_DISK_SLEEP
                read += member.io_counters().read_chars
        computing = abs(cpu_s - self._work[0]) > _BUSY_SHARE_OF_A_CORE * (now - self._sampled_at)
        if computing or on_disk or read - self._work[1] > _BUSY_BYTES:
            self._busy_at = now
        self._work, self._sampled_at = (cpu_s, read), now


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
