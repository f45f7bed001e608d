"""Holds the server's count of each prompt against the length that the report gives for it."""

from collections.abc import Sequence
from statistics import fmean

from tuner.load.request import UNKNOWN_LENGTH, PromptLength
from tuner.load.stream import Reply
from tuner.workload.recorded import Recorded, tokens_in

# Made-up text is sized by two probe requests, which is not exact.
_MADE_UP_SHARE, _MADE_UP_SLACK = 0.8, 8
# How many times as many tokens the tokenizer behind a log may have counted.
_OTHER_TOKENIZER, _OTHER_TOKENIZER_BEYOND_ASCII = 4, 12


class Truncated(Exception):
    """The server read or wrote less than the report would say, so its figures would flatter it."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


def of_made_up(tokens: float, beside: int = 0) -> PromptLength:
    """`beside` is for the request's tools, which a chat template may leave out."""
    return PromptLength(tokens + beside, tokens * _MADE_UP_SHARE - _MADE_UP_SLACK)


def of_own(turn: Recorded) -> PromptLength:
    """Only a recorded count of text sets a least. An estimate, or what an image costs, may be far off."""
    if turn.input_tokens is None:
        return UNKNOWN_LENGTH if turn.has_media else PromptLength(turn.prompt_tokens / turn.inputs)
    of_text = 0 if turn.has_media else turn.input_tokens - turn.most_template_tokens - tokens_in(turn.tools)
    spread = _OTHER_TOKENIZER if turn.text.isascii() else _OTHER_TOKENIZER_BEYOND_ASCII
    return PromptLength(turn.input_tokens / turn.inputs, max(0, of_text) / spread / turn.inputs)


def mean_counts(replies: Sequence[Reply]) -> tuple[float, PromptLength] | None:
    """The server's count and what was expected, over the requests that have both."""
    known = [each for each in replies if each.prompt_tokens and each.expected.reported and not each.error]
    if not known:
        return None
    reported, least = fmean(r.expected.reported for r in known), fmean(r.expected.least for r in known)
    return fmean(each.prompt_tokens or 0 for each in known), PromptLength(reported, least)


def check(replies: Sequence[Reply]) -> None:
    if means := mean_counts(replies):
        counted, expected = means
        if counted < expected.least:
            raise Truncated(
                f"the server counted {counted:,.0f} tokens a prompt, where the workload has "
                f"{expected.reported:,.0f}",
                "Look for a setting or a chat template that cuts prompts. If a log's text was masked, "
                "name that field in ignore_fields, and made-up text of the recorded lengths is sent.",
            )
