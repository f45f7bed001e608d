"""How many tokens a server should count in a prompt, and what to say where it counts others."""

from collections.abc import Sequence
from statistics import fmean

from tuner.load.prompt_counts import mean_counts
from tuner.load.request import UNKNOWN_LENGTH, PromptLength
from tuner.load.stream import Reply
from tuner.workload.recorded import Recorded, tokens_in

# Made-up text is sized by two probe requests, which is not exact.
_MADE_UP_SHARE = 0.8
_MADE_UP_SLACK = 8
_MADE_UP_TOLERANCE = 0.02
# How many times as many tokens the tokenizer behind a log may have counted.
_OTHER_TOKENIZER = 4
_OTHER_TOKENIZER_BEYOND_ASCII = 12
# A file's lengths are estimates, or by another tokenizer and template.
_FILE_TOLERANCE = 0.25
_FILE_SLACK_TOKENS = 64


def of_made_up(tokens: float, beside: int = 0) -> PromptLength:
    """`beside` is for the request's tools, which a chat template may leave out."""
    return PromptLength(tokens + beside, tokens * _MADE_UP_SHARE - _MADE_UP_SLACK)


def of_recorded(turn: Recorded) -> PromptLength:
    """Only a recorded count of text sets a least. An estimate, or what an image costs, may be far off."""
    if turn.input_tokens is None:
        return UNKNOWN_LENGTH if turn.has_media else PromptLength(turn.prompt_tokens / turn.inputs)
    of_text = 0 if turn.has_media else turn.input_tokens - turn.most_template_tokens - tokens_in(turn.tools)
    spread = _OTHER_TOKENIZER if turn.text.isascii() else _OTHER_TOKENIZER_BEYOND_ASCII
    return PromptLength(turn.input_tokens / turn.inputs, max(0, of_text) / spread / turn.inputs)


def caveat_on_made_up(answered: Sequence[Reply], asked: tuple[int, int]) -> str | None:
    counts = [reply.prompt_tokens for reply in answered if reply.prompt_tokens]
    least = asked[0] * (1 - _MADE_UP_TOLERANCE) - 1
    most = asked[1] * (1 + _MADE_UP_TOLERANCE) + 1
    if not counts or least <= fmean(counts) <= most:
        return None
    seen = f"Prompts came to {fmean(counts):.0f} tokens, not what was asked"
    cause = "the chat template or the tokenizer adds its own"
    return f"{seen}: {cause}. Ask for longer prompts, or use the completions API."


def caveat_on_recorded(answered: Sequence[Reply]) -> str | None:
    means = mean_counts(answered)
    if means is None:
        return None
    counted, (reported, _) = means
    if abs(counted - reported) <= max(_FILE_TOLERANCE * reported, _FILE_SLACK_TOKENS):
        return None
    seen = f"Prompts came to {counted:,.0f} tokens, not the {reported:,.0f} that the file suggests"
    cause = "this model's tokenizer or chat template counts them otherwise"
    return f"{seen}: {cause}. The figures are of {counted:,.0f}."
