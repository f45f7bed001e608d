"""Streams the items of a JSON array, or values that follow each other, each with its first line."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tuner.workload.files.fields import Malformed
from tuner.workload.files.limits import TOO_DEEP, excess_of_text

# An item that begins on the same line as the one before is known by this plus its place in the array.
SHARES_A_LINE = 1 << 30
# It takes the NaN that pandas writes for no value, and leaves damaged text for a later check to name.
LENIENT_JSON = json.JSONDecoder(parse_constant=lambda _: None)
_CHUNK_CHARACTERS = 1 << 20
_LONGEST_LITERAL = 32  # which a chunk may end in the middle of
_ITEM_START = re.compile(r"[^\s,]|\Z")


def array_items(file: TextIO) -> Iterator[tuple[int, Any]]:
    """No two have the same number, since a trace's requests are told apart by it."""
    previous_line = 0
    for place, (line, item) in enumerate(_items(file), 1):
        yield (line if line > previous_line else SHARES_A_LINE + place), item
        previous_line = line


def _items(file: TextIO) -> Iterator[tuple[int, Any]]:
    """An item that does not parse may only be cut off, so it is tried again with more of the file."""
    text = file.read(_CHUNK_CHARACTERS)
    is_array = text.lstrip().startswith("[")
    line, start, end = 1, 0, text.index("[") + 1 if is_array else 0
    while True:
        previous, start = start, next(_ITEM_START.finditer(text, end)).start()
        line += text.count("\n", previous, start)
        if is_array and text.startswith("]", start):
            _refuse_more(text[start + 1 :], file, line)
            return
        try:
            item, end = LENIENT_JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            more = file.read(max(_CHUNK_CHARACTERS, (len(text) - start) // 2))
            if not (more or is_array or text[start:].strip("\x1a")):
                return
            is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            excess = excess_of_text(text[start:])
            if not more or excess:
                raise _malformed(error, start, line, excess, is_cut=is_cut, is_array=is_array) from None
            text, start, end = text[start:] + more, 0, 0
        except (ValueError, RecursionError) as error:
            raise Malformed(line, f"{json_problem(error)}.") from None
        else:
            if excess := excess_of_text(text[start:end]):
                raise Malformed(line, excess)
            yield line, item


def json_problem(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg})"
    return TOO_DEEP if isinstance(error, RecursionError) else "not valid JSON (too many digits)"


def _malformed(
    error: json.JSONDecodeError, start: int, line: int, excess: str | None, *, is_cut: bool, is_array: bool
) -> Malformed:
    """Of the item that begins at `start` of the error's text, which is on `line`."""
    if excess and (is_cut or error.pos > len(error.doc) - _LONGEST_LITERAL):
        return Malformed(line, excess)
    ends_early = f"not valid JSON (the file ends before the {'array' if is_array else 'record'} does)"
    problem = ends_early if is_cut else json_problem(error)
    return Malformed(line + error.doc.count("\n", start, error.pos), f"{problem}.")


def _refuse_more(text: str, file: TextIO, line: int) -> None:
    """`text` is what has been read beyond the array's end."""
    while not (rest := text.lstrip("\x1a \t\n")):
        line += text.count("\n")
        text = file.read(_CHUNK_CHARACTERS)
        if not text:
            return
    line += text.removesuffix(rest).count("\n")
    raise Malformed(line, "more follows the end of the array. The file must be one array, or JSONL objects.")
