"""Chat messages, from OpenAI's form or ShareGPT's."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tuner.workload.files.fields import Malformed

Message = dict[str, Any]

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("human", "prompter", "observation"), "user"),
}
_SENT_KEYS = ("tool_calls", "tool_call_id", "name", "function_call", "reasoning_content", "reasoning")
_PART_TYPES = {"input_text": "text", "output_text": "text", None: "text"}
_NOT_A_MESSAGE = "each message needs a 'role' and a 'content' (or 'from' and 'value')."


def read_message(turn: Any, line: int) -> Message:
    role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    if not isinstance(role, str):
        raise Malformed(line, _NOT_A_MESSAGE)
    content = _content(turn.get("content", turn.get("value", _text_of_parts(turn))), line)
    name = role.strip().lower()
    if name not in _ROLES:
        advice = "Use system, user (or human) or assistant (or gpt)."
        raise Malformed(line, f"'{name[:30]}' is not a role. {advice}")
    rest = {key: turn[key] for key in _SENT_KEYS if turn.get(key) is not None}
    is_a_call = "tool_calls" in rest or "function_call" in rest
    return {"role": _ROLES[name], "content": content if is_a_call else content or "", **rest}


def _text_of_parts(turn: dict[str, Any]) -> str | None:
    """As OpenTelemetry writes a message."""
    if not isinstance(parts := turn.get("parts"), list):
        return None
    said = (
        part.get("content") or part.get("response") or part if isinstance(part, dict) else part
        for part in parts
    )
    return "\n".join(each if isinstance(each, str) else json.dumps(each) for each in said)


def _content(written: Any, line: int) -> str | list[dict[str, Any]] | None:
    if written is None or isinstance(written, str):
        return written
    if isinstance(written, list) and all(isinstance(part, dict) for part in written):
        return [part | {"type": _PART_TYPES.get(part.get("type"), part.get("type"))} for part in written]
    raise Malformed(line, _NOT_A_MESSAGE)


def unsent_keys(turn: dict[str, Any]) -> set[str]:
    return turn.keys() - {"role", "from", "content", "value", "parts", *_SENT_KEYS}


def text_of(message: Message) -> str:
    """All of it that the model reads or wrote as text."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(str(part.get("text", "")) for part in content)
    if len(message) <= 2:
        return text
    calls = (call.get("function") for call in message.get("tool_calls") or () if isinstance(call, dict))
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    return f"{reasoning}{text}{''.join(map(json.dumps, calls))}"


def images_in(message: Message) -> Iterator[str]:
    """Their URLs, which may hold the image itself."""
    content = message.get("content")
    for part in content if isinstance(content, list) else ():
        if image := part.get("image_url"):
            yield str(image.get("url") if isinstance(image, dict) else image)


def requests_in(messages: list[Message]) -> list[int]:
    """Where each request of a conversation ends: before an answer, or with the last message."""
    roles = [message["role"] for message in messages]
    return [
        end
        for end, (role, following) in enumerate(pairwise([*roles, "assistant"]), 1)
        if role in ("user", "tool", "function") and following == "assistant"
    ]
