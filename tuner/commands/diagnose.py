"""Diagnoses a log with no process to ask whether the engine failed."""

import gzip
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.records import Failure
from tuner.core.secrets import Redactor
from tuner.core.text import text_stream
from tuner.engines.diagnosis.lines import Line, lines_in
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.engines.registry import ENGINES

_LONGEST_LINE = 1 << 20
_READY = re.compile(
    r"Application startup complete|Uvicorn running on|server is listening on|Starting vLLM .*server"
)
_STOPPING = re.compile(
    r"^Shutting down|[Ss]hutdown (initiated|triggered)|\[shutdown\]|KeyboardInterrupt|cleaning up before exit"
)
_SERVING = re.compile(r'Avg prompt throughput|" 200\b|all slots are idle')
_TROUBLE = re.compile(r"Traceback \(most|EngineDeadError|Worker failed with error|exited with code [1-9]")
_KILLED = re.compile(r"(^|line \d+: +\d+ |\[\d+\]\S* +)Killed\b|exited with code 137")
# Most of a long log is routine, and is passed over without being taken apart.
_ROUTINE = ("INFO", "DEBUG", " I s")
_NOTABLE = ("RROR", "rror", "WARN", "listening", "Starting", "tartup", "hut", "running on", "exit")
_UNKNOWN_ADVICE = "Read the lines before this one. VLLM_LOGGING_LEVEL=DEBUG makes vLLM say more."
_KILLED_ADVICE = "The kernel's OOM killer usually does this; `dmesg` tells. Free host memory, or use less."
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
    if failure := reader.failure():
        answer = failure.model_dump(exclude={"fault", "observed"})
        known = {"flags_can_help": None} if failure.kind == "unknown" else {}
        redact = Redactor({}, os.environ)
        said = {"cause": redact(failure.cause), "advice": redact(failure.advice) or _UNKNOWN_ADVICE}
        return answer | known | said
    advice = "" if reader.is_serving else _NOT_READY_ADVICE
    no_details: dict[str, Any] = {"flags_can_help": None, "bounds": {}, "sizes": {}, "unknown_flags": []}
    return {"kind": "none", "cause": "", "advice": advice, **no_details}


def _raw_lines(log: str | os.PathLike[str]) -> Iterator[str]:
    with open(sys.stdin.fileno() if log == "-" else log, "rb", closefd=log != "-") as file:
        is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
        with text_stream(gzip.GzipFile(fileobj=file) if is_gzipped else file, "replace") as text:
            yield from iter(lambda: text.readline(_LONGEST_LINE), "")


class _LogReader:
    def __init__(self) -> None:
        self.has_text = self.is_serving = self._is_a_log = self._is_stopping = False
        self._diagnosis = Diagnosis()
        self._trouble = self._killed = ""

    def read(self, raw_lines: Iterable[str]) -> None:
        for raw in raw_lines:
            if self._is_a_log and len(raw) < 400 and _is_routine(raw):
                self.is_serving = self.is_serving or _SERVING.search(raw) is not None
                continue
            for line in lines_in(raw.rstrip("\n")):
                self._take(line)

    def _take(self, line: Line) -> None:
        text, has_died = line.text, self._diagnosis.gave_up_at is not None
        self.has_text, self._is_a_log = True, self._is_a_log or bool(line.level)
        self.is_serving = self.is_serving or _SERVING.search(text) is not None
        if _READY.search(text) and not line.is_source_code:
            self.is_serving, self._is_stopping = True, False
            # It survived what it logged while starting. A death before a restart is still reported.
            if not has_died:
                self._diagnosis, self._trouble = Diagnosis(), ""
        elif self.is_serving and _STOPPING.search(text):
            self._is_stopping = True  # an orderly stop logs errors of its own
        elif not self._is_stopping:
            self._diagnosis.take(line)
            self._killed = self._killed or (text if _KILLED.search(text) else "")
            if _TROUBLE.search(text) or line.level in ("E", "C", "F"):
                self._trouble = text if not self._trouble or "Error" in text else self._trouble

    def failure(self) -> Failure | None:
        diagnosis = self._diagnosis
        has_died = diagnosis.gave_up_at is not None or "EngineDeadError" in self._trouble
        if self._killed and not diagnosis.is_unmistakable:
            return Failure(kind="host_out_of_memory", cause=self._killed[:1000], advice=_KILLED_ADVICE)
        if self.is_serving and not has_died:  # a refused request is no failure of the server
            return diagnosis.found if diagnosis.is_unmistakable else None
        if diagnosis.found_an_error or has_died or self._trouble:
            return diagnosis.failure("unknown", "the log names no cause", quote_log=True)
        if not self._is_a_log:
            cause = f"this holds no error, and is no log of {' or '.join(ENGINES)}"
            return Failure(kind="unknown", cause=cause, advice="Give the engine's whole output, with 2>&1.")
        return None


def _is_routine(raw: str) -> bool:
    return any(mark in raw for mark in _ROUTINE) and not any(mark in raw for mark in _NOTABLE)
