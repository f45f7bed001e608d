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
from tuner.engines.diagnosis.statements import Statement, Statements
from tuner.engines.diagnosis.symptom import Symptom
from tuner.engines.diagnosis.symptoms import COMMON_SYMPTOMS, CORRECT_THE_FLAG
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES

_FATAL_TEXT = re.compile(r"\b[Ee]rror\]?: |error while |failed with error|what\(\): |Fatal Python error")
# Compiled code prints these and ends the process, with no exception.
_NATIVE_ERROR = re.compile(
    r"^what\(\): |^LLVM ERROR: |Assertion [`'].{0,400}' failed|\bCheck failed: |^thread .{0,80} panicked at "
    r"|^(?i:(failed: |got )?(cutlass|cublas|cudnn|cuda) (error|failure))"
)
_VALIDATION_DETAIL = re.compile(
    r"(\S+: )?((Value error|Assertion failed), |Input should be |Unexpected keyword)"
    r"|.*\[type=\w+, input_value="
)
_NAMES_A_FLAG = re.compile(r"[a-z][\w.]*: (Input should|Field required|Unexpected keyword)|.*\s[`']?--[a-z]")
_WRAPPER = r"validation errors? for|RuntimeError: cancelled|CancelledError|ChildFailedError|RayTaskError"
_ANSWERED = r'" 200\b'
_PYTHON_WARNING = re.compile(r"\w+Warning: |^warning: ")
_LONGEST_CAUSE = 1000
_CONSEQUENCES: tuple[FailureKind, ...] = ("communication", "engine_crash", "timeout")


class _Rank(IntEnum):
    """How surely a line names the root cause. Of equals the first wins, since errors breed errors."""

    MEMORY = auto()
    KNOWN_ERROR = auto()
    CONSEQUENCE = auto()
    OTHER_ERROR = auto()
    DEATH = auto()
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
        self._statements = Statements()
        self._last_line = self._last_error = self._last_place = self._process = ""
        self._was_survived = False

    def read(self, raw: str) -> None:
        for line in lines_in(raw):
            self.take(line)

    def take(self, line: Line) -> None:
        said = self._statements.take(line)
        if said is None:
            return
        if self.may_be_survived:
            self._was_survived = self._shows_progress(line)
        # NCCL reports its failures as warnings.
        is_chatter = line.level in ("D", "I", "W") and "NCCL WARN" not in line.text
        if is_chatter or _PYTHON_WARNING.search(line.text):
            return
        if self.gave_up_at is None and self._classifier.last_words.search(line.text):
            self.gave_up_at = time.monotonic()
        self._last_line = line.text[:_LONGEST_CAUSE]
        if said.is_exception or (line.level and not self._last_error):
            self._last_error, self._last_place = said.text[:_LONGEST_CAUSE], said.place
        reading = self._classifier.classify(said.text, said.is_exception, bool(line.level), said.frame)
        if self._is_better(reading, said.text):
            self._keep(reading, said)

    def _shows_progress(self, line: Line) -> bool:
        """One rank's progress says nothing of another's error."""
        if line.process == self._process and self._classifier.progress.search(line.text):
            return True
        return self._classifier.engine_start.search(line.text) is not None

    def _keep(self, reading: _Reading, said: Statement) -> None:
        assert reading.failure is not None
        self.found = reading.failure.model_copy(update={"place": said.place})
        self._rank, self.is_unmistakable = reading.rank, reading.is_unmistakable
        self._process, self._was_survived = said.process, False

    @property
    def may_be_survived(self) -> bool:
        """Whether it matters that the process that logged the error goes on working."""
        is_settled = self.is_unmistakable or self._was_survived or self.gave_up_at is not None
        return self.found_an_error and not is_settled

    def _is_better(self, reading: _Reading, text: str) -> bool:
        """Than what has been found so far."""
        if (
            reading.failure
            and self.found
            and self.found.cause.endswith(":")
            and text.startswith(self.found.cause)
        ):
            return True  # the same error, with the rest of its message
        if self._was_survived and reading.rank < _Rank.MENTION:
            return True
        if reading.rank == _Rank.CONSEQUENCE and self._rank == _Rank.OTHER_ERROR:
            # An unexplained error that came first is the likelier cause of a lost connection.
            return reading.is_unmistakable
        return reading.rank < self._rank

    @property
    def found_an_error(self) -> bool:
        return self._rank < _Rank.DEATH

    @property
    def names_a_cause(self) -> bool:
        return self.found_an_error and self.found is not None and self.found.kind != "communication"

    def failure(self, kind: FailureKind, observed: str, *, quote_log: bool = False) -> Failure:
        """The root cause. Where the log names none, it is of `kind`, and `observed` is what was seen."""
        if self.found and (self.found_an_error or quote_log):
            return (
                self.found.model_copy(update={"kind": kind}) if self.found.kind == "unknown" else self.found
            )
        if not (quote_log and self._last_line):
            return Failure(kind=kind, cause=observed)
        last = f"error was: {self._last_error}" if self._last_error else f"line was: {self._last_line}"
        return Failure(
            kind=kind, cause=f"{observed}; its last {last}", observed=observed, place=self._last_place
        )


class _Classifier:
    """Tells what one line means, in the log of one of some engines."""

    def __init__(self, kinds: tuple[str, ...]) -> None:
        engines = [ENGINES[kind] for kind in kinds]
        logs = [engine.monitor.log for engine in engines]
        self.last_words = any_of(pattern for log in logs for pattern in log.last_words)
        self.progress = any_of([_ANSWERED, *(each for log in logs for each in (*log.loaded, *log.serving))])
        self.engine_start = any_of(pattern for log in logs for pattern in log.engine_start)
        self._deaths = any_of(pattern for log in logs for pattern in log.deaths)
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

    def _classify(self, text: str, is_exception: bool, is_logged_as_error: bool, frame: str) -> _Reading:
        is_detail = _VALIDATION_DETAIL.match(text) is not None
        is_native = _NATIVE_ERROR.search(text) is not None
        is_error = is_exception or is_detail or is_native or _FATAL_TEXT.search(text) is not None
        for symptom in self._symptoms:
            if not (match := symptom.pattern.search(text)):
                continue
            if symptom.vague and not is_error:
                mention = self._failure(text, symptom.kind, "", is_guess=True)
                return _Reading(_Rank.MENTION if is_logged_as_error else _Rank.NOTHING, mention)
            failure = self._failure(
                text,
                symptom.kind,
                symptom.advice.format(**match.groupdict()),
                flags_can_help=symptom.flags_can_help,
                fault=symptom.fault,
                is_guess=symptom.is_guess,
            )
            return _Reading(_rank_of(symptom), failure, is_unmistakable=not symptom.vague)
        if is_detail:
            advice = CORRECT_THE_FLAG if _NAMES_A_FLAG.match(text) else ""
            return _Reading(_Rank.KNOWN_ERROR, self._failure(text, "invalid_flags", advice))
        if self._deaths.search(text):
            return _Reading(_Rank.DEATH, self._failure(text, "unknown", ""))
        if not (is_exception or is_native) or self._wrappers.search(text):
            return _Reading(_Rank.NOTHING)
        likely = guess(text, frame, self._places) if is_exception else "engine_crash"
        return _Reading(
            _Rank.OTHER_ERROR, self._failure(text, likely or "unknown", "", is_guess=bool(likely))
        )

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
