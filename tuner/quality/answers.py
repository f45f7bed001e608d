"""An engine's answers to the user's questions, each marked right or wrong."""

from typing import Any, NamedTuple

from tuner.core.quality_sample import UNANSWERED, Match, QualitySample
from tuner.core.traffic import Api
from tuner.load.client import Client
from tuner.load.request import ROUTES, body_for
from tuner.quality.answer_match import is_right
from tuner.quality.questions import Question
from tuner.quality.requests import each_of, most_tokens_in
from tuner.quality.task import QualityTask

_MAX_TOKENS = {"chat": 1024, "completions": 256}  # without a chat template, a model rarely stops by itself
_SHORTEST_ANSWER = 16


class _Mark(NamedTuple):
    is_right: bool
    is_cut_short: bool  # and so may have been on its way to the right answer


async def ask_questions(
    client: Client, task: QualityTask, api: Api, context: int | None, users: int
) -> QualitySample:
    """A plain prompt goes to the route that the workload uses."""

    async def ask(question: Question) -> _Mark | None:
        route: Api = "chat" if isinstance(question.content, list) or api == "chat" else "completions"
        choice = await client.post_json(ROUTES[route], _body(question, route, task, context), "choices", 0)
        if not isinstance(choice, dict):
            return None
        reply = str(choice.get("text") or (choice.get("message") or {}).get("content") or "")
        if _answers(reply, question, task.match):
            return _Mark(is_right=True, is_cut_short=False)
        return _Mark(is_right=False, is_cut_short=route == "chat" and choice.get("finish_reason") == "length")

    marks = await each_of(task.questions, ask, users)
    if all(mark is None for mark in marks):
        return QualitySample(basis=task.basis, error=f"it answered no question: {client.last_refusal}")
    return QualitySample(
        basis=task.basis,
        right="".join(UNANSWERED if mark is None else str(int(mark.is_right)) for mark in marks),
        unanswered=marks.count(None),
        cut_short=sum(mark.is_cut_short for mark in marks if mark),
    )


def _answers(reply: str, question: Question, match: Match) -> bool:
    if any(
        is_right(reply, answer, match, has_decimal_commas=question.has_decimal_commas)
        for answer in question.answers
    ):
        return True
    return question.option is not None and is_right(reply, question.option, "exact")


def _body(question: Question, route: Api, task: QualityTask, context: int | None) -> dict[str, Any]:
    content, tokens = question.content, task.max_tokens or _MAX_TOKENS[route]
    if context and not question.has_images:  # vLLM refuses a request whose limit reaches past its context
        tokens = min(tokens, max(_SHORTEST_ANSWER, context - most_tokens_in(str(content))))
    asked = {"messages": content} if isinstance(content, list) else body_for(route, content)
    return {**asked, "temperature": 0, "max_tokens": tokens, **question.settings}
