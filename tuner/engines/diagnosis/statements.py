"""Puts an error together from its lines: its whole message, and where it was raised."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tuner.engines.diagnosis.lines import Line

_EXCEPTION = re.compile(r"(?!Failed:)([\w.]+\.)?\w*(Error|Exception|OutOfResources|Unsupported|Failed)(:|$)")
# Whatever its class is called, the line that follows a traceback's frames is its exception.
_ANY_CLASS = re.compile(r"(?!KeyboardInterrupt|SystemExit)([\w.]+\.)?[A-Z][a-z]\w+(: |$)")
_VALIDATION, _FIELD = re.compile(r"\d validation errors? for \S+$"), re.compile(r"[\w.\[\]',-]+")
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+)(, in (?P<function>\S+))?')
_NATIVE_PLACE = re.compile(
    r"(?<![\w./-])(?P<file>[\w./-]+\.(?:cuh?|cc|cpp|c|hpp|h|hip|rs))[\"']?:(?P<line>\d+)"
)
_LONGEST_SOURCE = _LONGEST_PLACE = 300
_MOST_PROCESSES = 4096


class Statement(NamedTuple):
    text: str
    is_exception: bool
    frame: str  # the last of its traceback
    process: str

    @property
    def place(self) -> str:
        """As in `vllm/v1/core.py:9 in run (Worker_TP1 pid=12)`, with as much of that as the log gives."""
        code = _code_place(self.frame) if self.frame else ""
        if not self.is_exception:  # whose message may quote a request
            code = code or _native_place(self.text)
        return f"{code} ({self.process})" if code and self.process else code or self.process


@dataclass
class _Traceback:
    frame: str = ""
    source: str = ""  # of that frame
    is_open: bool = False  # only source has followed that frame
    unfinished: str = ""  # a message that goes on in the next line


class Statements:
    """Ranks print their tracebacks at the same time, so each process's is followed apart."""

    def __init__(self) -> None:
        self._of_process: dict[str, _Traceback] = {}
        self._latest = _Traceback()

    def take(self, line: Line) -> Statement | None:
        """Nothing for a frame or its source."""
        traceback = self._traceback_of(line.process)
        if line.frame:
            traceback.frame, traceback.is_open = line.frame, True
            traceback.source = traceback.unfinished = ""
        if line.is_source_code:
            if line.text.strip("^~ "):
                traceback.source = f"{traceback.source} {line.text}".strip()[:_LONGEST_SOURCE]
            return None
        is_exception = bool(
            _EXCEPTION.match(line.text) or (traceback.is_open and _ANY_CLASS.match(line.text))
        )
        goes_on = bool(traceback.unfinished) and not is_exception
        text = _whole(line.text, traceback, is_exception)
        frame = traceback.frame if is_exception or goes_on else ""
        traceback.is_open = False
        if frame and not traceback.unfinished:
            traceback.frame = traceback.source = ""
        return Statement(
            text, is_exception or (goes_on and bool(_EXCEPTION.match(text))), frame, line.process
        )

    def _traceback_of(self, process: str) -> _Traceback:
        """A line with no prefix may go on from the one before it."""
        if process:
            if len(self._of_process) > _MOST_PROCESSES:
                self._of_process.clear()
            self._latest = self._of_process.setdefault(process, _Traceback())
        return self._latest


def _whole(text: str, traceback: _Traceback, is_exception: bool) -> str:
    """An error with what belongs to it: the start of its message or, if it has none, what raised it."""
    before, traceback.unfinished = traceback.unfinished, ""
    if text == "AssertionError" and traceback.source:
        return f"{text}: {traceback.source}"
    if is_exception and ":" not in text and traceback.frame:
        return f"{text}: raised at {_code_place(traceback.frame)}"
    if _VALIDATION.search(before) and _FIELD.fullmatch(text):  # pydantic names it on a line of its own
        traceback.unfinished = f"{text}:"
    elif _VALIDATION.search(text) or (is_exception and text.endswith(":")):
        traceback.unfinished = text
    elif before.endswith(":") and not is_exception:
        return f"{before} {text}"
    return text


def _code_place(frame: str) -> str:
    found = _FRAME.match(frame)
    assert found is not None
    place = f"{found['file'].rpartition('-packages/')[2]}:{found['line']}"
    return (f"{place} in {found['function']}" if found["function"] else place)[-_LONGEST_PLACE:]


def _native_place(text: str) -> str:
    found = _NATIVE_PLACE.search(text)
    return f"{found['file']}:{found['line']}"[-_LONGEST_PLACE:] if found else ""
