"""Diagnoses a log with no process to ask whether the engine failed."""

import gzip
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.failure import Failure
from tuner.core.redaction import Redactor
from tuner.core.text import text_stream
from tuner.engines.diagnosis.lines import Line, lines_in
from tuner.engines.diagnosis.log_patterns import LogPatterns, any_of
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.engines.registry import ENGINES

_LONGEST_LINE = 1 << 20
_MOST_EARLIER, _LONGEST_MESSAGE = 20, 3
_LOGS = [engine.monitor.log for engine in ENGINES.values()]  # the log may be any engine's


def _of_any_engine(own: Callable[[LogPatterns], Iterable[str]], *common: str) -> re.Pattern[str]:
    return any_of([*common, *(pattern for log in _LOGS for pattern in own(log))])


_BANNER = _of_any_engine(lambda log: log.banner)
_LOADED = _of_any_engine(lambda log: log.loaded)
_READY = _of_any_engine(lambda log: log.ready, "Application startup complete|Uvicorn running on")
_SERVING = _of_any_engine(lambda log: log.serving, r'" 200\b')
_STOPPING = _of_any_engine(lambda log: log.stopping, "^Shutting down|KeyboardInterrupt")
_DEAD = _of_any_engine(lambda log: log.dead)
_TROUBLE = _of_any_engine(lambda log: (*log.trouble, *log.dead), r"Traceback \(most|exited with code [1-9]")
_KILLED = re.compile(r"(^|line \d+: +\d+ |\[\d+\]\S* +)Killed\b|exited with code 137")
# Most of a long log is routine, and is passed over without being taken apart.
_ROUTINE = ("INFO", "DEBUG", " I s")
_NOTABLE = (
    "RROR",
    "rror",
    "WARN",
    "listening",
    "Starting",
    "tartup",
    "hut",
    "running on",
    "exit",
    "version",
    "args:",
    "took",
    "LLM engine",
)
_UNKNOWN_ADVICE = " ".join(
    ["Read the lines before this one.", *(log.how_to_log_more for log in _LOGS if log.how_to_log_more)]
)
_KILLED_ADVICE = "It was sent SIGKILL. `dmesg` tells whether the kernel did that for lack of host memory."
_NOT_READY_ADVICE = (
    "The log ends before the server is ready. If it is gone, look for an OOM kill in `dmesg`; "
    "if not, it is still starting, or hung."
)


def diagnose(log: str | os.PathLike[str]) -> dict[str, Any]:
    """The root cause in a log file, or in standard input for `-`. A healthy log has the kind `none`."""
    reader = _LogReader()
    try:
        reader.read(_raw_lines(log))
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{log}: can't be read: {getattr(error, 'strerror', None) or error}.") from None
    if not reader.has_text:
        raise BadInput(f"{log}: is empty. An engine logs to standard error too, so capture it with 2>&1.")
    starts = {
        "starts": len(reader.earlier) + 1,
        "earlier": [_outcome(each) for each in reader.earlier[-_MOST_EARLIER:]],
    }
    if failure := reader.start.failure():
        answer = failure.model_dump(exclude={"fault", "observed"})
        known = {"flags_can_help": None} if failure.kind == "unknown" or failure.is_guess else {}
        redact = Redactor({}, os.environ)
        advice = failure.advice or (_UNKNOWN_ADVICE if failure.kind == "unknown" else "")
        said = {"cause": redact(failure.cause), "place": redact(failure.place), "advice": redact(advice)}
        return answer | known | said | starts
    advice = "" if reader.start.is_serving else _NOT_READY_ADVICE
    no_details: dict[str, Any] = {"flags_can_help": None, "bounds": {}, "sizes": {}, "unknown_flags": []}
    return {
        "kind": "none",
        "cause": "",
        "place": "",
        "advice": advice,
        "is_guess": False,
        **no_details,
        **starts,
    }


def _outcome(failure: Failure | None) -> dict[str, str]:
    cause = Redactor({}, os.environ)(failure.cause) if failure else ""
    return {"kind": failure.kind if failure else "none", "cause": cause}


def _raw_lines(log: str | os.PathLike[str]) -> Iterator[str]:
    with open(sys.stdin.fileno() if log == "-" else log, "rb", closefd=log != "-") as file:
        is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
        with text_stream(gzip.GzipFile(fileobj=file) if is_gzipped else file, "replace") as text:
            yield from iter(lambda: text.readline(_LONGEST_LINE), "")


class _LogReader:
    """A restart policy puts many starts into one log."""

    def __init__(self) -> None:
        self.has_text = False
        self.start = _Start()
        self.earlier: list[Failure | None] = []

    def read(self, raw_lines: Iterable[str]) -> None:
        for raw in raw_lines:
            if self.start.is_a_log and len(raw) < 400 and _is_routine(raw):
                is_news = self.start.has_use_for_progress and _SERVING.search(raw)
                if not is_news:
                    continue
            for line in lines_in(raw.rstrip("\n")):
                if self.start.ends_before(line):
                    self.earlier.append(self.start.failure())
                    self.start = _Start(is_a_log=True)
                self.has_text = True
                self.start.take(line)


class _Start:
    def __init__(self, *, is_a_log: bool = False) -> None:
        self.is_a_log = is_a_log
        self.is_serving = self._is_stopping = self._has_begun = self._has_loaded = False
        self._diagnosis = Diagnosis()
        self._trouble = self._killed = ""
        self._first_lines: list[str] = []

    @property
    def has_use_for_progress(self) -> bool:
        return not self.is_serving or self._diagnosis.may_be_survived

    def ends_before(self, line: Line) -> bool:
        """One start may print several banners, one for each API server, but not after it has come far."""
        has_died = self._diagnosis.gave_up_at is not None or bool(self._killed)
        has_failed = self._diagnosis.is_unmistakable or (self._has_begun and self._diagnosis.found_an_error)
        if _BANNER.search(line.text):
            return has_died or has_failed or self.is_serving or self._has_loaded
        return has_died and not line.is_source_code and _READY.search(line.text) is not None

    def take(self, line: Line) -> None:
        text = line.text
        self.is_a_log = self.is_a_log or bool(line.level)
        if len(self._first_lines) < _LONGEST_MESSAGE:
            self._first_lines.append(text)
        self._has_begun = self._has_begun or _BANNER.search(text) is not None
        self._has_loaded = self._has_loaded or _LOADED.search(text) is not None
        self.is_serving = self.is_serving or _SERVING.search(text) is not None
        if _READY.search(text) and not line.is_source_code:
            self.is_serving, self._is_stopping = True, False
            self._diagnosis, self._trouble = Diagnosis(), ""  # it survived what it logged while starting
        elif self.is_serving and _STOPPING.search(text):
            self._is_stopping = True  # an orderly stop logs errors of its own
        elif not self._is_stopping:
            self._diagnosis.take(line)
            self._killed = self._killed or (text if _KILLED.search(text) else "")
            if _TROUBLE.search(text) or line.level in ("E", "C", "F"):
                self._trouble = text if not self._trouble or "Error" in text else self._trouble

    def failure(self) -> Failure | None:
        diagnosis = self._diagnosis
        has_died = diagnosis.gave_up_at is not None or _DEAD.search(self._trouble) is not None
        if self._killed and not diagnosis.is_unmistakable:
            return Failure(
                kind="host_out_of_memory", cause=self._killed[:1000], advice=_KILLED_ADVICE, is_guess=True
            )
        if self.is_serving and not has_died:  # a refused request is no failure of the server
            return diagnosis.found if diagnosis.is_unmistakable else None
        if diagnosis.found_an_error or has_died or self._trouble:
            return diagnosis.failure("unknown", "the log names no cause", quote_log=True)
        if not self.is_a_log and (pasted := _as_an_error(" ".join(self._first_lines))):
            return pasted
        if not self.is_a_log:
            cause = f"this holds no error, and is no log of {' or '.join(ENGINES)}"
            return Failure(kind="unknown", cause=cause, advice="Give the engine's whole output, with 2>&1.")
        return None


def _as_an_error(text: str) -> Failure | None:
    """People paste a message without its exception's name."""
    diagnosis = Diagnosis()
    diagnosis.read(f"ValueError: {text}")
    found = diagnosis.found
    return found.model_copy(update={"cause": text[:1000]}) if found and found.kind != "unknown" else None


def _is_routine(raw: str) -> bool:
    return any(mark in raw for mark in _ROUTINE) and not any(mark in raw for mark in _NOTABLE)
