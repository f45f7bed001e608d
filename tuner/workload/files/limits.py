"""How large a file of records may be. Each limit lies above what people really bring."""

import io
import time
from collections.abc import Callable
from typing import IO, Any

MOST_ROWS = 50_000_000
MOST_BYTES = 50 * 10**9  # once unpacked
LONGEST_RECORD = 32_000_000  # in characters
MOST_VALUES = 2_000_000  # in one record, since each takes far more memory than its text
DEEPEST = 250
TOO_DEEP = f"is nested over {DEEPEST} levels deep"

OnShare = Callable[[float], None]
_SAMPLE_BYTES, _LONGEST_UNPACKED_SAMPLE, _BLOCK = 1 << 21, 1 << 28, 1 << 20
_MARGIN = 1.2  # of a forecast from the file's start
_REPORT_EVERY_S = 5.0


class TooLarge(Exception):
    """The file as a whole."""


def check_size(rows: float, size: float, *, is_forecast: bool = False) -> None:
    margin = _MARGIN if is_forecast else 1
    if rows > MOST_ROWS * margin:
        raise TooLarge(f"has over {MOST_ROWS:,} rows, the most that is read")
    if size > MOST_BYTES * margin:
        raise TooLarge(f"holds over {MOST_BYTES // 10**9} GB, the most that is read")


def excess_of_record(characters: float, values: float) -> str | None:
    if characters >= LONGEST_RECORD:
        return f"is over {LONGEST_RECORD:,} characters long, the limit of one record."
    if values > MOST_VALUES:
        return f"holds over {MOST_VALUES:,} values, the limit of one record."
    return None


def excess_of_text(text: str) -> str | None:
    """Of one record's. Its values are counted by their commas."""
    return excess_of_record(len(text), text.count(",") + text.count("[")) if len(text) > MOST_VALUES else None


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        holders = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in holders for item in each if isinstance(item, dict | list)]
    return bool(level)


def now_and_then(on_share: OnShare) -> OnShare:
    """A short read says nothing."""
    last = time.monotonic()

    def report(share: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _REPORT_EVERY_S:
            last = time.monotonic()
            on_share(share)

    return report


class LimitedStream(io.RawIOBase):
    """The unpacked bytes of a file. One that is plainly too large is refused by its start."""

    def __init__(self, unpacked: IO[bytes], packed: IO[bytes], packed_size: int, on_share: OnShare) -> None:
        self._unpacked, self._packed, self._packed_size = unpacked, packed, max(1, packed_size)
        self._rows = self._size = 0
        self._on_share = on_share
        while packed.tell() < _SAMPLE_BYTES and self._size < _LONGEST_UNPACKED_SAMPLE and self.read(_BLOCK):
            pass
        share = packed.tell() / self._packed_size or 1
        check_size(self._rows / share, self._size / share, is_forecast=True)
        self.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET:  # only ever to its start
            self._rows = self._size = 0
        return self._unpacked.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        block = self._unpacked.read(len(buffer))
        buffer[: len(block)] = block
        self._rows += block.count(b"\n")
        self._size += len(block)
        check_size(self._rows, self._size)
        self._on_share(self._packed.tell() / self._packed_size)
        return len(block)
