"""Made-up sessions. A seed decides their lengths, and a salt their text."""

import itertools
import random
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.core.traffic import POOLING_APIS
from tuner.load.request import Request
from tuner.load.source import Draw
from tuner.workload.expected_lengths import of_made_up
from tuner.workload.filler import Filler, images

if TYPE_CHECKING:
    from tuner.workload.prompts import PromptPlan

GOLDEN = (1 + 5**0.5) / 2
_QUERY_UNITS = 12


class Turn(NamedTuple):
    new_tokens: int  # all of a first turn's prompt, or what follows the last answer
    output_tokens: int


def evenly(bounds: tuple[int, int], rng: random.Random, stride: float) -> Iterator[int]:
    """Uniform, by an irrational stride: even a few dozen cover the range, so levels are comparable."""
    position = rng.random()
    while True:
        position = (position + stride) % 1
        yield bounds[0] + int(position * (bounds[1] - bounds[0] + 1))


def session_lengths(plan: "PromptPlan", rng: random.Random) -> Iterator[list[Turn]]:
    inputs = evenly(plan.input_tokens, rng, GOLDEN)
    outputs = evenly(plan.output_tokens or (1, 1), rng, 2**0.5)
    counts = evenly(plan.turns, rng, 3**0.5)
    added = evenly(plan.turn_tokens, rng, 7**0.5)
    while True:
        first = Turn(next(inputs), next(outputs))
        yield [first, *(Turn(next(added), next(outputs)) for _ in range(next(counts) - 1))]


def synthetic_sessions(plan: "PromptPlan", draw: Draw) -> Iterator[list[Request]]:
    writer = _Writer(plan, draw.salt, draw.sender)
    lengths = session_lengths(plan, random.Random(f"{draw.seed}/{draw.sender}"))
    if plan.api in POOLING_APIS:
        while True:
            yield [writer.pooling([turns[0].new_tokens for turns in itertools.islice(lengths, plan.inputs)])]
    yield from map(writer.conversation, lengths)


class _Writer:
    def __init__(self, plan: "PromptPlan", salt: str, sender: int) -> None:
        self._plan = plan
        self._filler = Filler(plan)
        self._prefix = random.Random(salt).choices(
            self._filler.alphabet, k=self._filler.units(plan.prefix_tokens)
        )
        self._rng = random.Random(f"{salt}/{sender}")
        self._images = images(plan.image_size, self._rng)

    def conversation(self, turns: list[Turn]) -> list[Request]:
        """A made-up answer of the same length stands in the history for the server's."""
        plan = self._plan
        parts = [self._opening(turns[0].new_tokens)]
        pictures = list(itertools.islice(self._images, plan.images))
        total = turns[0].new_tokens
        requests = []
        for number, turn in enumerate(turns):
            if number:
                lengths = turns[number - 1].output_tokens, turn.new_tokens
                total += sum(lengths)
                parts += [self._drawn(self._filler.units(tokens)) for tokens in lengths]
            body = self._body(parts, pictures) | plan.sampling
            think_s = plan.think_s if plan.think_s and number else 0.0
            expected = of_made_up(total)
            requests.append(Request(plan.api, body, turn.output_tokens, think_s=think_s, expected=expected))
        return requests

    def pooling(self, lengths: list[int]) -> Request:
        texts = [self._opening(tokens) for tokens in lengths]
        expected = of_made_up(fmean(lengths))
        if self._plan.api == "embeddings":
            inputs = list(map(self._filler.written, texts))
            return Request("embeddings", {"input": inputs}, inputs=len(texts), expected=expected)
        # A length is that of the query and one document together, as the model reads them.
        asked = max(1, min(_QUERY_UNITS, min(map(len, texts)) // 2))
        documents = [" ".join(text[: max(1, len(text) + 1 - asked)]) for text in texts]
        body = {"query": " ".join(self._drawn(asked)), "documents": documents}
        return Request("rerank", body, inputs=len(texts), expected=expected)

    def _body(self, parts: list[list[Any]], pictures: list[dict[str, Any]]) -> dict[str, Any]:
        if self._plan.api != "chat":
            return {"prompt": self._filler.written(list(itertools.chain(*parts)))}
        contents: list[Any] = [" ".join(part) for part in parts]
        if pictures:
            contents[0] = [{"type": "text", "text": contents[0]}, *pictures]
        roles = itertools.cycle(("user", "assistant"))
        return {
            "messages": [{"role": role, "content": each} for role, each in zip(roles, contents, strict=False)]
        }

    def _opening(self, tokens: int) -> list[Any]:
        return self._prefix + self._drawn(self._filler.prompt_units(tokens) - len(self._prefix))

    def _drawn(self, units: int) -> list[Any]:
        return self._rng.choices(self._filler.alphabet, k=max(1, units))
