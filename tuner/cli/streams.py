"""Standard streams that outlast their reader, so that a hang-up or `| head` can't cut a run short."""

import io
import os
import sys
from typing import Any, TextIO

from tuner.core.errors import MachineFault


class _Output(io.FileIO):
    def __init__(self, descriptor: int, *, is_needed: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_needed = is_needed and not self.isatty()

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self._is_needed and not isinstance(error, ConnectionError):  # such as a full disk
                self._is_needed = False  # the buffer is flushed once more, at exit
                raise MachineFault(f"can't write to standard output: {error.strerror}.") from None
            return len(data)


def tolerant(stream: TextIO | None, *, is_needed: bool) -> TextIO:
    """What can't be written is dropped, unless it `is_needed` and its reader is still there."""
    descriptor = stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)
    buffer = io.BufferedWriter(_Output(descriptor, is_needed=is_needed))
    # A model's name must not crash an ASCII terminal.
    return io.TextIOWrapper(buffer, stream.encoding if stream else None, "replace", line_buffering=True)


def print_as_a_file(text: str) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()
