"""A first pass over a trace, which keeps a few numbers of each request. A day's trace has millions."""

import mmap
from array import array
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.load.files.fields import EMPTY, Fields, Malformed
from tuner.load.files.formats import Records
from tuner.load.files.own_traffic import BLOCK_TOKENS
from tuner.load.files.records import ANSWER_FIELDS, TIME_FIELDS, RecordReader, answer_in, blocks_in, length_in
from tuner.load.files.times import UNITS, time_in, unit_since_1970
from tuner.load.recorded import BYTES_PER_TOKEN

# Tables that stand in for sets of millions of blocks and sessions. A rare collision only blurs a share.
_BLOCK_SLOTS, _SESSION_SLOTS = 1 << 26, 1 << 20
_ROWS_FOR_THE_BLOCK_SIZE = 200
_BLOCK_SIZES = [BLOCK_TOKENS, *(2**n for n in range(13))]


@dataclass(frozen=True)
class TraceIndex:
    """Each array has a value per request, in the order of their arrival."""

    lines: NDArray[Any]
    earlier: NDArray[Any]  # the line of the same session's previous request, or -1
    times: NDArray[Any]  # in seconds from the first
    inputs: NDArray[Any]  # in tokens, as are the next two
    outputs: NDArray[Any]
    reused: NDArray[Any]
    sizes: NDArray[Any]  # about how many characters it takes to hold
    block_tokens: int
    assumed_unit: str | None  # of the times, where nothing states it


def index_trace(records: Records, reader: RecordReader, unit: str | None) -> TraceIndex | None:
    """None where it has no requests."""
    columns, first = _Columns(reader), None
    for line, record in records:
        columns.add(reader.fields_of(record, line), line)
        first = first or record
    return columns.finished(unit, is_like_mooncake="input_length" in first) if first else None


class _Columns:
    def __init__(self, reader: RecordReader) -> None:
        self._reader = reader
        self.times = array("d")
        self._inputs, self._outputs, self._sizes = array("f"), array("f"), array("f")
        self._lines, self._reused_blocks, self._earlier = array("i"), array("i"), array("i")
        self._seen = mmap.mmap(-1, _BLOCK_SLOTS)  # takes memory only where it is written
        self._sessions, self._latest = (
            array("q", bytes(8 * _SESSION_SLOTS)),
            array("i", bytes(4 * _SESSION_SLOTS)),
        )
        self._block_sizes = Counter[int]()
        self._time_field = TIME_FIELDS[0]

    def add(self, fields: Fields, line: int) -> None:
        if (time := fields.get(self._time_field)) in EMPTY:
            time = self._other_time(fields, line)
        size = 0
        for name in fields.keys() & self._reader.prompt_fields:
            size += _characters(fields[name])
        if (inputs := fields.get("input_tokens")) in EMPTY:
            inputs = size / BYTES_PER_TOKEN
        if (outputs := fields.get("output_tokens")) in EMPTY:
            outputs = sum(len(answer_in(fields.get(name))) for name in ANSWER_FIELDS) / BYTES_PER_TOKEN
        inputs = inputs if type(inputs) is int and inputs >= 0 else length_in(inputs, "input_tokens", line)
        outputs = (
            outputs if type(outputs) is int and outputs >= 0 else length_in(outputs, "output_tokens", line)
        )
        blocks, session = fields.get("hash_ids"), fields.get("session_id")
        self._reused_blocks.append(self._seen_before(blocks, inputs, line) if blocks else -1)
        self._earlier.append(-1 if session in EMPTY else self._previous_turn(str(session)))
        self.times.append(time_in(time, line))
        self._lines.append(line)
        self._inputs.append(inputs)
        self._outputs.append(outputs)
        self._sizes.append(size)

    def _other_time(self, fields: Fields, line: int) -> Any:
        for name in TIME_FIELDS:
            if fields.get(name) not in EMPTY:
                self._time_field = name
                return fields[name]
        if self.times and fields.get("session_id") not in EMPTY:  # it follows the turn before it
            return self.times[self._latest[hash(str(fields["session_id"])) % _SESSION_SLOTS]]
        advice = "" if self.times else " A file without arrival times is given as `prompts`, not as `trace`."
        raise Malformed(line, f"has no 'timestamp'.{advice}")

    def _seen_before(self, blocks: Any, tokens: float, line: int) -> int:
        """How many of its first blocks an earlier request had."""
        if type(blocks) is not list or type(blocks[0]) is not int:
            blocks = blocks_in(blocks, line)
        if len(self.times) < _ROWS_FOR_THE_BLOCK_SIZE:
            self._block_sizes.update(n for n in _BLOCK_SIZES if abs(len(blocks) * n - tokens) < n)
        seen, count = self._seen, 0
        try:
            for block in blocks:
                if not seen[block % _BLOCK_SLOTS]:
                    break
                count += 1
            for block in blocks[count:]:
                seen[block % _BLOCK_SLOTS] = 1
        except TypeError:
            raise Malformed(line, "hash_ids: expected a list of whole numbers.") from None
        return count

    def _previous_turn(self, session: str) -> int:
        key = hash(session)
        slot = key % _SESSION_SLOTS
        previous = self._latest[slot] if self._sessions[slot] == key else -1
        self._sessions[slot], self._latest[slot] = key, len(self.times)
        return previous

    def finished(self, unit: str | None, *, is_like_mooncake: bool) -> TraceIndex:
        self._seen.close()
        times, inputs, earlier = np.asarray(self.times), np.asarray(self._inputs), np.asarray(self._earlier)
        block_tokens = max(_BLOCK_SIZES, key=self._block_sizes.__getitem__)
        blocks = np.asarray(self._reused_blocks)
        of_the_session = np.where(earlier < 0, 0, inputs[earlier])
        reused = np.minimum(inputs, np.where(blocks < 0, of_the_session, blocks * np.float32(block_tokens)))
        stated = unit_since_1970(times[0]) or unit or self._time_field.partition("_")[2]
        # Other traces borrow Mooncake's names, but count seconds with a fraction and have smaller blocks.
        is_mooncake = (
            self._block_sizes[BLOCK_TOKENS] * (block_tokens == BLOCK_TOKENS) or (times % 1 == 0).all()
        )
        unit = stated or ("ms" if is_like_mooncake and is_mooncake else "s")
        order, lines = np.argsort(times, kind="stable"), np.asarray(self._lines)
        return TraceIndex(
            lines=lines[order],
            earlier=np.where(earlier < 0, -1, lines[earlier])[order],
            times=(times[order] - times.min()) * UNITS[unit],
            inputs=inputs[order],
            outputs=np.asarray(self._outputs)[order],
            reused=reused[order],
            sizes=np.asarray(self._sizes)[order],
            block_tokens=block_tokens,
            assumed_unit=None if stated else unit,
        )


def _characters(content: Any) -> int:
    if isinstance(content, list):
        parts = (each.get("content") or each.get("value") if type(each) is dict else each for each in content)
        return sum(len(part) if type(part) is str else len(str(part)) for part in parts)
    return len(content) if isinstance(content, str) else 0
