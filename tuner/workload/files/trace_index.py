"""A first pass over a trace, which keeps a few numbers of each request.

A day's trace has millions, so it works on a column of a batch at a time, and not on rows. The columns are
numpy's, since importing pandas alone would break the bound on memory in benchmarks/traces.py.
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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.workload.files.fields import EMPTY, METADATA, Malformed, columns_of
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

Columns = dict[str, Sequence[Any]]

_BATCH = 256
# Tables that stand in for sets of millions of blocks and sessions. A rare collision only blurs a share.
_BLOCK_SLOTS = 1 << 26
_SESSION_SLOTS = 1 << 20
_BLOCK_SIZES = [BLOCK_TOKENS, *(2**n for n in range(13) if 2**n != BLOCK_TOKENS)]
_KNOWN = (
    {*PROMPT_FIELDS, *TIME_FIELDS, *ANSWER_FIELDS, *SETTINGS}
    | {"input_tokens", "output_tokens", "hash_ids", "block_size", "usage"}
    | {"session_id", "turn", "think_time", "think_time_ms"}
    | {"system", "context", "url"}
    | METADATA
)
_MOST_UNKNOWN = 50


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
    is_block_size_guessed: bool
    unit_s: float  # of the times as they are written
    unknown_fields: dict[str, int]  # with how many records have each
    assumed_unit: str | None  # of the times, where nothing states it


def index_trace(records: Records, reader: RecordReader, unit: str | None) -> TraceIndex | None:
    """None where it has no requests."""
    indexer = _Indexer(reader)
    while batch := list(itertools.islice(records, _BATCH)):
        indexer.add([line for line, _ in batch], [record for _, record in batch])
    return indexer.finished(unit) if indexer.count else None


class _LastTurn(NamedTuple):
    session: str
    place: int
    time: float


class _Indexer:
    def __init__(self, reader: RecordReader) -> None:
        self.count = 0
        self._reader = reader
        self._parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._seen = np.zeros(_BLOCK_SLOTS, dtype=bool)  # takes memory only where it is written
        self._latest: dict[int, _LastTurn] = {}
        self._block_sizes = Counter[int]()  # the votes for each
        self._stated_block: int | None = None
        self._unknown = Counter[str]()
        self._time_field = TIME_FIELDS[0]
        self._has_mooncakes_names = False

    def add(self, lines: Sequence[int], records: Sequence[Any]) -> None:
        columns = columns_of(records, self._reader.names_to_ignore) or self._row_by_row(lines, records)
        if not self.count:
            self._has_mooncakes_names = "input_length" in records[0]
            self._time_field = next((name for name in TIME_FIELDS if name in columns), self._time_field)
            if (stated := columns.get("block_size", [None])[0]) not in EMPTY:
                self._stated_block = max(1, int(length_in(stated, "block_size", lines[0])))
        self._count_unknown_fields(columns)
        sizes = np.zeros(len(lines), dtype=np.float32)
        text_fields = columns.keys() & self._reader.prompt_fields
        for name in text_fields:
            sizes += list(map(_characters, columns[name]))
        if text_fields:
            stated = columns.get("input_tokens", [None] * len(lines))
            has_a_prompt = (sizes > 0) | [length not in EMPTY for length in stated]
            self._reader.empty += int((~has_a_prompt).sum())
            lines = list(compress(lines, has_a_prompt))
            sizes = sizes[has_a_prompt]
            columns = {name: list(compress(values, has_a_prompt)) for name, values in columns.items()}
        if lines:
            self._keep(lines, columns, sizes)

    def _count_unknown_fields(self, columns: Columns) -> None:
        for name in columns.keys() - _KNOWN - {*self._reader.prompt_fields}:
            if len(self._unknown) < _MOST_UNKNOWN:
                self._unknown[name] += sum(value not in EMPTY for value in columns[name])

    def _keep(self, lines: Sequence[int], columns: Columns, sizes: NDArray[Any]) -> None:
        answer_sizes = np.zeros(len(lines), dtype=np.float32)
        for name in columns.keys() & ANSWER_FIELDS:
            answer_sizes += [len(answer_in(value)) for value in columns[name]]
        inputs = _lengths("input_tokens", columns, lines, sizes)
        times, earlier = self._times(columns, lines)
        found = {
            "lines": np.array(lines, dtype=np.int32),
            "earlier": earlier,
            "times": times,
            "inputs": inputs,
            "outputs": _lengths("output_tokens", columns, lines, answer_sizes),
            "blocks": self._seen_before(columns.get("hash_ids", ()), lines, inputs),
            "sizes": sizes,
        }
        for name, values in found.items():
            self._parts[name].append(values)
        self.count += len(lines)

    def _row_by_row(self, lines: Sequence[int], records: Sequence[Any]) -> Columns:
        rows = list(map(self._reader.fields_of, records, lines))
        return {name: [row.get(name) for row in rows] for name in set().union(*rows)}

    def _times(self, columns: Columns, lines: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """With the place of each one's previous turn. A later turn that has no time follows that one."""
        written = columns.get(self._time_field, [None] * len(lines))
        times = times_in(written)
        if times is None:
            rows = zip(written, lines, strict=True)
            times = np.array([np.nan if value in EMPTY else time_in(value, line) for value, line in rows])
        earlier = np.full(len(lines), -1, np.int32)
        for row, session_id in enumerate(columns.get("session_id", ())):
            if session_id in EMPTY:
                continue
            session = str(session_id)
            slot = hash(session) % _SESSION_SLOTS
            last = self._latest.get(slot)
            if last and last.session == session:
                earlier[row] = last.place
                if np.isnan(times[row]):
                    times[row] = last.time
            self._latest[slot] = _LastTurn(session, self.count + row, times[row])
        self._check_times(times, lines)
        return times, earlier

    def _check_times(self, times: NDArray[Any], lines: Sequence[int]) -> None:
        missing = np.flatnonzero(np.isnan(times))
        if not len(missing):
            return
        problem = "has no 'timestamp'."
        if self.count == 0 and missing[0] == 0:
            problem += " Give its arrival time that name. Text without times can be a spec's `prompts`."
        raise Malformed(lines[missing[0]], problem)

    def _seen_before(
        self, hash_ids: Sequence[Any], lines: Sequence[int], inputs: NDArray[Any]
    ) -> NDArray[Any]:
        """How many of each one's first blocks an earlier request had, or -1 where it has none."""
        if not any(hash_ids):
            return np.full(len(lines), -1, dtype=np.int32)
        slots, counts = _block_slots(hash_ids, lines)
        if not self._block_sizes:
            self._block_sizes.update({size: _votes(size, counts, inputs) for size in _BLOCK_SIZES})
        unseen = np.flatnonzero(~self._seen[slots])
        new = np.sort(unseen[np.unique(slots[unseen], return_index=True)[1]])
        self._seen[slots] = True
        starts = np.cumsum(counts) - counts
        first_new = np.append(new, len(slots))[np.searchsorted(new, starts)]
        return np.where(counts > 0, np.minimum(counts, first_new - starts), -1).astype(np.int32)

    def finished(self, unit: str | None) -> TraceIndex:
        del self._seen, self._latest
        columns = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        block_tokens = self._stated_block or max(_BLOCK_SIZES, key=lambda size: self._block_sizes[size])
        earlier = columns["earlier"]
        columns["reused"] = _reused(columns["inputs"], earlier, columns.pop("blocks"), block_tokens)
        columns["earlier"] = np.where(earlier < 0, -1, columns["lines"][earlier])
        times = columns["times"]
        stated = _unit_of_dates(times, columns["lines"], unit) or unit or self._time_field.partition("_")[2]
        unit = stated or self._likely_unit(times, block_tokens)
        times -= times.min()
        times *= UNITS[unit]
        order = np.argsort(times, kind="stable")
        for values in columns.values():
            values[:] = values[order]
        return TraceIndex(
            **columns,
            block_tokens=block_tokens,
            is_block_size_guessed=not self._stated_block,
            unit_s=UNITS[unit],
            unknown_fields={name[:60]: count for name, count in self._unknown.items() if count},
            assumed_unit=None if stated else unit,
        )

    def _likely_unit(self, times: NDArray[Any], block_tokens: int) -> str:
        """Other traces borrow Mooncake's names, but count seconds with a fraction and have smaller blocks."""
        has_its_blocks = bool(self._block_sizes) and block_tokens == BLOCK_TOKENS
        is_mooncakes = self._has_mooncakes_names and (has_its_blocks or (times % 1 == 0).all())
        return "ms" if is_mooncakes else "s"


def _block_slots(hash_ids: Sequence[Any], lines: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The slots of all the requests' blocks, one after another, and how many blocks each request has."""
    if set(map(type, hash_ids)) == {list}:
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # quick, where all are plain numbers
            numbers = array("Q", functools.reduce(operator.iadd, hash_ids, []))
            slots = np.asarray(numbers).view(np.int64) & (_BLOCK_SLOTS - 1)
            return slots, np.fromiter(map(len, hash_ids), np.int64)
    blocks = [blocks_in(each or (), line) for each, line in zip(hash_ids, lines, strict=True)]
    slots = np.array([block % _BLOCK_SLOTS for each in blocks for block in each], dtype=np.int64)
    return slots, np.fromiter(map(len, blocks), np.int64)


def _reused(
    inputs: NDArray[Any], earlier: NDArray[Any], blocks: NDArray[Any], block_tokens: int
) -> NDArray[Any]:
    """The tokens that were seen before: by a request's blocks or, with none, by its session's last prompt."""
    by_session = np.where(earlier < 0, 0, inputs[earlier])
    by_blocks = (blocks * block_tokens).astype(np.float32)
    reused: NDArray[Any] = np.minimum(inputs, np.where(blocks < 0, by_session, by_blocks))
    return reused


def _unit_of_dates(times: NDArray[Any], lines: NDArray[Any], stated: str | None) -> str | None:
    """Where they count from 1970. One that does not would stretch the trace over decades."""
    usual = float(np.median(times))
    ends = int(times.argmin()), int(times.argmax())
    unit = unit_since_1970(usual)
    if stated and min(times[end] for end in ends) < usual / 100:
        return None  # they count from the trace's start, in a small unit
    for end in ends:
        if unit and unit_since_1970(times[end]) != unit:
            raise Malformed(int(lines[end]), "its timestamp is decades away from the others.")
    if not (unit or stated) and (is_beyond_any_trace(usual) or may_be_days(times.min(), times.max())):
        advice = "Write dates as 2026-01-31 18:17:03, or set time_unit."
        raise Malformed(int(lines[0]), f"the unit of timestamps such as {usual:.0f} can't be told. {advice}")
    return unit


def _votes(block_tokens: int, counts: NDArray[Any], inputs: NDArray[Any]) -> int:
    """For that size of block. A last, partial block has an id in Mooncake's traces, but not in all."""
    blocks = inputs / block_tokens
    return int(2 * (np.ceil(blocks) == counts).sum() + (np.floor(blocks) == counts).sum())


def _lengths(name: str, columns: Columns, lines: Sequence[int], characters: NDArray[Any]) -> NDArray[Any]:
    """Where a record gives none, it is estimated from the size of its text."""
    estimates: NDArray[Any] = characters / BYTES_PER_TOKEN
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
        parts = (
            each.get("content") or each.get("value") or each.get("parts") if type(each) is dict else each
            for each in content
        )
        return sum(len(part) if type(part) is str else len(str(part)) for part in parts)
    return len(content) if isinstance(content, str) else 0
