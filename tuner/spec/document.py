"""Reads YAML into plain data that remembers its lines, within limits.

Scalars stay text. YAML's own guesses (`on` is true, `1:30` is 90, `010` is 8) are wrong too often
here, so each field decides what its text means.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tuner.core.errors import BadDocument, BadInput, Mistake
from tuner.core.text import decoded

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 32

Location = tuple[str | int, ...]
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Bare(str):
    """A scalar that was written without quotes."""


@dataclass
class Document:
    origin: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    overridden: set[Location] = field(default_factory=set)

    def error(self, location: Location, message: str) -> BadDocument:
        """An error that names the line of `location`, or of the nearest thing around it."""
        key = ".".join(part for part in location if isinstance(part, str))
        around = [location[:length] for length in range(len(location), 0, -1)]
        line = next((self.lines[place] for place in around if place in self.lines), None)
        if self.overridden.intersection(around):
            return BadDocument(Mistake("on the command line", None, message, key))
        return BadDocument(Mistake(self.origin, line, message, key))


def read_document(path: Path) -> Document:
    return parse_document(read_text(path, "a spec"), str(path))


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{path}: is over 1 MB, too large for {what}. Is it the right file?")
    return decoded(raw, str(path))


def parse_document(text: str, origin: str) -> Document:
    # Pasted from a web page, indentation is often no-break spaces, which YAML takes for letters.
    text = text.replace("\u00a0", " ")
    text = re.sub(r"(?m)^```\w*[ \r]*$", "", text)  # and the Markdown fence comes along
    try:
        return _Builder(yaml.parse(text, Loader=_PARSER), origin).build()
    except yaml.MarkedYAMLError as error:
        raise syntax_error(error, text, origin) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        mistake = Mistake(origin, line, "holds a control character. Save it as plain text.")
        raise BadDocument(mistake) from None


def syntax_error(error: yaml.MarkedYAMLError, text: str, origin: str) -> BadDocument:
    lines = text.splitlines() or [""]
    unclosed = re.search("flow|quoted|simple key", error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    if "\t" in lines[index]:
        hint = "Indent with spaces, not tabs."
    elif "${" in lines[index]:
        hint = 'Inside { } or [ ], put quotes around a reference: "${NAME}".'
    elif "\uff1a" in lines[index]:
        hint = "Use an ASCII colon and a space, not a full-width colon."
    elif unclosed and "simple key" not in unclosed[0]:
        hint = "Look for a bracket, quote or comma that is missing."
    else:
        hint = "Check the indentation, and that each key has a colon and a space after it."
    # The line itself is not shown: it may hold a secret.
    return BadDocument(Mistake(origin, index + 1, f"not valid YAML ({error.problem}). {hint}"))


class _Builder:
    """Builds from parser events, so that a limit stops it before the work is done."""

    def __init__(self, events: Iterator[yaml.Event], origin: str) -> None:
        self._events = events
        self._document = Document(origin)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def build(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, ())
                if value is not None and self._document.data is not None:
                    raise self._error(event, "a second document starts here. Give each spec its own file.")
                self._document.data = self._document.data if value is None else value
        return self._document

    def _node(self, event: yaml.Event, location: Location) -> Any:
        before = self._values
        if len(location) > MAX_DEPTH:
            raise self._error(event, f"is nested more than {MAX_DEPTH} deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} refers to no earlier, finished &{event.anchor}.")
            value, size = self._anchors[event.anchor]
            self._count(event, size)
            return value
        self._count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, len(event.value) // 100)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(location)
        else:
            value = self._mapping(location)
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _sequence(self, location: Location) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            place = (*location, len(items))
            self._document.lines[place] = _line(event)
            items.append(self._node(event, place))
        return items

    def _mapping(self, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be a plain name.")
            key, place = event.value, (*location, event.value)
            if key in own:
                first = self._document.lines[place]
                raise self._error(event, f"'{key}' is repeated from line {first}. Keep one, or merge them.")
            self._document.lines[place] = _line(event)
            value = self._node(next(self._events), place)
            if key != "<<":
                own[key] = value
                continue
            for mapping in value if isinstance(value, list) else [value]:
                if not isinstance(mapping, dict):
                    raise self._error(event, "'<<' merges mappings only.")
                merged = mapping | merged
        return merged | own

    def _count(self, event: yaml.Event, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._error(event, f"with its aliases expanded, the spec has over {MAX_VALUES:,} values.")

    def _error(self, event: yaml.Event, message: str) -> BadDocument:
        return BadDocument(Mistake(self._document.origin, _line(event), message))


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return str(event.value)
    return None if event.value in ("", "~", "null", "Null", "NULL") else Bare(event.value)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
