"""Takes off what Compose, Ray, ranks, loggers and pasting add to an engine's own words."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_TEXT, _LONGEST_PROCESS = 4000, 200
# A paste loses the escape character, or spells it out.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\033|#033|\\x1b|\\u001b|\ufffd|\u241b)?\[(?:\d{1,3}(?:;\d{1,3})*)m|\x1b\[\d*[A-Za-z]"
)
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[T -]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = r"DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL"
_PREFIXES = (
    r"[\w.-]+ *\| ?",  # Compose
    r" *[|+>] ",  # an exception group, or a quotation
    r"\.*\((?P<process>[\w :.#-]+ pid=\d+[^)]*)\) ?",  # vLLM and Ray
    r"\[(?P<rank>rank ?\d+|default\d+|\d+,\d+|pod/[^\]]+)\](?:<std\w+>)?:? ?",
    r"(?P<task>\d{1,4}): ",  # srun
    rf"\[?{_DATE}\]?(?: std(?:out|err) [FP])?(?: - [\w.]+ -(?= [A-Z]+ -))?(?: -| \|)? ?",
    r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ [\w.@-]+\[\d+\]: ",  # syslog
    rf"\[?(?P<level>{_LEVEL})\b\]?(?: -|:)?(?: +\d\d-\d\d [\d:.]+(?: \[[^\]]*\]| \w+\.py:\d+\])? ?| *)",
    r"(?:\d+\.\d\d\.\d{3}\.\d{3} |\[?)(?P<letter>[DIWE])(?: (?=[a-z_]{3})|\d{3,4} [\d:.]+ [^\]]*\] ?)",
)
_PREFIX = re.compile("|".join(_PREFIXES))
_NEXT_RECORD = re.compile(
    rf"\s(?=(?:\([\w :.-]+ pid=\d+[^)]*\) )|(?<!\) )(?:{_LEVEL}) \d\d-\d\d \d\d:\d\d:\d\d|\[rank\d+\]: )"
)
_FRAME = re.compile(r'File "[^"]+", line \d+(, in \S+)?')
_NEXT_IN_TRACEBACK = re.compile(
    r'\s(?=File "|During handling of|The above exception|Traceback \(most'
    r"|(?<!raise )(?<!except )[\w.]*(?:Error|Exception|OutOfResources): )"
)


class Line(NamedTuple):
    text: str
    level: str  # its first letter, or nothing where the log gives none
    is_source_code: bool
    frame: str = ""  # of a traceback, where the line names one
    process: str = ""  # or the rank that printed it, where a prefix says


def lines_in(raw: str) -> Iterator[Line]:
    """One as a rule; several where a whole traceback was pasted or logged as one line."""
    for physical in _unwrapped(raw):
        for record in _NEXT_RECORD.split(_COLOUR.sub("", physical).replace("\u00a0", " ")):
            text, level, process = _without_prefixes(record)
            frame = _FRAME.search(text)
            is_flattened = frame is not None and frame[0] != text.strip()
            for index, piece in enumerate(_NEXT_IN_TRACEBACK.split(text) if is_flattened else [text]):
                if index and piece.startswith("Traceback (most") and level in ("D", "I", "W"):
                    level = ""  # it was printed after that record, and is no part of it
                if frame := _FRAME.search(piece):
                    yield Line("", level, True, frame[0], process)
                if words := _FRAME.sub("", piece).strip():
                    is_code = words.startswith(("raise ", "assert ")) or piece.startswith("    ")
                    yield Line(words[:_LONGEST_TEXT], level, is_code, process=process)


def _unwrapped(raw: str) -> list[str]:
    if raw.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            entry = json.loads(raw)
            if isinstance(text := entry.get("log") or entry.get("message"), str):
                level = str(entry.get("level") or entry.get("levelname") or "").upper()
                return [f"{level} {line}".lstrip() for line in text.splitlines()]
    return raw.split("\\n") if "Traceback (most" in raw else [raw]


def _without_prefixes(text: str) -> tuple[str, str, str]:
    """With the level and the process that they name."""
    level, start, names = "", 0, []
    while (prefix := _PREFIX.match(text, start)) and prefix.end() > start:
        level, start = (prefix["level"] or prefix["letter"] or level)[:1], prefix.end()
        if name := prefix["process"] or prefix["rank"] or (prefix["task"] and f"task {prefix['task']}"):
            names.append(name)
    return text[start:], level, ", ".join(dict.fromkeys(names))[:_LONGEST_PROCESS]
