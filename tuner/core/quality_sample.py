"""What a launch found of a config's quality, and how that compares with the baseline's."""

import json
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

from tuner.core.record import Record

Match = Literal["auto", "exact", "contains", "number", "choice", "json"]
Token = int | str  # its id, where the engine gives one

UNANSWERED = "-"


class Step(NamedTuple):
    likely: list[Token]  # from the chosen one down
    tied: int = 1  # how many of those are as good as tied
    is_sure: bool = True  # false where very many tokens would do, as at a name in a story


def _from_text(steps: Any) -> Any:
    return json.loads(steps) if isinstance(steps, str) else steps


class Continuation(Record):
    """A greedy answer that other configs are held against."""

    prompt: str  # its name
    is_public: bool  # the prompt is one of the tuner's, and not the user's
    # On one line, or result.json would have thousands more.
    steps: Annotated[list[Step], BeforeValidator(_from_text), PlainSerializer(json.dumps, when_used="json")]


class QualitySample(Record):
    basis: str  # what was asked, as `Gate.basis`
    right: str | None = None  # a 1, a 0 or UNANSWERED for each question
    unanswered: int = 0  # questions
    cut_short: int = 0  # wrong answers that ran into max_tokens
    number: float | None = None  # that the user's scorer gave
    text: list[Continuation] = []  # of a reference
    against: str | None = None  # a digest of the text that it was held against
    agreed: list[tuple[int, int]] = []  # for each answer, the tokens that agree and those compared
    derailed: int = 0  # answers that turned to nonsense
    error: str | None = None  # why it has no score
