"""Synthetic prompts of an exact length."""

import random

# Special tokens sit at the two ends of a vocabulary.
_MARGIN = 0.1
_ASSUMED_VOCABULARY = 10_000


class Prompts:
    """Random token ids: no tokenizer is needed, and no two prompts share a cached prefix."""

    def __init__(self, length: int, vocabulary: int | None, seed: int) -> None:
        size = vocabulary or _ASSUMED_VOCABULARY
        self._ids = range(int(size * _MARGIN), max(1, int(size * (1 - _MARGIN))))
        self._length = length
        self._random = random.Random(seed)

    def next(self) -> list[int]:
        return self._random.choices(self._ids, k=self._length)
