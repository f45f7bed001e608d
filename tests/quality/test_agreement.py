"""Counting the tokens on which a config agrees with the reference, with a formula as the engine."""

import asyncio

import pytest

from tuner.quality.agreement import Agreement
from tuner.quality.agreement_prompts import Prompt
from tuner.quality.task import QualityTask

PROMPTS = [Prompt(name, [7]) for name in ("first", "second")]
ANSWER_TOKENS = 64


class Engine:
    """Its likeliest token is the number of the place, and its second choice a thousand more."""

    last_refusal = ""

    def __init__(self, *, differs_every=1000, nonsense_from=1000, has_logprobs=True):
        self._differs_every = differs_every
        self._nonsense_from = nonsense_from
        self._has_logprobs = has_logprobs

    async def post_json(self, path, body, *keys):
        said = len(body["prompt"]) - 1
        likely = [self._likely(place) for place in range(said, ANSWER_TOKENS)[: body["max_tokens"]]]
        if "logprobs" not in body:
            return {"token_ids": [first for first, _ in likely]}
        if not self._has_logprobs:
            return None
        tops = [{f"token_id:{first}": -0.2, f"token_id:{second}": -2.0} for first, second in likely]
        return {"logprobs": {"tokens": [next(iter(top)) for top in tops], "top_logprobs": tops}}

    def _likely(self, place):
        if place >= self._nonsense_from:
            return 5000, 5001
        if (place + 1) % self._differs_every == 0:
            return 1000 + place, place
        return place, 1000 + place


def compared(engine):
    reference = asyncio.run(Agreement(Engine(), None, PROMPTS, 2).write(QualityTask(""), 0, None))
    task = QualityTask("", reference=tuple(reference.text))
    return asyncio.run(Agreement(engine, None, PROMPTS, 2).compare(task))


@pytest.mark.parametrize("has_logprobs", [True, False])
@pytest.mark.parametrize(("differs_every", "agreed"), [(1000, 64), (32, 62), (5, 52)])
def test_drift_costs_only_the_tokens_that_differ(differs_every, agreed, has_logprobs):
    sample = compared(Engine(differs_every=differs_every, has_logprobs=has_logprobs))
    assert sample.agreed == [(agreed, ANSWER_TOKENS)] * len(PROMPTS)
    assert sample.derailed == 0


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_nonsense_costs_the_rest_of_its_answer(has_logprobs):
    sample = compared(Engine(nonsense_from=20, has_logprobs=has_logprobs))
    assert sample.agreed == [(20, ANSWER_TOKENS)] * len(PROMPTS)
    assert sample.derailed == len(PROMPTS)
