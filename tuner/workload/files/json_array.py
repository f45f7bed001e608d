"""Streams the items of a JSON array, each with the line that it starts on."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tuner.workload.files.fields import Malformed

# An item that begins on the same line as the one before is known by this plus its place in the array.
SHARES_A_LINE = 1 << 30
LONGEST_RECORD = 64_000_000
# It takes the NaN that pandas writes for no value, and leaves damaged text for a later check to name.
LENIENT_JSON = json.JSONDecoder(parse_constant=lambda _: None)
_CHUNK_CHARACTERS = 1 << 20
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
    line, start, end = 1, 0, text.index("[") + 1
    while True:
        previous, start = start, next(_ITEM_START.finditer(text, end)).start()
        line += text.count("\n", previous, start)
        if text.startswith("]", start):
            _refuse_more(text[start + 1 :], file, line)
            return
        try:
            item, end = LENIENT_JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            more = file.read(_CHUNK_CHARACTERS)
            is_too_long = len(text) - start >= LONGEST_RECORD
            if not more or is_too_long:
                raise _malformed(error, start, line, is_too_long=is_too_long) from None
            text, start, end = text[start:] + more, 0, 0
        except (ValueError, RecursionError) as error:
            raise Malformed(line, f"{json_problem(error)}.") from None
        else:
            yield line, item


def json_problem(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg})"
    return f"not valid JSON ({'nested too deep' if isinstance(error, RecursionError) else 'too many digits'})"


def _malformed(error: json.JSONDecodeError, start: int, line: int, *, is_too_long: bool) -> Malformed:
    """Of the item that begins at `start` of the error's text, which is on `line`."""
    is_cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    if is_cut and is_too_long:
        return Malformed(line, f"is over {LONGEST_RECORD:,} characters long.")
    problem = "not valid JSON (the file ends before the array does)" if is_cut else json_problem(error)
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
