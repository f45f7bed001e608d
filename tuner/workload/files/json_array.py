"""Streams the items of a JSON array with ijson, each with the line that it starts on."""

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TextIO

import ijson

from tuner.core.text import UNREADABLE
from tuner.workload.files.fields import Malformed

# An item that begins on the same line as the one before is known by this plus its place in the array.
SHARES_A_LINE = 1 << 30
_CHUNK_CHARACTERS = 1 << 20
_PIECE = re.compile(r"[^}\n]*[}\n]|.+")
_PUNCTUATION = "[, \t\r\n"
# Python writes NaN for no value, which is not JSON. A quote that follows a letter ends a string.
_NAN = re.compile(r'("(?<=\w")\s*:\s*)(?:NaN|-?Infinity)')


def array_items(file: TextIO) -> Iterator[tuple[int, Any]]:
    """No two have the same number, since a trace's requests are told apart by it."""
    previous_line = 0
    for place, (line, item) in enumerate(_items(file), 1):
        yield (line if line > previous_line else SHARES_A_LINE + place), item
        previous_line = line


def _items(file: TextIO) -> Iterator[tuple[int, Any]]:
    """ijson tells no positions, so it is fed pieces that end where a line or an item may."""
    ended = ijson.sendable_list()
    parser = ijson.items_coro(ended, "item")
    line = 1
    item_line = None
    try:
        for piece in itertools.chain.from_iterable(map(_PIECE.findall, _chunks(file))):
            if item_line is None and piece.strip(_PUNCTUATION):
                item_line = line
            parser.send(piece.encode())
            for item in ended:
                yield item_line or line, _with_floats(item)
                item_line = None
            ended.clear()
            if piece.endswith("\n"):
                line += 1
    except ijson.JSONError as error:
        problem = str(error).partition("\n")[0].rstrip(".")  # the lines below quote the user's text
        advice = "The file must be one array, or JSONL objects."
        raise Malformed(line, f"not valid JSON ({problem}). {advice}") from None
    except RecursionError:
        raise Malformed(line, "not valid JSON (nested too deep).") from None
    except UnicodeError:
        raise Malformed(line, UNREADABLE) from None
    try:
        parser.close()
    except ijson.JSONError:
        raise Malformed(line, "not valid JSON (the file ends before the array does).") from None


def _chunks(file: TextIO) -> Iterator[str]:
    """Each ends at a comma, so that no NaN is cut in two. The whole file may be one line."""
    rest = ""
    while text := file.read(_CHUNK_CHARACTERS):
        start, comma, rest = (rest + text).rpartition(",")
        yield _NAN.sub(r"\1null", start + comma)
    yield _NAN.sub(r"\1null", rest).replace("\x1a", "")


def _with_floats(value: Any) -> Any:
    """ijson's own `use_float` refuses whole numbers of 64 bits, which hashes are."""
    if isinstance(value, dict):
        return {key: _with_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_floats(each) for each in value]
    return float(value) if isinstance(value, Decimal) else value
