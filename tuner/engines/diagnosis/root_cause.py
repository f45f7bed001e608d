"""Finds the root cause in an engine's log, a line at a time."""

import functools
import re
import time
from enum import IntEnum, auto
from typing import Any, NamedTuple

from tuner.core.failure import MEMORY_KINDS, Failure, FailureKind
from tuner.engines.diagnosis.bounds import bounds_in, sizes_in
from tuner.engines.diagnosis.guesses import COMMON_PLACES, guess
from tuner.engines.diagnosis.lines import Line, lines_in
from tuner.engines.diagnosis.log_patterns import any_of
from tuner.engines.diagnosis.symptoms import COMMON_SYMPTOMS, CORRECT_THE_FLAG, Symptom
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES

_EXCEPTION = re.compile(r"([\w.]+\.)?\w*(Error|Exception|OutOfResources|Unsupported|Failed)(:|$)")
_FATAL_TEXT = re.compile(r"\b[Ee]rror\]?: |error while |failed with error|what\(\): |Fatal Python error")
_VALIDATION, _FIELD = re.compile(r"\d validation errors? for \S+$"), re.compile(r"[\w.\[\]',-]+")
_VALIDATION_DETAIL = re.compile(
    r"(\S+: )?((Value error|Assertion failed), |Input should be |Unexpected keyword)"
    r"|.*\[type=\w+, input_value="
)
_WRAPPER = r"validation errors? for|RuntimeError: cancelled|CancelledError|ChildFailedError|RayTaskError"
_PYTHON_WARNING = re.compile(r"\w+Warning: |^warning: ")
_LONGEST_CAUSE = 1000
_CONSEQUENCES: tuple[FailureKind, ...] = ("communication", "engine_crash", "timeout")


class _Rank(IntEnum):
    """How surely a line names the root cause. Of equals the first wins, since errors breed errors."""

    MEMORY = auto()
    KNOWN_ERROR = auto()
    CONSEQUENCE = auto()
    OTHER_ERROR = auto()
    MENTION = auto()
    NOTHING = auto()


class _Reading(NamedTuple):
    rank: _Rank
    failure: Failure | None = None
    is_unmistakable: bool = False  # no healthy engine says it


class Diagnosis:
    """A log says why an engine failed, not always whether it did: healthy logs hold errors too."""

    def __init__(self, kind: str | None = None) -> None:
        """`kind` is that of the engine whose log it reads. Without one, the log may be any engine's."""
        self.gave_up_at: float | None = None
        self.found: Failure | None = None
        self.is_unmistakable = False  # no healthy engine says what was found
        self._classifier = _classifier_for((kind,) if kind else tuple(ENGINES))
        self._rank = _Rank.NOTHING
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
        if self.gave_up_at is None and self._classifier.last_words.search(text):
            self.gave_up_at = time.monotonic()
        self._last_line = text[:_LONGEST_CAUSE]
        text = self._whole(text)
        reading = self._classifier.classify(text, bool(line.level), self._frame)
        if reading.failure and not self._unfinished:
            self._frame = ""
        if self._is_better(reading, text):
            self._rank, self.found, self.is_unmistakable = reading

    def _is_better(self, reading: _Reading, text: str) -> bool:
        """Than what has been found so far."""
        if (
            reading.failure
            and self.found
            and self.found.cause.endswith(":")
            and text.startswith(self.found.cause)
        ):
            return True  # the same error, with the rest of its message
        if reading.rank == _Rank.CONSEQUENCE and self._rank == _Rank.OTHER_ERROR:
            # An unexplained error that came first is the likelier cause of a lost connection.
            return reading.is_unmistakable
        return reading.rank < self._rank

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
        return self._rank < _Rank.MENTION

    @property
    def names_a_cause(self) -> bool:
        return self.found_an_error and self.found is not None and self.found.kind != "communication"

    def failure(self, kind: FailureKind, observed: str, *, quote_log: bool = False) -> Failure:
        """The root cause. Where the log names none, it is of `kind`, and `observed` is what was seen."""
        if self.found is None or not (self.found_an_error or quote_log):
            last_line = f"; its last line was: {self._last_line}" if quote_log and self._last_line else ""
            return Failure(kind=kind, cause=observed + last_line, observed=observed if last_line else "")
        return self.found.model_copy(update={"kind": kind}) if self.found.kind == "unknown" else self.found


class _Classifier:
    """Tells what one line means, in the log of one of some engines."""

    def __init__(self, kinds: tuple[str, ...]) -> None:
        engines = [ENGINES[kind] for kind in kinds]
        logs = [engine.monitor.log for engine in engines]
        self.last_words = any_of(pattern for log in logs for pattern in log.last_words)
        self._wrappers = any_of([_WRAPPER, *(pattern for log in logs for pattern in log.wrappers)])
        self._flags = [flag for engine in engines for flag in engine.flags if flag.bound_in_error]
        self._sizes = [each for log in logs for each in log.sizes]
        # Of several, the default engine is the likeliest, so the common symptoms count in its form.
        likeliest = (DEFAULT_ENGINE if DEFAULT_ENGINE in engines else engines[0]).monitor.log
        others = [log for log in logs if log is not likeliest]
        self._symptoms = [each for log in others for each in log.symptoms if each not in COMMON_SYMPTOMS]
        self._symptoms += likeliest.symptoms
        self._places = [each for log in others for each in log.places if each not in COMMON_PLACES]
        self._places += likeliest.places
        self.classify = functools.lru_cache(maxsize=2048)(self._classify)

    def _classify(self, text: str, is_logged_as_error: bool, frame: str) -> _Reading:
        is_detail = _VALIDATION_DETAIL.match(text) is not None
        for symptom in self._symptoms:
            if match := symptom.pattern.search(text):
                advice = symptom.advice.format(**match.groupdict())
                failure = self._failure(
                    text, symptom.kind, advice, flags_can_help=symptom.flags_can_help, fault=symptom.fault
                )
                if symptom.vague and not (is_detail or _EXCEPTION.match(text) or _FATAL_TEXT.search(text)):
                    return _Reading(_Rank.MENTION if is_logged_as_error else _Rank.NOTHING, failure)
                return _Reading(_rank_of(symptom), failure, is_unmistakable=not symptom.vague)
        if is_detail:
            return _Reading(_Rank.KNOWN_ERROR, self._failure(text, "invalid_flags", CORRECT_THE_FLAG))
        if not _EXCEPTION.match(text) or self._wrappers.search(text):
            return _Reading(_Rank.NOTHING)
        if likely := guess(text, frame, self._places):
            return _Reading(_Rank.OTHER_ERROR, self._failure(text, likely.kind, likely.advice, is_guess=True))
        return _Reading(_Rank.OTHER_ERROR, self._failure(text, "unknown", ""))

    def _failure(self, text: str, kind: FailureKind, advice: str, **traits: Any) -> Failure:
        return Failure(
            kind=kind,
            cause=text[:_LONGEST_CAUSE],
            advice=advice,
            bounds=bounds_in(text, self._flags),
            sizes=sizes_in(text, self._sizes),
            unknown_flags=re.findall(r" --(?:no-)?([\w.-]+)", text.partition("unrecognized arguments:")[2]),
            **traits,
        )


_classifier_for = functools.cache(_Classifier)


def _rank_of(symptom: Symptom) -> _Rank:
    if symptom.kind in _CONSEQUENCES and not symptom.fault:
        return _Rank.CONSEQUENCE
    return _Rank.MEMORY if symptom.kind in MEMORY_KINDS else _Rank.KNOWN_ERROR
