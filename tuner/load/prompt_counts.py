"""Holds the server's count of each prompt against the length that the report gives for it."""

from collections.abc import Sequence
from statistics import fmean

from tuner.load.request import PromptLength
from tuner.load.stream import Reply


class Truncated(Exception):
    """The server read or wrote less than the report would say, so its figures would flatter it."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


def mean_counts(replies: Sequence[Reply]) -> tuple[float, PromptLength] | None:
    """The server's count and what was expected, over the requests that have both."""
    known = [each for each in replies if each.prompt_tokens and each.expected.reported and not each.error]
    if not known:
        return None
    reported = fmean(each.expected.reported for each in known)
    least = fmean(each.expected.least for each in known)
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
