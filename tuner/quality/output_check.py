"""Asks an engine fixed prompts, and tells garbage from rounding drift.

Rounding makes greedy answers part ways wherever two tokens are nearly tied, and from there they are
no longer comparable. So only the first difference is judged: drift swaps likely tokens, and garbage
picks one that the other side never considered.
"""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from tuner.core.failure import Failure
from tuner.core.launch import Answer
from tuner.core.traffic import POOLING_APIS, Api
from tuner.load.client import Client
from tuner.load.request import ROUTES

_ANSWER_TOKENS, _ALTERNATIVES = 16, 5
_MOST_DISAGREEMENTS = 1
# So much of an embedding is kept. It may move by this share of its length, which is a cosine of 0.98.
_DIMENSIONS, _MOST_DISTANCE = 64, 0.2
_TOKENS_PER_ENTRY = 20  # at most, in the common tokenizers
_SHORT = {
    "fact": "The capital of France is Paris. The capital of Italy is",
    "count": "1, 2, 3, 4, 5, 6, 7,",
    "code": 'def add(a, b):\n    """Return the sum of a and b."""\n',
    "prose": "Once upon a time, in a small village by the sea, there lived",
}
_TURNS = (
    "User: My name is Ada, and I keep three goats.\nAssistant: Nice to meet you, Ada.\n"
    "User: The goats are called Salt, Pepper and Fig.\nAssistant: Those are fine names.\n"
    "User: What is my name?\nAssistant: Your name is"
)
_LATER_TURN = " Ada.\nUser: And what are my goats called?\nAssistant: They are called"
_THINGS = ("apples", "books", "candles", "drums", "eggs", "forks", "gloves")


def long_prompt_tokens(input_tokens: int, context: int | None) -> int:
    """Past the workload's own length where that is affordable, and inside the context."""
    return min(max(2 * input_tokens, 512), 4096, (context or 4096) - 4 * _ANSWER_TOKENS)


async def ask(client: Client, long_tokens: int, api: Api = "completions") -> list[Answer]:
    """The second wave builds on the first, so it reads what the first left in the cache."""
    if api in POOLING_APIS:
        pooled = await asyncio.gather(*(_pooled(client, api, name, text) for name, text in _SHORT.items()))
        return [answer for answer in pooled if answer]
    boxes = range(1, 300)[: max(1, long_tokens // _TOKENS_PER_ENTRY)]
    entries = (f"Box {n} holds {n * 7 % 9 + 2} {_THINGS[n % 7]} and is kept on the shelf." for n in boxes)
    ledger = " ".join(entries)
    waves = (
        _SHORT | {"long": f"{ledger}\nAgain: Box 1 holds", "turns": _TURNS},
        {"long, later": f"{ledger}\nOnce more: Box 2 holds", "turns, later": _TURNS + _LATER_TURN},
    )
    answers: list[Answer | None] = []
    for wave in waves:
        answers += await asyncio.gather(*(_answer(client, name, prompt) for name, prompt in wave.items()))
    return [answer for answer in answers if answer]


async def _answer(client: Client, name: str, prompt: str) -> Answer | None:
    request = {"prompt": prompt, "max_tokens": _ANSWER_TOKENS, "temperature": 0}
    # Some speculative decoders give no log-probabilities.
    for options in ({"logprobs": _ALTERNATIVES}, {}):
        choice = await client.post_json("/v1/completions", request | options, "choices", 0)
        if isinstance(choice, dict) and isinstance(choice.get("text"), str):
            tokens, likely = _steps(choice.get("logprobs") or {})
            return Answer(probe=name, text=choice["text"], tokens=tokens, likely=likely)
    return None


async def _pooled(client: Client, api: Api, name: str, text: str) -> Answer | None:
    if api == "embeddings":
        vector = await client.post_json(ROUTES[api], {"input": text}, "data", 0, "embedding")
        values = vector[:_DIMENSIONS] if isinstance(vector, list) else []
    else:
        ranked = await client.post_json(
            ROUTES[api], {"query": text, "documents": [*_SHORT.values()]}, "results"
        )
        values = [
            each.get("relevance_score") for each in sorted(ranked or (), key=lambda each: each["index"])
        ]
    if not (values and all(isinstance(value, int | float) and math.isfinite(value) for value in values)):
        return None
    rounded = [float(f"{value:.4g}") for value in values]
    return Answer(probe=name, text=" ".join(map(str, rounded[:4])), values=rounded)


def _steps(detail: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    if steps := detail.get("content"):  # some engines answer in the form of the chat API
        likely = [[each["token"] for each in step.get("top_logprobs") or ()] for step in steps]
        return [step["token"] for step in steps], likely
    return detail.get("tokens") or [], [list(each or ()) for each in detail.get("top_logprobs") or ()]


def garbage(answers: Sequence[Answer], reference: Sequence[Answer]) -> str | None:
    """What shows that the answers are garbage, if anything does."""
    given = {answer.probe: answer for answer in answers}
    wrong = [expected for expected in reference if not _agrees(given.get(expected.probe), expected)]
    # With text alone, drift in a first word looks like garbage, so it takes a majority.
    has_detail = all(answer.likely or answer.values for answer in (*answers, *reference))
    if len(wrong) <= (_MOST_DISAGREEMENTS if has_detail else len(reference) // 2):
        return None
    example = wrong[0]
    said = repr(given[example.probe].text[:60]) if example.probe in given else "an error"
    return (
        f"{len(wrong)} of {len(reference)} answers differ from the reference by more than rounding; "
        f"the '{example.probe}' prompt gave {said} in place of {example.text[:60]!r}"
    )


def _agrees(answer: Answer | None, expected: Answer) -> bool:
    if answer is None:
        return False
    if expected.values:
        is_comparable, size = len(answer.values) == len(expected.values), math.hypot(*expected.values)
        return is_comparable and math.dist(answer.values, expected.values) <= _MOST_DISTANCE * size
    if not (answer.likely and expected.likely):
        return answer.text.split()[:1] == expected.text.split()[:1]
    steps = zip(answer.tokens, expected.tokens, answer.likely, expected.likely, strict=False)
    for ours, theirs, our_likely, their_likely in steps:
        if ours != theirs:
            return ours in their_likely or theirs in our_likely
    return True


def bad_output(cause: str) -> Failure:
    return Failure(
        kind="bad_output",
        cause=cause,
        advice="Avoid this dtype, backend, graph mode or parallel layout here.",
    )
