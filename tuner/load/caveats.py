"""What a reader should know before trusting a level's figures: what was seen, why, and what to do."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from tuner.core.metrics import thin_percentiles
from tuner.load.length import FEWEST_LIFETIMES
from tuner.load.sender import Traffic
from tuner.load.steadiness import change_of_pace
from tuner.load.stream import Reply
from tuner.load.window import Window

CLIENT_BOUND = "client_bound"
UNSTEADY = "unsteady"
SHORT_OUTPUT = "short_output"
# A request passes through the client's event loop about this often before its first token is timed.
_LOOP_TURNS = 3
_HARMLESS_MS = 5.0
_HARMLESS_SHARE = 0.05
_SATURATED = 0.9
_SHORT_SHARE = 0.02  # of the answers


def client_lag_ms(window: Window) -> float:
    return 1000 * fmean(window.lags or [0.0])


def caveats(
    window: Window, traffic: Traffic, metrics: Mapping[str, float], stray_error: str | None
) -> dict[str, str]:
    found = dict(_about_falling_behind(window, metrics)) | dict(_about_the_sample(window, traffic))
    if stray_error:
        found["stray_error"] = f"One earlier request failed, and that step was repeated: {stray_error}"
    answered = [reply for reply in window.replies if reply.error is None]
    found |= _about_replies(window, answered)
    return found | traffic.prompts.caveats(answered, traffic.endpoint)


def _about_falling_behind(window: Window, metrics: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    if metrics.get("queue_growth"):
        yield "overloaded", "The server does not keep up with this load, so no higher one is tried."
    lag_ms, share = client_lag_ms(window), window.client_cpu_share
    harmless_ms = max(_HARMLESS_MS, _HARMLESS_SHARE * metrics.get("ttft_p50_ms", 0))
    if _LOOP_TURNS * lag_ms > harmless_ms or share > _SATURATED:
        seen = f"The load client lagged by {lag_ms:.1f} ms on average, at {share:.0%} of a core per process"
        yield CLIENT_BOUND, f"{seen}, so latencies read high and throughput low. Give it free cores."


def _about_the_sample(window: Window, traffic: Traffic) -> Iterator[tuple[str, str]]:
    lifetimes = window.seconds / fmean(reply.lifetime for reply in window.replies)
    holds_one_load = not (traffic.batch or traffic.speed)
    if holds_one_load and not window.is_brief and lifetimes < FEWEST_LIFETIMES * 0.9:
        lasted = f"The level lasted {lifetimes:.1f} request lifetimes"
        yield "too_short", f"{lasted}, and a steady state needs {FEWEST_LIFETIMES}. Measure longer."
    change = change_of_pace(window.replies, 0.5, at_a_rate=bool(traffic.rate))
    if holds_one_load and change and not window.queue_growth():
        seen = f"Requests took {change:.2f}x as long in the level's second half as in its first"
        yield UNSTEADY, f"{seen}, so its figures are those of neither. Measure longer."
    answered = sum(reply.error is None for reply in window.replies)
    if thin := thin_percentiles(answered):
        yield "few_requests", f"{answered} requests are too few for {', '.join(thin)}. Measure more."


def _about_replies(window: Window, answered: Sequence[Reply]) -> Iterator[tuple[str, str]]:
    if errors := Counter(reply.error for reply in window.replies if reply.error):
        failed = f"{errors.total()} of {len(window.replies)} requests failed"
        yield "errors", f"{failed}, such as with: {errors.most_common(1)[0][0]}"
    short = sum(reply.tokens < reply.asked_tokens for reply in answered)
    if any(not reply.from_usage for reply in answered):
        yield "no_usage", "The server sent no usage, so each chunk, or each input, was counted as one token."
    elif short > _SHORT_SHARE * len(answered):
        cause = "the server does not honour ignore_eos"
        yield SHORT_OUTPUT, f"{short} answers were shorter than asked: {cause}."
    has_long_answers = any(reply.tokens > 1 and not reply.inputs for reply in answered)
    if has_long_answers and not any(reply.gaps for reply in answered):
        seen = "Each answer came in one chunk, so there is no TPOT or ITL"
        yield "not_streamed", f"{seen}. Is a proxy buffering?"
