"""Reads prompts or a request log as a stream, and keeps a sample of bounded size."""

import heapq
import random
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.workload.files.fields import EMPTY
from tuner.workload.files.formats import Records
from tuner.workload.files.masked_text import with_blocks, without_masked_text
from tuner.workload.files.own_traffic import BLOCK_TOKENS, OwnTraffic
from tuner.workload.files.records import TIME_FIELDS, Entry, RecordReader
from tuner.workload.files.sessions import sessions_of
from tuner.workload.files.values import number_for

MOST_PROMPTS = 10_000
_CHECKED = 30_000  # past so many requests, one that is not drawn is only counted
_MOST_CHARACTERS = 16_000_000
_CHARACTERS_PER_MESSAGE = 300  # each is a dictionary, which takes memory too


def read_prompts(path: Path, reader: RecordReader | None = None) -> OwnTraffic:
    reader = reader or RecordReader()
    with reader.requests(path) as records:
        entries, total = _sample(records, reader)
    entries, mask_notes = without_masked_text(entries)
    if not entries:
        raise BadInput(" ".join([f"{path}: holds no prompts.", *reader.notes(), *mask_notes]))
    sessions = sessions_of([with_blocks(entry, BLOCK_TOKENS) for entry in entries])
    notes = [*reader.notes(), *mask_notes]
    if reader.ignored.keys() & TIME_FIELDS:
        notes.append("Its arrival times are not replayed. For that, give the file as `trace`.")
    if total > _CHECKED and reader.ignored:
        notes.append("Its ignored fields are counted only in the records that were read in full.")
    merged = sum(len(entry.turns) for entry in entries) - sum(map(len, sessions))
    return OwnTraffic(tuple(sessions), total - merged, reader.is_log, dict(reader.ignored), notes)


def _sample(records: Records, reader: RecordReader) -> tuple[list[Entry], int]:
    """The same uniform sample every time, in the file's order, and how many requests there are in all."""
    rng = random.Random(0)
    characters = total = 0
    threshold, draw = 0.0, rng.random()
    kept: list[tuple[float, int, Entry]] = []
    for line, record in records:
        if total >= _CHECKED and (fields := reader.skim(record, line)):
            session = fields.get("session_id")
            if (draw if session in EMPTY else _rank_of(number_for(session))) <= threshold:
                total += 1
                draw = rng.random() if session in EMPTY else draw
                continue
        if (entry := reader.read(record, line)) is None:
            continue
        total += len(entry.turns)
        rank, draw = (draw, rng.random()) if entry.session is None else (_rank_of(entry.session), draw)
        if rank > threshold:
            heapq.heappush(kept, (rank, -total, entry))
            characters += _size_of(entry)
        while len(kept) > MOST_PROMPTS or (characters > _MOST_CHARACTERS and len(kept) > 1):
            threshold, _, dropped = heapq.heappop(kept)
            characters -= _size_of(dropped)
    return [entry for _, _, entry in sorted(kept, key=lambda each: -each[1])], total


def _rank_of(session: int) -> float:
    """Its turns have one, so that all of them are kept, or none."""
    return (session + 1) / 2**48


def _size_of(entry: Entry) -> int:
    last = entry.turns[-1]
    return len(last.text) + sum(map(len, last.images)) + _CHARACTERS_PER_MESSAGE * len(last.messages)
