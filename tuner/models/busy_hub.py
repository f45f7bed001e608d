"""Waits out a hub's rate limit or passing fault, for a bounded time."""

import contextlib
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

Answer = TypeVar("Answer")
_RATE_LIMIT = 429
_PASSING = (408, _RATE_LIMIT, 500, 502, 503, 504)
_LONGEST_PAUSE_S = _LONGEST_FAULT_S = _SILENCE_S = 30.0


class HubBusy(Exception):
    """The hub turned a request away that it may take later."""

    def __init__(self, status: int, wait_s: float = 0.0) -> None:
        self.is_rate_limit, self.wait_s = status == _RATE_LIMIT, wait_s
        what = "the hub's rate limit was reached" if self.is_rate_limit else "the hub is failing"
        self.cause = f"{what} (HTTP {status})"
        asked = f", and it asks to wait {wait_s:.0f} s" if wait_s else ""
        super().__init__(self.cause + asked)

    def advice(self, token: str) -> str:
        if self.is_rate_limit:
            return f"Try again later, or set {token}, since an account has a higher limit."
        return "Try again later."


def patiently(
    ask: Callable[[], Answer], patience_s: float, on_wait: Callable[[str], None] = lambda text: None
) -> Answer:
    """Repeats `ask`, once a client's waiting is taken over. The pauses add up to `patience_s` at most."""
    waited_s, pause_s = 0.0, 1.0
    while True:
        try:
            return ask()
        except HubBusy as busy:
            wait_s = max(busy.wait_s, pause_s)
            is_known_to_end = busy.is_rate_limit or busy.wait_s
            if waited_s + wait_s > (patience_s if is_known_to_end else min(patience_s, _LONGEST_FAULT_S)):
                raise
            on_wait(f"waiting {wait_s:.0f} s, since {busy}")
        time.sleep(wait_s)
        waited_s, pause_s = waited_s + wait_s, min(2 * pause_s, _LONGEST_PAUSE_S)


def take_over_from_hugging_face() -> None:
    """Its client's back-off covers only some calls and has no upper limit."""
    import huggingface_hub as hub

    usual = hub.get_session()
    hooks: dict[str, list[Callable[..., Any]]] = {
        "request": [*usual.event_hooks["request"], _limit_silence],
        "response": [*usual.event_hooks["response"], _raise_if_busy],
    }
    hub.set_client_factory(lambda: type(usual)(event_hooks=hooks, follow_redirects=True, timeout=None))


def take_over_from_modelscope() -> None:
    """Its listings wait in urllib3 for as long as the hub likes, with no setting to bound that."""
    from urllib3.util import Retry

    usual = Retry.sleep

    def sleep(self: Retry, response: Any = None) -> None:
        if response is not None and response.status in _PASSING:
            raise HubBusy(response.status, wait_asked_s(response.headers))
        usual(self, response)

    Retry.sleep = sleep  # type: ignore[method-assign]


def _limit_silence(request: Any) -> None:
    limits = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {step: limit_s or _SILENCE_S for step, limit_s in limits.items()}


def _raise_if_busy(response: Any) -> None:
    if response.status_code in _PASSING:
        raise HubBusy(response.status_code, wait_asked_s(response.headers))


def wait_asked_s(headers: Mapping[str, str]) -> float:
    """By Retry-After, in seconds or as a date, and by each RateLimit quota that is used up."""
    waits = [float(each) for each in re.findall(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))]
    after = headers.get("retry-after", "").strip()
    with contextlib.suppress(ValueError):
        waits.append(
            float(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
        )
    return max([0.0, *waits])


def busy_behind(error: BaseException) -> HubBusy | None:
    """ModelScope's client retries each file by itself, and gives up with errors of several forms."""
    if isinstance(error, HubBusy):
        return error
    if retried := re.search(r"too many (\d+) error responses", str(error)):
        return HubBusy(int(retried[1]))
    if (status := getattr(error, "status_code", None)) in _PASSING:
        return HubBusy(status, getattr(error, "retry_after", None) or 0.0)
    causes = [error.__cause__, *getattr(error, "failed_files", {}).values()]
    return next(filter(None, (busy_behind(each) for each in causes if isinstance(each, BaseException))), None)
