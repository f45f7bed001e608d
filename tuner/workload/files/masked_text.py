"""Finds the records of a log whose text is not what the server read, and keeps only their lengths."""

import math
import re
import string
from collections.abc import Sequence
from dataclasses import replace

from tuner.workload.files.messages import text_of
from tuner.workload.files.records import Entry
from tuner.workload.recorded import Recorded

_PLACEHOLDER = re.compile(r"\W{0,9}(redacted|masked)[\w-]{0,40}\W{0,9}|\*{3,}", re.IGNORECASE)
_SPACE_OF_A_WORD = re.compile(r" (?=[A-Za-z])")
_LETTERS = string.ascii_letters.encode()
_FEWEST_LETTERS_PER_TOKEN = 2.5
_BLOCKS_PER_PROMPT = 1 << 16


def without_masked_text(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """With notes on what was done. A masked record that has no length is left out."""
    masks = {entry.turns[-1].text for entry in entries if is_masked(entry.turns[-1])}
    kept: list[Entry] = []
    made_up = left_out = 0
    for entry in entries:
        last = entry.turns[-1]
        if not masks or last.has_media or last.text not in masks:
            kept.append(entry)
        elif (last.input_tokens or 0) > 1:  # a request that failed is logged with none
            kept.append(replace(entry, turns=[_lengths_of(last)]))
            made_up += 1
        else:
            left_out += 1
    notes = []
    if made_up:
        notes.append(
            f"In {made_up:,} of {len(entries):,} records the text is masked, or too short for its token "
            "count, so made-up text of that count is sent. ignore_fields: prompt_tokens sends short text."
        )
    if left_out:
        notes.append(f"Records whose text is masked and that give no length are left out: {left_out:,}.")
    return kept, notes


def with_blocks(entry: Entry, block_tokens: int) -> Entry:
    """A made-up prompt with no hashes shares its text with the rest of its session, and with nothing else."""
    turn = entry.turns[-1]
    if turn.content is not None:
        return entry
    first = -(entry.session or entry.line) * _BLOCKS_PER_PROMPT
    count = math.ceil(turn.prompt_tokens / block_tokens)
    blocks = (*turn.blocks, *range(first + len(turn.blocks), first + count))[:count]
    return replace(entry, turns=[replace(turn, blocks=blocks)])


def is_masked(turn: Recorded) -> bool:
    if turn.content is None or turn.has_media:
        return False
    if _PLACEHOLDER.fullmatch(text_of(turn.messages[-1]) if turn.messages else turn.text):
        return True
    of_its_text = (turn.input_tokens or 0) - turn.most_template_tokens
    return of_its_text > 0 and of_its_text > _most_tokens(turn.text)


def _most_tokens(text: str) -> float:
    """By a poor tokenizer, which spends a token on each digit, each sign and each byte beyond ASCII."""
    raw = _SPACE_OF_A_WORD.sub("", text).encode()
    others = len(raw.translate(None, _LETTERS))
    return others + (len(raw) - others) / _FEWEST_LETTERS_PER_TOKEN


def _lengths_of(turn: Recorded) -> Recorded:
    settings = {name: value for name, value in turn.settings.items() if name != "documents"}
    return replace(turn, content=None, settings=settings, made_up_inputs=turn.inputs)
