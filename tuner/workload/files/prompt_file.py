"""Reads prompts or a request log as a stream, and keeps a sample of bounded size."""

import heapq
import random
from collections.abc import Collection, Iterable
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.workload.files.formats import reading
from tuner.workload.files.masked_text import with_blocks, without_masked_text
from tuner.workload.files.own_traffic import BLOCK_TOKENS, OwnTraffic
from tuner.workload.files.records import TIME_FIELDS, Entry, RecordReader
from tuner.workload.files.sessions import sessions_of

MOST_PROMPTS = 10_000
_MOST_CHARACTERS = 16_000_000
_CHARACTERS_PER_MESSAGE = 300  # each is a dictionary, which takes memory too


def read_prompts(path: Path, field: str | None = None, ignore: Collection[str] = ()) -> OwnTraffic:
    """Every record is checked."""
    reader = RecordReader(field, ignore)
    with reading(path, {*reader.prompt_fields, "input_tokens", "request", "body"}) as records:
        entries, total = _sample(filter(None, (reader.read(record, line) for line, record in records)))
    entries, mask_notes = without_masked_text(entries)
    if not entries:
        raise BadInput(" ".join([f"{path}: holds no prompts.", *mask_notes]))
    sessions = sessions_of([with_blocks(entry, BLOCK_TOKENS) for entry in entries])
    notes = [*reader.notes(), *mask_notes]
    if reader.ignored.keys() & TIME_FIELDS:
        notes.append("Its arrival times are not replayed. For that, give the file as `trace`.")
    merged = sum(len(entry.turns) for entry in entries) - sum(map(len, sessions))
    return OwnTraffic(tuple(sessions), total - merged, reader.is_log, dict(reader.ignored), notes)


def _sample(entries: Iterable[Entry]) -> tuple[list[Entry], int]:
    """The same uniform sample every time, in the file's order, and how many requests there are in all."""
    rng = random.Random(0)
    characters = total = 0
    threshold = 0.0
    kept: list[tuple[float, int, Entry]] = []
    for entry in entries:
        total += len(entry.turns)
        # A session's turns have one rank, so that all of them are kept, or none.
        rank = rng.random() if entry.session is None else (entry.session + 1) / 2**48
        if rank > threshold:
            heapq.heappush(kept, (rank, -total, entry))
            characters += _size_of(entry)
        while len(kept) > MOST_PROMPTS or (characters > _MOST_CHARACTERS and len(kept) > 1):
            threshold, _, dropped = heapq.heappop(kept)
            characters -= _size_of(dropped)
    return [entry for _, _, entry in sorted(kept, key=lambda each: -each[1])], total


def _size_of(entry: Entry) -> int:
    last = entry.turns[-1]
    return len(last.text) + sum(map(len, last.images)) + _CHARACTERS_PER_MESSAGE * len(last.messages)
