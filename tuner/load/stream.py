"""Reads one answer, and notes when its tokens came."""

import json
import re
from array import array
from dataclasses import dataclass, field
from typing import Any

import orjson

from tuner.load.request import UNKNOWN_LENGTH, PromptLength

_INPUT_TOKENS = re.compile(rb'"(?:prompt|total)_tokens":\s*(\d+)')


@dataclass(slots=True)
class Reply:
    """Times are on the monotonic clock, which all of a host's processes share."""

    sent_at: float
    ended_at: float = 0.0
    first_at: float | None = None
    last_at: float = 0.0
    gaps: "array[float]" = field(default_factory=lambda: array("f"))
    tokens: int = 0
    first_tokens: int = 1  # how many came in the first chunk
    prompt_tokens: int | None = None
    expected: PromptLength = UNKNOWN_LENGTH
    asked_tokens: int = 0
    from_usage: bool = False
    error: str | None = None
    status: int | None = None
    choices: int = 1  # that were written side by side
    inputs: int = 0  # that were embedded or ranked. Its tokens are then theirs.
    paused_s: float = 0.0  # the think time before it
    ends_session: bool = True
    held_s: float = 0.0  # past its time in a trace, by the session's last answer

    @property
    def lifetime(self) -> float:
        return self.ended_at - self.sent_at


def read_whole(body: bytes, reply: Reply, inputs: int) -> None:
    """An answer of vectors or scores. Parsing its thousands of numbers would only slow the client."""
    if b'"embedding' not in body and b'score"' not in body:
        reply.error = f"an answer with no embedding or score: {body[:300].decode(errors='replace')}"
    elif usage := _INPUT_TOKENS.search(body, max(0, body.rfind(b'"usage"'))):
        reply.tokens = int(usage[1])
        reply.from_usage = True
        reply.prompt_tokens = round(reply.tokens / inputs)
    reply.inputs = inputs
    reply.tokens = reply.tokens or inputs


def _parsed(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # a token may be half a character
        return json.loads(data.decode(errors="replace"))


class StreamReader:
    """Parses server-sent events from bytes that may be cut anywhere."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._unfinished = b""
        self._finished = False
        self._empty_times: list[float] = []

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._read_data(line[5:].strip(), now)
            elif line.startswith((b"error:", b"{")):
                self._fail(f"not a stream of events: {line[:300].decode(errors='replace')}")

    def close(self, now: float) -> None:
        self.feed(b"\n", now)
        reply = self._reply
        if reply.first_at is None:
            # Special tokens have no text, and a forced answer may hold nothing else.
            for at in self._empty_times:
                self._note_token(at)
        if not self._finished or reply.first_at is None:
            self._fail("the stream ended before its answer did")
        reply.tokens = reply.tokens or len(reply.gaps) + 1

    def _read_data(self, data: bytes, now: float) -> None:
        if data == b"[DONE]":
            self._finished = True
        elif data:
            try:
                self._read_event(_parsed(data), now)
            except (ValueError, LookupError, TypeError, AttributeError):
                self._fail(f"a malformed event: {data[:300].decode(errors='replace')}")

    def _read_event(self, event: dict[str, Any], now: float) -> None:
        reply = self._reply
        if event.get("error") or event.get("object") == "error":
            self._fail(f"an error in the stream: {json.dumps(event.get('error') or event)[:500]}")
            return
        before = reply.tokens
        if usage := event.get("usage"):
            reply.tokens = int(usage.get("completion_tokens") or before)
            reply.prompt_tokens = usage.get("prompt_tokens")
            reply.from_usage = True
        if event.get("choices"):
            self._read_choice(event["choices"][0], before, now)

    def _read_choice(self, choice: dict[str, Any], before: int, now: float) -> None:
        """`before` is the count of tokens before this event."""
        reply = self._reply
        ending = choice.get("finish_reason")
        self._finished |= bool(ending)
        if ending in ("error", "abort"):
            self._fail(f"the server ended the answer with '{ending}'")
        delta = choice.get("delta") or {}
        has_output = choice.get("text") or any(value for key, value in delta.items() if key != "role")
        # A running count also reveals a token that is only part of a character.
        if has_output or (reply.tokens > before and (before or not ending)):
            if reply.first_at is None:
                reply.first_tokens = reply.tokens or 1
            self._note_token(now)
        elif reply.first_at is None and "role" not in delta:
            self._empty_times.append(now)

    def _note_token(self, now: float) -> None:
        reply = self._reply
        if reply.first_at is None:
            reply.first_at = now
        else:
            reply.gaps.append(now - reply.last_at)
        reply.last_at = now

    def _fail(self, error: str) -> None:
        self._reply.error = self._reply.error or error
