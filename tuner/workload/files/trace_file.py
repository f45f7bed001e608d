"""Reads a trace in two passes: figures of all its requests, and then the stretches that are replayed."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.traffic import Stretch
from tuner.workload.files.masked_text import with_blocks, without_masked_text
from tuner.workload.files.own_traffic import BLOCK_TOKENS, OwnTraffic, Replay
from tuner.workload.files.records import Entry, RecordReader
from tuner.workload.files.sessions import sessions_of
from tuner.workload.files.stretches import choose_stretches, whole_trace
from tuner.workload.files.trace_index import TraceIndex, index_trace
from tuner.workload.recorded import Recorded

# Unless it is given, a stretch takes this long to replay, or up to the longer time to hold enough requests.
_USUAL_S = 120.0
_LONGEST_S = 600.0
_ENOUGH_REQUESTS = 200
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds"}


def read_trace(
    path: Path,
    reader: RecordReader | None = None,
    *,
    time_unit: str | None = None,
    speed: float | None = 1,
    duration_s: float | None = None,
) -> OwnTraffic:
    """A stretch lasts `duration_s` at `speed`, which is None where it is searched for."""
    reader = reader or RecordReader(is_trace=True)
    index = index_of(path, reader, time_unit)
    seconds = duration_s * (speed or 1) if duration_s else _usual_seconds(index, speed)
    chosen = choose_stretches(index, seconds)
    lines = _lines_to_read(index, [rows for _, rows in chosen])
    with reader.again(path, lines) as records:
        read = [reader.read(record, line) for line, record in itertools.islice(records, len(lines))]
    kept, mask_notes = without_masked_text([entry for entry in read if entry])
    entries = {entry.line: with_blocks(entry, index.block_tokens) for entry in kept}
    replays = tuple(_replay(stretch, index, rows, entries) for stretch, rows in chosen)
    if not all(replay.sessions for replay in replays):
        raise BadInput(" ".join([f"{path}: its records have no prompts, and no lengths.", *mask_notes]))
    reader.ignored |= Counter(index.unknown_fields)
    has_text = any(turn.content is not None for session in replays[0].sessions for turn in session)
    return OwnTraffic(
        sessions=replays[0].sessions,
        total=len(index.times),
        is_log=has_text or bool(mask_notes),
        ignored=dict(reader.ignored),
        notes=[*reader.notes(), *mask_notes, *notes_on_assumptions(index)],
        trace=whole_trace(index),
        replays=replays,
        block_tokens=index.block_tokens,
    )


def index_of(path: Path, reader: RecordReader, time_unit: str | None) -> TraceIndex:
    with reader.requests(path) as records:
        index = index_trace(records, reader, time_unit)
    if index is None:
        raise BadInput(" ".join([f"{path}: holds no requests.", *reader.notes()]))
    return index


def _lines_to_read(index: TraceIndex, stretches: list[slice]) -> set[int]:
    """Those of their requests, and of the turn before each."""
    lines = set[int]()
    for rows in stretches:
        lines.update(index.lines[rows].tolist(), index.earlier[rows].tolist())
    return lines - {-1}


def notes_on_assumptions(index: TraceIndex) -> Iterator[str]:
    if unit := index.assumed_unit:
        yield f"Its timestamps are taken to be {_UNIT_NAMES[unit]}. If they are not, set time_unit."
    if index.is_block_size_guessed and index.block_tokens != BLOCK_TOKENS:
        yield f"By its lengths, each of its hash_ids stands for {index.block_tokens} tokens."


def _usual_seconds(index: TraceIndex, speed: float | None) -> float:
    enough = _ENOUGH_REQUESTS * float(index.times[-1]) / len(index.times)
    return min(max(_USUAL_S * (speed or 1), enough), _LONGEST_S * (speed or math.inf))


def _replay(stretch: Stretch, index: TraceIndex, rows: slice, entries: dict[int, Entry]) -> Replay:
    lines = index.lines[rows].tolist()
    times = (index.times[rows] - index.times[rows][0]).tolist()
    timed = []
    for line, at_s in zip(lines, times, strict=True):
        if entry := entries.get(line):
            turns = [replace(turn, at_s=round(at_s, 6)) for turn in entry.turns]
            timed.append(replace(entry, turns=turns, time=at_s))
    return Replay(stretch, tuple(sessions_of(timed)), tuple(_lead_in(timed, index, rows, entries)))


def _lead_in(
    timed: list[Entry], index: TraceIndex, rows: slice, entries: dict[int, Entry]
) -> Iterator[Recorded]:
    """What a stretch reuses from before its start: shared blocks, or a session's previous turn."""
    row_of = {line: row for row, line in enumerate(index.lines[rows].tolist(), rows.start or 0)}
    seen = set[int]()
    for entry in timed:
        first = entry.turns[0]
        reused = index.reused[row_of[entry.line]]
        earlier = int(index.earlier[row_of[entry.line]])
        shared = first.blocks[: math.ceil(reused / index.block_tokens)]
        if shared and shared[-1] not in seen:
            yield replace(first, input_tokens=int(reused), blocks=shared)
        elif not shared and earlier not in row_of and earlier in entries:
            yield entries[earlier].turns[-1]
        seen.update(first.blocks)
