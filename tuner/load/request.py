"""One request, as the load client sends it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tuner.core.traffic import POOLING_APIS, Api

ROUTES: dict[Api, str] = {
    "completions": "/v1/completions",
    "chat": "/v1/chat/completions",
    "embeddings": "/v1/embeddings",
    "rerank": "/v1/rerank",
}


class PromptLength(NamedTuple):
    """In tokens, of one input."""

    reported: float
    least: float = 0  # that a server which read all of it would count


UNKNOWN_LENGTH = PromptLength(0)


@dataclass(frozen=True, slots=True)
class Request:
    api: Api
    body: dict[str, Any]
    forced_tokens: int | None = None  # the answer's length. With none, it stops where it will.
    inputs: int = 1  # that it embeds or ranks
    think_s: float = 0.0  # after the previous turn's answer
    at_s: float = 0.0  # into a trace, as recorded
    is_private: bool = False  # its text is the user's, and no error may quote it
    expected: PromptLength = UNKNOWN_LENGTH

    @property
    def is_streamed(self) -> bool:
        return self.api not in POOLING_APIS

    def shortened(self, share: float) -> "Request":
        if not self.forced_tokens:
            return self
        return replace(self, forced_tokens=max(1, math.ceil(self.forced_tokens * share)))


def body_for(api: Api, prompt: Any) -> dict[str, Any]:
    """Of one prompt, which for chat is the user's only message."""
    if api == "chat":
        return {"messages": [{"role": "user", "content": prompt}]}
    if api == "rerank":
        return {"query": "what", "documents": [prompt]}
    return {"input" if api == "embeddings" else "prompt": prompt}
