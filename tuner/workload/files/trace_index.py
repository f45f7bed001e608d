"""A first pass over a trace, which keeps a few numbers of each request.

A day's trace has millions, so it works on a column of a batch at a time, and not on rows.
"""

import contextlib
import functools
import itertools
import operator
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.workload.files.fields import EMPTY, Malformed, columns_of
from tuner.workload.files.formats import Records
from tuner.workload.files.own_traffic import BLOCK_TOKENS
from tuner.workload.files.records import PROMPT_FIELDS, TIME_FIELDS, RecordReader
from tuner.workload.files.settings import SETTINGS
from tuner.workload.files.times import (
    UNITS,
    is_beyond_any_trace,
    may_be_days,
    time_in,
    times_in,
    unit_since_1970,
)
from tuner.workload.files.values import ANSWER_FIELDS, answer_in, blocks_in, length_in
from tuner.workload.recorded import BYTES_PER_TOKEN

Array = NDArray[Any]
Columns = dict[str, Sequence[Any]]

_BATCH = 256
# Tables that stand in for sets of millions of blocks and sessions. A rare collision only blurs a share.
_BLOCK_SLOTS, _SESSION_SLOTS = 1 << 26, 1 << 20
_BLOCK_SIZES = [BLOCK_TOKENS, *(2**n for n in range(13) if 2**n != BLOCK_TOKENS)]
_KNOWN = {
    *(*PROMPT_FIELDS, *TIME_FIELDS, *ANSWER_FIELDS, *SETTINGS),
    *(
        "input_tokens",
        "output_tokens",
        "hash_ids",
        "usage",
        "session_id",
        "turn",
        "think_time",
        "think_time_ms",
    ),
    *("system", "context", "url", "stream", "stream_options"),
}


@dataclass(frozen=True)
class TraceIndex:
    """Each array has a value per request, in the order of their arrival."""

    lines: Array
    earlier: Array  # the line of the same session's previous request, or -1
    times: Array  # in seconds from the first
    inputs: Array  # in tokens, as are the next two
    outputs: Array
    reused: Array
    sizes: Array  # about how many characters it takes to hold
    block_tokens: int
    unknown_fields: dict[str, int]  # with how many records have each
    assumed_unit: str | None  # of the times, where nothing states it


def index_trace(records: Records, reader: RecordReader, unit: str | None) -> TraceIndex | None:
    """None where it has no requests."""
    indexer = _Indexer(reader)
    while batch := list(itertools.islice(records, _BATCH)):
        indexer.add([line for line, _ in batch], [record for _, record in batch])
    return indexer.finished(unit) if indexer.count else None


class _Indexer:
    def __init__(self, reader: RecordReader) -> None:
        self._reader, self.count = reader, 0
        self._parts: dict[str, list[Array]] = defaultdict(list)
        self._seen = np.zeros(_BLOCK_SLOTS, dtype=bool)  # takes memory only where it is written
        self._latest: dict[int, tuple[str, int, float]] = {}  # a session, and its last turn's place and time
        self._block_sizes, self.unknown = Counter[int](), Counter[str]()
        self._time_field, self._has_mooncakes_names = TIME_FIELDS[0], False

    def add(self, lines: Sequence[int], records: Sequence[Any]) -> None:
        reader = self._reader
        columns = columns_of(records, reader.names_to_ignore) or self._row_by_row(lines, records)
        if not self.count:
            self._has_mooncakes_names = "input_length" in records[0]
            self._time_field = next((name for name in TIME_FIELDS if name in columns), self._time_field)
        for name in columns.keys() - _KNOWN - {*reader.prompt_fields}:
            self.unknown[name] += sum(value not in EMPTY for value in columns[name]) * (
                len(self.unknown) < 50
            )
        sizes, answers = np.zeros((2, len(lines)), dtype=np.float32)
        for name in (texts := columns.keys() & reader.prompt_fields):
            sizes += list(map(_characters, columns[name]))
        stated = columns.get("input_tokens", [None] * len(lines))
        if texts and not all(kept := [size or n not in EMPTY for size, n in zip(sizes, stated, strict=True)]):
            reader.empty += len(kept) - sum(map(bool, kept))
            lines, sizes, answers = (
                list(compress(lines, kept)),
                sizes[np.array(kept, bool)],
                answers[np.array(kept, bool)],
            )
            columns = {name: list(compress(values, kept)) for name, values in columns.items()}
            if not lines:
                return
        for name in columns.keys() & ANSWER_FIELDS:
            answers += [len(answer_in(value)) for value in columns[name]]
        inputs = _lengths("input_tokens", columns, lines, sizes)
        times, earlier = self._times(columns, lines)
        found = {
            "lines": np.array(lines, dtype=np.int32),
            "earlier": earlier,
            "times": times,
            "inputs": inputs,
            "outputs": _lengths("output_tokens", columns, lines, answers),
            "blocks": self._seen_before(columns.get("hash_ids", ()), lines, inputs),
            "sizes": sizes,
        }
        for name, values in found.items():
            self._parts[name].append(values)
        self.count += len(lines)

    def _row_by_row(self, lines: Sequence[int], records: Sequence[Any]) -> Columns:
        rows = list(map(self._reader.fields_of, records, lines))
        return {name: [row.get(name) for row in rows] for name in set().union(*rows)}

    def _times(self, columns: Columns, lines: Sequence[int]) -> tuple[Array, Array]:
        """With the place of each one's previous turn. A later turn that has no time follows that one."""
        written, earlier = (
            columns.get(self._time_field, [None] * len(lines)),
            np.full(len(lines), -1, np.int32),
        )
        times = times_in(written)
        if times is None:
            times = np.array(
                [np.nan if v in EMPTY else time_in(v, n) for v, n in zip(written, lines, strict=True)]
            )
        for row, session in enumerate(columns.get("session_id", ())):
            if session not in EMPTY:
                slot = hash(session := str(session)) % _SESSION_SLOTS
                if (latest := self._latest.get(slot)) and latest[0] == session:
                    earlier[row] = latest[1]
                    times[row] = latest[2] if np.isnan(times[row]) else times[row]
                self._latest[slot] = session, self.count + row, times[row]
        for row in np.flatnonzero(np.isnan(times)).tolist():
            advice = " Give its arrival time that name or, if it has none, give the file as `prompts`."
            raise Malformed(lines[row], "has no 'timestamp'." + advice * (not self.count + row))
        return times, earlier

    def _seen_before(self, hash_ids: Sequence[Any], lines: Sequence[int], inputs: Array) -> Array:
        """How many of each one's first blocks an earlier request had, or -1 where it has none."""
        found = np.full(len(lines), -1, dtype=np.int32)
        if not any(hash_ids):
            return found
        slots = None
        if set(map(type, hash_ids)) == {list}:
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                slots = np.asarray(array("Q", functools.reduce(operator.iadd, hash_ids, []))).view(np.int64)
                slots &= _BLOCK_SLOTS - 1
        if slots is None:
            hash_ids = [blocks_in(each or (), line) for each, line in zip(hash_ids, lines, strict=True)]
            slots = np.array([block % _BLOCK_SLOTS for each in hash_ids for block in each], dtype=np.int64)
        counts = np.fromiter(map(len, hash_ids), np.int64)
        if not self._block_sizes:
            self._block_sizes.update({n: _votes(n, counts, inputs) for n in _BLOCK_SIZES})
        unseen = np.flatnonzero(~self._seen[slots])
        new = np.sort(unseen[np.unique(slots[unseen], return_index=True)[1]])
        self._seen[slots] = True
        starts = np.cumsum(counts) - counts
        first_new = np.append(new, len(slots))[np.searchsorted(new, starts)]
        return np.where(counts > 0, np.minimum(counts, first_new - starts), found).astype(np.int32)

    def finished(self, unit: str | None) -> TraceIndex:
        del self._seen, self._latest
        each = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        block_tokens, blocks = max(_BLOCK_SIZES, key=self._block_sizes.__getitem__), each.pop("blocks")
        times, inputs, earlier = each["times"], each["inputs"], each["earlier"]
        of_the_session = np.where(earlier < 0, 0, inputs[earlier])
        by_blocks = (blocks * block_tokens).astype(np.float32)
        each["reused"] = np.minimum(inputs, np.where(blocks < 0, of_the_session, by_blocks))
        each["earlier"] = np.where(earlier < 0, -1, each["lines"][earlier])
        stated = _unit_of_dates(times, each["lines"], unit) or unit or self._time_field.partition("_")[2]
        # Other traces borrow Mooncake's names, but count seconds with a fraction and have smaller blocks.
        is_alike = (self._block_sizes and block_tokens == BLOCK_TOKENS) or (times % 1 == 0).all()
        unit = stated or ("ms" if self._has_mooncakes_names and is_alike else "s")
        times -= times.min()
        times *= UNITS[unit]
        order = np.argsort(times, kind="stable")
        for values in each.values():
            values[:] = values[order]
        unknown, assumed = (
            {name[:60]: count for name, count in self.unknown.items() if count},
            None if stated else unit,
        )
        return TraceIndex(**each, block_tokens=block_tokens, unknown_fields=unknown, assumed_unit=assumed)


def _unit_of_dates(times: Array, lines: Array, stated: str | None) -> str | None:
    """Where they count from 1970. One that does not would stretch the trace over decades."""
    usual, ends = float(np.median(times)), (int(times.argmin()), int(times.argmax()))
    unit = unit_since_1970(usual)
    if stated and min(times[end] for end in ends) < usual / 100:
        return None  # they count from the trace's start, in a small unit
    for end in ends if unit else ():
        if unit_since_1970(times[end]) != unit:
            raise Malformed(int(lines[end]), "its timestamp is decades away from the others.")
    if not (unit or stated) and (is_beyond_any_trace(usual) or may_be_days(times.min(), times.max())):
        advice = "Write dates as 2026-01-31 18:17:03, or set time_unit."
        raise Malformed(int(lines[0]), f"the unit of timestamps such as {usual:.0f} can't be told. {advice}")
    return unit


def _votes(block_tokens: int, counts: Array, inputs: Array) -> int:
    """For that size of block. A last, partial block has an id in Mooncake's traces, but not in all."""
    blocks = inputs / block_tokens
    return int(2 * (np.ceil(blocks) == counts).sum() + (np.floor(blocks) == counts).sum())


def _lengths(name: str, columns: Columns, lines: Sequence[int], characters: Array) -> Array:
    """Where a record gives none, it is estimated from the size of its text."""
    estimates = characters / BYTES_PER_TOKEN
    if name not in columns:
        return estimates
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        found = np.array(columns[name], dtype=float)
        if found.ndim == 1 and ((found >= 0) & (found < 2**31) & (found % 1 == 0)).all():
            return found.astype(np.float32)
    rows = zip(columns[name], lines, estimates, strict=True)
    return np.array(
        [guess if v in EMPTY else length_in(v, name, line) for v, line, guess in rows], np.float32
    )


def _characters(content: Any) -> int:
    if isinstance(content, list):
        parts = (each.get("content") or each.get("value") if type(each) is dict else each for each in content)
        return sum(len(part) if type(part) is str else len(str(part)) for part in parts)
    return len(content) if isinstance(content, str) else 0
