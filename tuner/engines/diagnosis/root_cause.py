"""Finds the root cause in an engine's log, a line at a time."""

import functools
import re
import time
from typing import Any

from tuner.core.failure import MEMORY_KINDS, Failure, FailureKind
from tuner.engines.diagnosis.bounds import bounds_in, sizes_in
from tuner.engines.diagnosis.guesses import guess
from tuner.engines.diagnosis.lines import Line, lines_in
from tuner.engines.diagnosis.symptoms import COMMON_SYMPTOMS, CORRECT_THE_FLAG
from tuner.engines.registry import ENGINES

_EXCEPTION = re.compile(r"([\w.]+\.)?\w*(Error|Exception|OutOfResources|Unsupported|Failed)(:|$)")
_FATAL_TEXT = re.compile(r"\b[Ee]rror\]?: |error while |failed with error|what\(\): |Fatal Python error")
_VALIDATION, _FIELD = re.compile(r"\d validation errors? for \S+$"), re.compile(r"[\w.\[\]',-]+")
_VALIDATION_DETAIL = re.compile(
    r"(\S+: )?((Value error|Assertion failed), |Input should be |Unexpected keyword)"
    r"|.*\[type=\w+, input_value="
)
_WRAPPER = re.compile(
    r"[Ss]ee (root cause above|stack trace)|EngineDeadError|validation errors? for|Worker failed with error"
    r"|WorkerProc initialization failed|RuntimeError: cancelled|CancelledError|Engine process failed"
    r"|failed to be inspected|Error raised in subprocess|Executor failed|ChildFailedError|RayTaskError"
)
_LAST_WORDS = re.compile(
    r"EngineCore (failed to start|encountered a fatal error)|WorkerProc failed to start"
    r"|Engine core initialization failed|died unexpectedly|exiting due to (model loading|HTTP server) error"
)
_PYTHON_WARNING = re.compile(r"\w+Warning: |^warning: ")
_LONGEST_CAUSE = 1000
_CONSEQUENCES: tuple[FailureKind, ...] = ("communication", "engine_crash", "timeout")

# How surely a line names the root cause. Of equals the first wins, since errors breed errors.
_MEMORY, _KNOWN_ERROR, _CONSEQUENCE, _OTHER_ERROR, _MENTION, _NOTHING = range(6)


class Diagnosis:
    """A log says why an engine failed, not always whether it did: healthy logs hold errors too."""

    def __init__(self) -> None:
        self.gave_up_at: float | None = None
        self.found: Failure | None = None
        self.is_unmistakable = False  # no healthy engine says what was found
        self._rank = _NOTHING
        self._last_line = self._assertion = self._frame = self._unfinished = ""

    def read(self, raw: str) -> None:
        for line in lines_in(raw):
            self.take(line)

    def take(self, line: Line) -> None:
        text, self._frame = line.text, line.frame or self._frame
        if line.frame:
            self._assertion = self._unfinished = ""
        if line.is_source_code and text.startswith("assert "):
            self._assertion = text
        # NCCL reports its failures as warnings.
        is_chatter = line.level in ("D", "I", "W") and "NCCL WARN" not in text
        if is_chatter or line.is_source_code or _PYTHON_WARNING.search(text):
            return
        if self.gave_up_at is None and _LAST_WORDS.search(text):
            self.gave_up_at = time.monotonic()
        self._last_line = text[:_LONGEST_CAUSE]
        text = self._whole(text)
        rank, failure, is_unmistakable = _classify(text, bool(line.level), self._frame)
        self._frame = "" if failure and not self._unfinished else self._frame
        # An unexplained error that came first is the likelier cause of a lost connection.
        follows = rank == _CONSEQUENCE and self._rank == _OTHER_ERROR and not is_unmistakable
        goes_on = (
            failure and self.found and self.found.cause.endswith(":") and text.startswith(self.found.cause)
        )
        if (rank < self._rank and not follows) or goes_on:
            self._rank, self.found, self.is_unmistakable = rank, failure, is_unmistakable

    def _whole(self, text: str) -> str:
        """An error with the lines that belong to it: an assertion's source, or the start of its message."""
        before, self._unfinished = self._unfinished, ""
        if text == "AssertionError" and self._assertion:
            return f"{text}: {self._assertion}"
        if _VALIDATION.search(before) and _FIELD.fullmatch(text):  # pydantic names it on a line of its own
            self._unfinished = f"{text}:"
        elif _VALIDATION.search(text) or (_EXCEPTION.match(text) and text.endswith(":")):
            self._unfinished = text
        elif before.endswith(":") and not _EXCEPTION.match(text):
            return f"{before} {text}"
        return text

    @property
    def found_an_error(self) -> bool:
        return self._rank < _MENTION

    @property
    def names_a_cause(self) -> bool:
        return self.found_an_error and self.found is not None and self.found.kind != "communication"

    def failure(self, kind: FailureKind, observed: str, *, quote_log: bool = False) -> Failure:
        """The root cause. Where the log names none, it is of `kind`, and `observed` is what was seen."""
        if self.found is None or not (self.found_an_error or quote_log):
            last_line = f"; its last line was: {self._last_line}" if quote_log and self._last_line else ""
            return Failure(kind=kind, cause=observed + last_line, observed=observed if last_line else "")
        return self.found.model_copy(update={"kind": kind}) if self.found.kind == "unknown" else self.found


@functools.lru_cache(maxsize=2048)
def _classify(text: str, is_logged_as_error: bool, frame: str) -> tuple[int, Failure | None, bool]:
    unknown = re.findall(r" --(?:no-)?([\w.-]+)", text.partition("unrecognized arguments:")[2])
    cause, bounds, sizes = text[:_LONGEST_CAUSE], bounds_in(text), sizes_in(text)
    stated: dict[str, Any] = {"cause": cause, "bounds": bounds, "sizes": sizes, "unknown_flags": unknown}
    is_detail = _VALIDATION_DETAIL.match(text) is not None
    is_error = is_detail or _EXCEPTION.match(text) or _FATAL_TEXT.search(text)
    for symptom in (*(s for engine in ENGINES.values() for s in engine.monitor.symptoms), *COMMON_SYMPTOMS):
        if match := symptom.pattern.search(text):
            traits = {"kind": symptom.kind, "flags_can_help": symptom.flags_can_help, "fault": symptom.fault}
            failure = Failure(**stated, **traits, advice=symptom.advice.format(**match.groupdict()))
            if symptom.vague and not is_error:
                return _MENTION if is_logged_as_error else _NOTHING, failure, False
            if symptom.kind in _CONSEQUENCES and not symptom.fault:
                return _CONSEQUENCE, failure, not symptom.vague
            return _MEMORY if symptom.kind in MEMORY_KINDS else _KNOWN_ERROR, failure, not symptom.vague
    if is_detail:
        failure = Failure(**stated, kind="invalid_flags", advice=CORRECT_THE_FLAG)
        return _KNOWN_ERROR, failure, False
    if _EXCEPTION.match(text) and not _WRAPPER.search(text):
        likely = guess(text, frame)
        told: dict[str, Any] = (
            {"kind": likely.kind, "advice": likely.advice} if likely else {"kind": "unknown"}
        )
        return _OTHER_ERROR, Failure(**stated, **told, is_guess=bool(likely)), False
    return _NOTHING, None, False
