"""A request log without its text: real times, lengths and sessions, and hashes for what prompts share."""

import contextlib
import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.errors import NoTraffic
from tuner.core.traffic import POOLING_APIS, SAMPLING
from tuner.production.histogram import Histogram
from tuner.production.made_up_trace import MOST_PREFIXES, REQUESTS_A_PREFIX, Row, block_tokens_for
from tuner.production.observed import Observed
from tuner.production.rates import Rates
from tuner.workload.files.fields import EMPTY, Fields, Malformed
from tuner.workload.files.masked_text import is_masked
from tuner.workload.files.own_traffic import USUAL_OUTPUT_TOKENS
from tuner.workload.files.records import TIME_FIELDS, RecordReader
from tuner.workload.files.times import time_in
from tuner.workload.files.trace_file import index_of, notes_on_assumptions
from tuner.workload.files.values import has_failed, number_in
from tuner.workload.recorded import BYTES_PER_TOKEN, Recorded

_KEPT_SETTINGS = {*SAMPLING, "n"} - {"seed"}  # numbers, which say nothing of the text
_ID_BYTES, _KEY_BYTES = 5, 1 << 20
_SEEN_SLOTS, _SESSION_SLOTS = 1 << 26, 1 << 20
_SAMPLE, _TURNS_TOGETHER = 500, 30
_LACKING = {
    "estimated": "Requests whose length is estimated, at 4 bytes a token",
    "unanswered": f"Requests with no answer in the log, which get up to {USUAL_OUTPUT_TOKENS} tokens",
    "failed": "Requests that failed are left out",
    "masked": "Requests with neither text nor a length are left out",
    "grammar": "Requests whose tools or response format are text, and so are taken out",
    "media": "Requests whose images, audio or video are taken out, or count as so much text",
    "pooling": "Requests to embed or rank, each of which becomes one text",
}


class RequestLog:
    """`rows` reads it, and `observed` then describes what was read. Both are of its last `window_s`."""

    def __init__(
        self, path: Path, reader: RecordReader, time_unit: str | None, window_s: float | None, replicas: int
    ) -> None:
        self._path, self._reader, self._replicas = path, reader, replicas
        index = self._index = index_of(path, reader, time_unit)
        first = int(np.searchsorted(index.times, index.times[-1] - window_s)) if window_s else 0
        by_line = np.argsort(index.lines[first:])
        self._lines, self._times = (
            index.lines[first:][by_line],
            (index.times[first:] - index.times[first])[by_line],
        )
        sample = self._first_requests()
        has_hashes = any(turn.blocks for turn in sample)
        self._block = index.block_tokens if has_hashes else block_tokens_for(float(index.inputs.mean()))
        self._block_characters = max(1, round(self._block * _characters_per_token(sample)))
        with path.open("rb") as file:  # without the log itself, nobody can test a guess against a hash
            self._key = hashlib.blake2b(file.read(_KEY_BYTES)).digest()
        self._seen = np.zeros(_SEEN_SLOTS, dtype=bool)
        self._figures: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._lacking = Counter[str]()
        self._has_blocks = self._has_engines_hits = False
        self._turns_so_far = np.zeros(_SESSION_SLOTS, dtype=np.int32)

    def rows(self) -> Iterator[Row]:
        """One replica's share."""
        with self._reader.again(self._path) as records:
            for line, record in records:
                place = min(int(np.searchsorted(self._lines, line)), len(self._lines) - 1)
                if self._lines[place] != line or (entry := self._reader.read(record, line)) is None:
                    continue
                fields = self._reader.fields_of(record, line)
                if has_failed(fields):
                    self._lacking["failed"] += 1
                    continue
                self._note_latencies(fields, line)
                session = entry.session if entry.session is not None or len(entry.turns) == 1 else -line
                cached = number_in(fields.get("cached_tokens"))
                for turn in entry.turns:
                    row = self._row(turn, float(self._times[place]), session, cached)
                    if row and self._is_this_replicas(session, place):
                        yield row

    def observed(self) -> Observed:
        figures = {name: np.array(values) for name, values in self._figures.items()}
        if "input" not in figures:
            raise NoTraffic(f"{self._path}: none of its requests has text or a length.")
        lacking = [f"{_LACKING[what]}: {count:,}." for what, count in self._lacking.items() if count]
        return Observed(
            Rates.of_arrivals(figures["time"], self._replicas),
            Histogram.of_values(figures["input"]),
            Histogram.of_values(figures["output"]),
            latencies={
                name: Histogram.of_values(figures[name]) for name in ("ttft", "e2e") if name in figures
            },
            hit_rate=figures["reused"].sum() / figures["input"].sum() if self._has_blocks else None,
            is_of_a_log=not self._has_engines_hits,
            has_answers=2 * self._lacking["unanswered"] <= len(figures["output"]),
            notes=[*self._reader.notes(), *notes_on_assumptions(self._index), *lacking],
        )

    def _first_requests(self) -> list[Recorded]:
        uncounted = replace(self._reader, ignored=Counter())
        with self._reader.again(self._path) as records:
            entries = [uncounted.read(record, line) for line, record in islice(records, _SAMPLE)]
        return [entry.turns[-1] for entry in entries if entry]

    def _is_this_replicas(self, session: int | None, place: int) -> bool:
        """A session stays on one replica, unless it is so long that it would be most of that one's load."""
        if self._replicas == 1 or session is None:
            return self._number_for(place) % self._replicas == 0
        slot = session % _SESSION_SLOTS
        part = int(self._turns_so_far[slot]) // _TURNS_TOGETHER
        self._turns_so_far[slot] += 1
        return (self._number_for(session) + part) % self._replicas == 0

    def _row(self, turn: Recorded, at_s: float, session: int | None, cached: float | None) -> Row | None:
        is_hidden, is_pooling = is_masked(turn), turn.api in POOLING_APIS
        if is_hidden and (turn.input_tokens or 0) <= 1:
            self._lacking["masked"] += 1
            return None
        usual = min(USUAL_OUTPUT_TOKENS, turn.settings.get("max_tokens", USUAL_OUTPUT_TOKENS))
        read, written = turn.prompt_tokens, turn.output_tokens or (1 if is_pooling else usual)
        losses = {
            "estimated": not turn.input_tokens,
            "unanswered": not (turn.output_tokens or is_pooling),
            "grammar": turn.has_grammar,
            "media": turn.has_media,
            "pooling": is_pooling,
        }
        self._lacking.update(what for what, is_so in losses.items() if is_so)
        blocks = [] if is_hidden else self._blocks_of(turn)
        if not blocks and cached is not None:
            blocks = self._blocks_for_hits(min(cached, read), session)
        for name, value in (
            ("time", at_s),
            ("input", read),
            ("output", written),
            ("reused", self._reused(blocks, read)),
        ):
            self._figures[name].append(value)
        row: Row = {"timestamp_s": round(at_s, 3), "input_length": read, "output_length": written}
        row |= {name: value for name, value in turn.settings.items() if name in _KEPT_SETTINGS}
        if session is not None:
            row["session_id"] = self._number_for(session)
        return row | {"block_size": self._block, "hash_ids": blocks}

    def _blocks_of(self, turn: Recorded) -> list[int]:
        """Each stands for all the text up to its end."""
        if turn.content is None:
            return [self._number_for(block) for block in turn.blocks]
        text, size = turn.text, self._block_characters
        hashed = hashlib.blake2b(
            str(turn.settings.get("model")).encode(), key=self._key, digest_size=_ID_BYTES
        )
        blocks = []
        for number in range(min(len(text) // size, turn.prompt_tokens // self._block)):
            hashed.update(text[number * size : (number + 1) * size].encode())
            blocks.append(int.from_bytes(hashed.digest(), "big"))
        return blocks

    def _blocks_for_hits(self, cached: float, session: int | None) -> list[int]:
        """The log says how much the engine had cached, but not of which prefix."""
        self._has_blocks = self._has_engines_hits = True
        requests = len(self._figures["input"])
        prefixes = min(MOST_PREFIXES, 1 + len(self._lines) // REQUESTS_A_PREFIX)
        first = self._number_for(-1 - (requests if session is None else session) % prefixes)
        return list(range(first, first + round(cached / self._block)))

    def _reused(self, blocks: list[int], tokens: int) -> int:
        self._has_blocks |= bool(blocks)
        slots = [block % _SEEN_SLOTS for block in blocks]
        hits = next((number for number, slot in enumerate(slots) if not self._seen[slot]), len(slots))
        self._seen[slots] = True
        return min(tokens, hits * self._block)

    def _number_for(self, value: int) -> int:
        return int.from_bytes(
            hashlib.blake2b(b"%d" % value, key=self._key, digest_size=_ID_BYTES).digest(), "big"
        )

    def _note_latencies(self, fields: Fields, line: int) -> None:
        start = next((fields[name] for name in TIME_FIELDS if fields.get(name) not in EMPTY), None)
        found = {
            "ttft": _in_seconds(fields, "ttft_s", 1) or _in_seconds(fields, "ttft_ms", 1e-3),
            "e2e": _in_seconds(fields, "latency_ms", 1e-3),
        }
        for name, end in (("ttft", "first_token_time"), ("e2e", "end_time")):
            if not found[name] and start is not None and fields.get(end) not in EMPTY:
                with contextlib.suppress(Malformed):
                    found[name] = (time_in(fields[end], line) - time_in(start, line)) * self._index.unit_s
            if (seconds := found[name]) and seconds > 0:
                self._figures[name].append(seconds)


def _characters_per_token(requests: list[Recorded]) -> float:
    """Of all that the model reads, tools included."""
    counted = [each for each in requests if each.content and each.input_tokens and not is_masked(each)]
    tokens = sum(each.prompt_tokens for each in counted)
    return sum(len(each.text) for each in counted) / tokens if tokens else BYTES_PER_TOKEN


def _in_seconds(fields: Fields, name: str, unit_s: float) -> float | None:
    value: Any = number_in(fields.get(name))
    return float(value * unit_s) if value else None
