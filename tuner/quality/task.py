"""What one launch is asked for the quality gate."""

from dataclasses import dataclass

from tuner.core.files import digest
from tuner.core.quality_sample import Continuation, Match
from tuner.quality.questions import Question


@dataclass(frozen=True)
class QualityTask:
    """With neither questions nor a command, it writes a reference text, or is held against one."""

    basis: str
    questions: tuple[Question, ...] = ()
    match: Match = "auto"
    max_tokens: int | None = None
    command: str | None = None
    folder: str | None = None  # where that runs
    timeout_s: float = 0
    context: int | None = None  # the shortest of any config
    reference: tuple[Continuation, ...] = ()
    can_wait: bool = False  # it is skipped if the config turns out far behind the front
    tokens_per_s: float = 0  # that the config has been measured to give, if this launch measures nothing

    @property
    def has_images(self) -> bool:
        return any(question.has_images for question in self.questions)


def text_digest(text: tuple[Continuation, ...] | list[Continuation]) -> str:
    return digest([each.steps for each in text])
