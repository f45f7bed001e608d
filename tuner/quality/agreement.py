"""How often a config's likeliest token is the reference's, on the reference's own text.

The config writes greedily. Where it differs, it is put back on the reference's text and goes on from there.
So its decoding kernels and its cache are what is tested, and no engine needs to score a prompt.
"""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tuner.core.quality_sample import Continuation, QualitySample, Step, Token
from tuner.load.client import Client
from tuner.quality.agreement_prompts import Prompt
from tuner.quality.requests import each_of, most_tokens_in
from tuner.quality.task import QualityTask, text_digest
from tuner.workload.files.messages import Message

AsPrompt = Callable[[str | list[Message]], Awaitable[list[int] | str | None]]

_TOKENS, _ANSWERS = 256, 8
# A slow engine writes fewer and shorter answers.
_WRITING_S, _FEWEST_TOKENS, _FEWEST_ANSWERS = 30.0, 48, 2
_ALTERNATIVES = 5
_TIE = 0.1  # in log-probability, which is about bfloat16's own rounding
_SURE = math.log(0.3)
_FIRST_WINDOW = 32  # after a difference. What is written past the next one is wasted.
_MOST_DIFFERENCES = 40  # in one answer, by when its figure is plain
_WORDS_TO_TELL = 8
_TOKENS_PER_CHARACTER = 4  # at most. An engine may list none until the character is whole.


class _Count(NamedTuple):
    agreed: int
    compared: int
    has_derailed: bool = False


class Agreement:
    def __init__(self, client: Client, as_prompt: AsPrompt, prompts: Sequence[Prompt], users: int) -> None:
        self._client, self._as_prompt, self._prompts, self._users = client, as_prompt, prompts, users

    async def write(self, task: QualityTask, tokens_per_s: float, context: int | None) -> QualitySample:
        """Answers stop where they will. If they are short, more prompts are asked."""
        wanted = min(_TOKENS * _ANSWERS, int(tokens_per_s * _WRITING_S) or _TOKENS * _ANSWERS)
        length = min(_TOKENS, max(_FEWEST_TOKENS, wanted // _FEWEST_ANSWERS))

        answer = partial(self._answer, length=length, context=context or math.inf)
        text: list[Continuation] = []
        left = list(self._prompts)
        while left:
            written = sum(len(each.steps) for each in text)
            count = (wanted - written) // length
            if text and count <= 0:
                break
            count = max(count, _FEWEST_ANSWERS - len(text))
            text += filter(None, await each_of(left[:count], answer, self._users))
            left = left[count:]
        error = None if text else f"it gave no answer: {self._client.last_refusal or 'each was empty'}"
        return QualitySample(basis=task.basis, text=text, error=error)

    async def compare(self, task: QualityTask) -> QualitySample:
        prompts = {prompt.name: prompt for prompt in self._prompts}

        async def follow(expected: Continuation) -> _Count | None:
            return await self._follow(prompts[expected.prompt], expected.steps)

        found = await each_of(task.reference, follow, self._users)
        if None in found:
            return QualitySample(basis=task.basis, error=f"it gave no answer: {self._client.last_refusal}")
        return QualitySample(
            basis=task.basis,
            against=text_digest(task.reference),
            agreed=[(each.agreed, each.compared) for each in found if each],
            derailed=sum(each.has_derailed for each in found if each),
        )

    async def _answer(self, prompt: Prompt, length: int, context: float) -> Continuation | None:
        start = await self._start_of(prompt)
        taken = len(start) if isinstance(start, list) else most_tokens_in(start)
        count = int(min(length, context - _TOKENS_PER_CHARACTER - taken))
        if count < 1:
            return None
        steps = await self._continue(start, [], count)
        if steps and isinstance(start, list) and isinstance(steps[0].likely[0], str):  # it names no ids
            steps = await self._continue(prompt.as_text, [], count)
        return Continuation(prompt=prompt.name, is_public=prompt.is_public, steps=steps) if steps else None

    async def _follow(self, prompt: Prompt, expected: list[Step]) -> _Count | None:
        tokens = [step.likely[0] for step in expected]
        start = await self._start_of(prompt)
        if isinstance(start, list) and isinstance(tokens[0], str):  # the reference named no ids
            start = prompt.as_text
        done = differences = 0
        window = len(tokens)
        while done < len(tokens) and differences < _MOST_DIFFERENCES:
            window = min(window, len(tokens) - done)
            if (steps := await self._continue(start, tokens[:done], window)) is None:
                return None
            same = next((n for n, step in enumerate(steps) if step.likely[0] != tokens[done + n]), len(steps))
            done += same
            if steps and same == len(steps):
                window *= 2
                continue
            if steps and _derails(steps[same:], expected[done:]):  # no rounding does that
                return _Count(done - differences, len(tokens), has_derailed=True)
            tied = expected[done].likely[: expected[done].tied]
            if not (steps and steps[same].likely[0] in tied):
                differences += 1
            done += 1
            window = _FIRST_WINDOW
        return _Count(done - differences, done)

    async def _start_of(self, prompt: Prompt) -> list[int] | str:
        content: Any = prompt.content
        if isinstance(content[0], int):
            return list(content)
        return await self._as_prompt(content) or prompt.as_text

    async def _continue(self, start: list[int] | str, said: list[Token], count: int) -> list[Step] | None:
        as_ids = isinstance(start, list) and all(isinstance(token, int) for token in said)
        prompt = [*start, *said] if as_ids else f"{start}{''.join(map(str, said))}"
        request = {"prompt": prompt, "max_tokens": max(count, _TOKENS_PER_CHARACTER), "temperature": 0}
        # Some speculative decoders give no log-probabilities.
        detail = {"return_tokens_as_token_ids": True} if as_ids else {}
        for options in ({"logprobs": _ALTERNATIVES, **detail}, {"return_token_ids": True} if as_ids else {}):
            choice = await self._client.post_json("/v1/completions", request | options, "choices", 0)
            if isinstance(choice, dict):
                return _steps(choice)[:count]
        return None


def _derails(ours: list[Step], theirs: list[Step]) -> bool:
    """At a difference. Rounding swaps likely tokens, and a fault picks one that neither side would share."""
    our_likely, their_likely = ours[0].likely, theirs[0].likely
    if len(our_likely) > 1 or len(their_likely) > 1:
        return theirs[0].is_sure and our_likely[0] not in their_likely and their_likely[0] not in our_likely
    written, expected = ([step.likely[0] for step in steps] for steps in (ours, theirs))
    return min(len(written), len(expected)) >= _WORDS_TO_TELL and set(written).isdisjoint(expected)


def _steps(choice: dict[str, Any]) -> list[Step]:
    detail = choice.get("logprobs") or {}
    if content := detail.get("content"):  # some engines answer in the form of the chat API
        tops = (
            {each["token"]: each["logprob"] for each in step.get("top_logprobs") or ()} for step in content
        )
        return [_step(step["token"], top) for step, top in zip(content, tops, strict=True)]
    if tokens := detail.get("tokens"):
        listed = detail.get("top_logprobs") or [{}] * len(tokens)
        tops = ({_token(name): value for name, value in (top or {}).items()} for top in listed)
        return [_step(_token(token), top) for token, top in zip(tokens, tops, strict=False)]
    bare = choice.get("token_ids") or re.findall(r"\s*\S+", str(choice.get("text") or ""))
    return [Step([token]) for token in bare]


def _token(name: str) -> Token:
    return int(name.removeprefix("token_id:")) if re.fullmatch(r"token_id:\d+", name) else name


def _step(chosen: Token, top: dict[Token, float | None]) -> Step:
    known = {token: value for token, value in top.items() if value is not None}
    others = sorted(known.keys() - {chosen}, key=known.__getitem__, reverse=True)
    tied = sum(known.get(chosen, 0) - known[token] <= _TIE for token in others)
    return Step([chosen, *others], 1 + tied, known.get(chosen, 0) >= _SURE)
