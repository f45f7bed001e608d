"""Puts the user's questions to an engine."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from tuner.core.quality_sample import UNANSWERED, QualitySample
from tuner.core.traffic import Api
from tuner.load.client import Client
from tuner.load.request import ROUTES, body_for
from tuner.quality.matching import is_right
from tuner.quality.questions import Question
from tuner.quality.task import QualityTask

Item = TypeVar("Item")
Found = TypeVar("Found")
_MAX_TOKENS = {"chat": 1024, "completions": 256}  # without a chat template, a model rarely stops by itself
_BYTES_PER_TOKEN, _TEMPLATE_TOKENS = 3, 64  # on the safe side
_SHORTEST_ANSWER = 16


async def each_of(
    items: Sequence[Item], ask: Callable[[Item], Awaitable[Found | None]], users: int
) -> list[Found | None]:
    """One that fails is asked again alone, since the others may have filled the cache."""
    slots = asyncio.Semaphore(users)

    async def in_turn(item: Item) -> Found | None:
        async with slots:
            return await ask(item)

    first = await asyncio.gather(*map(in_turn, items))
    return [await ask(item) if found is None else found for item, found in zip(items, first, strict=True)]


async def ask_questions(
    client: Client, task: QualityTask, api: Api, context: int | None, users: int
) -> QualitySample:
    """A plain prompt goes to the route that the workload uses."""

    async def ask(question: Question) -> tuple[bool, bool] | None:
        route: Api = "chat" if isinstance(question.content, list) or api == "chat" else "completions"
        choice = await client.post_json(ROUTES[route], _body(question, route, task, context), "choices", 0)
        if not isinstance(choice, dict):
            return None
        reply = str(choice.get("text") or (choice.get("message") or {}).get("content") or "")
        right = any(is_right(reply, answer, task.match) for answer in question.answers)
        right = right or (question.option is not None and is_right(reply, question.option, "exact"))
        return right, not right and route == "chat" and choice.get("finish_reason") == "length"

    marks = await each_of(task.questions, ask, users)
    if not any(marks):
        return QualitySample(basis=task.basis, error=f"it answered no question: {client.last_refusal}")
    return QualitySample(
        basis=task.basis,
        right="".join(UNANSWERED if mark is None else str(int(mark[0])) for mark in marks),
        unanswered=marks.count(None),
        cut_short=sum(mark[1] for mark in marks if mark),
    )


def most_tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS


def _body(question: Question, route: Api, task: QualityTask, context: int | None) -> dict[str, Any]:
    content, tokens = question.content, task.max_tokens or _MAX_TOKENS[route]
    if context and not question.has_images:  # vLLM refuses a request whose limit reaches past its context
        tokens = min(tokens, max(_SHORTEST_ANSWER, context - most_tokens_in(str(content))))
    asked = {"messages": content} if isinstance(content, list) else body_for(route, content)
    return {**asked, "temperature": 0, "max_tokens": tokens, **question.settings}
