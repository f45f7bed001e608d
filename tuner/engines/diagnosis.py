"""Finds the root cause in an engine's log, a line at a time.

The log says why an engine failed, never whether it did: healthy logs hold errors too.
"""

import re
import time

from tuner.engines.symptoms import SYMPTOMS
from tuner.records import MEMORY_KINDS, Failure, FailureKind

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PREFIX = re.compile(
    r"(\([\w :.-]+ pid=\d+[^)]*\) ?|\[rank\d+\]: ?)*"
    r"((?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL):?\s+(\d\d-\d\d [\d:.]+ \[[^\]]*\] ?)?)?"
)
_EXCEPTION = re.compile(r"([\w.]+\.)?\w*(Error|Exception|OutOfResources)(:|$)")
_FATAL_TEXT = re.compile(r"\berror: |error while loading|Fatal Python error")
_VALIDATION_DETAIL = re.compile(r"(Value error|Assertion failed), |Input should be |Unexpected keyword")
_WRAPPER = re.compile(
    r"[Ss]ee root cause above|EngineDeadError|validation errors? for|Worker failed with error"
    r"|WorkerProc initialization failed|RuntimeError: cancelled|CancelledError|Engine process failed"
)
_LAST_WORDS = re.compile(
    r"EngineCore (failed to start|encountered a fatal error)|WorkerProc failed to start"
    r"|Engine core initialization failed|died unexpectedly"
)
_PYTHON_WARNING = re.compile(r"\w+Warning: |\[W\d{4} ")
_LONGEST_CAUSE = 1000
_CONSEQUENCES: tuple[FailureKind, ...] = ("communication", "engine_crash")

# How surely a line names the root cause. Of equals the first wins, since errors breed errors.
_MEMORY, _KNOWN_ERROR, _OTHER_ERROR, _MENTION, _NOTHING = range(5)


class Diagnosis:
    def __init__(self) -> None:
        self.gave_up_at: float | None = None
        self._rank = _NOTHING
        self._found: Failure | None = None
        self._last_line = ""

    def read(self, raw: str) -> None:
        line = _COLOUR.sub("", raw[: 4 * _LONGEST_CAUSE])
        prefix = _PREFIX.match(line)
        assert prefix is not None
        text = line[prefix.end() :]
        is_source_code = text.startswith(("    ", '  File "'))
        text = text.strip()
        if prefix["level"] in ("DEBUG", "INFO", "WARNING") or is_source_code or _PYTHON_WARNING.search(text):
            return
        if self.gave_up_at is None and _LAST_WORDS.search(text):
            self.gave_up_at = time.monotonic()
        self._last_line = text[:_LONGEST_CAUSE] or self._last_line
        rank, failure = _classify(text)
        if rank < self._rank:
            self._rank, self._found = rank, failure

    @property
    def names_a_cause(self) -> bool:
        return self._rank < _MENTION and self._found is not None and self._found.kind != "communication"

    def failure(self, kind: FailureKind, observed: str, *, quote_log: bool = False) -> Failure:
        """The root cause. Where the log names none, it is of `kind`, and `observed` is what was seen."""
        if self._found is None or (self._rank == _MENTION and not quote_log):
            last_line = f"; its last line was: {self._last_line}" if quote_log and self._last_line else ""
            return Failure(kind=kind, cause=observed + last_line)
        return self._found.model_copy(update={"kind": kind}) if self._found.kind == "unknown" else self._found


def _classify(text: str) -> tuple[int, Failure | None]:
    cause = text[:_LONGEST_CAUSE]
    is_detail = _VALIDATION_DETAIL.match(text) is not None
    is_error = is_detail or _EXCEPTION.match(text) or _FATAL_TEXT.search(text)
    for symptom in SYMPTOMS:
        if symptom.pattern.search(text):
            failure = Failure(
                kind=symptom.kind,
                cause=cause,
                advice=symptom.advice,
                flags_can_help=symptom.flags_can_help,
                fault=symptom.fault,
            )
            if symptom.kind in MEMORY_KINDS:
                return _MEMORY, failure
            if symptom.kind in _CONSEQUENCES and not symptom.fault:
                return _OTHER_ERROR, failure
            return _KNOWN_ERROR if is_error or symptom.fault else _MENTION, failure
    if is_detail:
        return _KNOWN_ERROR, Failure(kind="invalid_flags", cause=cause, advice="Correct the flag it names.")
    if _EXCEPTION.match(text) and not _WRAPPER.search(text):
        return _OTHER_ERROR, Failure(kind="unknown", cause=cause)
    return _NOTHING, None
