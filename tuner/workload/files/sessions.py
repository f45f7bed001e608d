"""Puts records together into sessions, each with its turns in order."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from tuner.workload.files.fields import Malformed
from tuner.workload.files.messages import Message, text_of
from tuner.workload.files.records import Entry
from tuner.workload.files.times import time_in
from tuner.workload.recorded import Recorded, Session


def sessions_of(entries: Sequence[Entry]) -> list[Session]:
    """In the order in which they begin among `entries`."""
    named: dict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.session is not None:
            named[entry.session].append(entry)
    groups = [*map(_in_order, named.values()), *_chains([each for each in entries if each.session is None])]
    place = {id(entry): index for index, entry in enumerate(entries)}
    groups.sort(key=lambda group: place[id(group[0])])
    return [tuple(_turns(group)) for group in groups]


def _turns(entries: list[Entry]) -> Iterator[Recorded]:
    """A record that continues another repeats its turns."""
    if len(entries) == 1:
        yield from entries[0].turns
        return
    sent = set[int]()
    for entry in entries:
        for turn in entry.turns:
            key = _key(turn.messages)
            if turn is entry.turns[-1] or key not in sent:
                yield turn
            sent.add(key)


def _in_order(entries: list[Entry]) -> list[Entry]:
    """By their turn's number, else by their time, else by how much history they have."""
    if all(entry.turn is not None for entry in entries):
        return sorted(entries, key=lambda entry: entry.turn or 0)
    with contextlib.suppress(Malformed):
        return sorted(entries, key=lambda e: (time_in(e.time, e.line), len(e.turns[-1].messages)))
    lengths = {len(entry.turns[-1].messages) for entry in entries}
    is_growing = len(lengths) == len(entries)
    return sorted(entries, key=lambda entry: len(entry.turns[-1].messages)) if is_growing else entries


def _chains(entries: list[Entry]) -> list[list[Entry]]:
    """A request continues the one whose messages it repeats, up to that one's answer."""
    chains: list[list[Entry]] = []
    unanswered: dict[int, deque[list[Entry]]] = defaultdict(deque)
    for entry in sorted(entries, key=lambda each: len(each.turns[-1].messages)):
        messages = entry.turns[-1].messages
        answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        earlier = unanswered.get(_key(messages[: answers[-1]])) if answers and not entry.is_whole else None
        if earlier and (entry.turns[-1].at_s or 0) >= (earlier[0][-1].turns[-1].at_s or 0):
            chain = earlier.popleft()
        else:
            chain = []
            chains.append(chain)
        chain.append(entry)
        if messages and not entry.is_whole:
            unanswered[_key(messages)].append(chain)
    return chains


def _key(messages: list[Message]) -> int:
    return hash(tuple(map(text_of, messages)))
