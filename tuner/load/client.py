"""Streams completions from an OpenAI-compatible server, and times them."""

import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import httpx
from httpx_aiohttp import AiohttpTransport


@dataclass
class Reply:
    sent_at: float
    ended_at: float = 0.0
    chunk_times: list[float] = field(default_factory=list)
    tokens: int = 0
    error: str | None = None
    status: int | None = None


class Client:
    def __init__(self, url: str, model: str, api_key: str | None, on_token: Callable[[], None]) -> None:
        self._model = model
        self._on_token = on_token
        # httpx's own transport falls seconds behind at a few hundred streams. Idle connections are
        # dropped before uvicorn's five seconds, so that none is closed under a request.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            transport=AiohttpTransport(limits=limits, verify=url.startswith("https"), trust_env=False),
            timeout=None,
            trust_env=False,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def is_healthy(self) -> bool:
        return await self._get("/health") is not None

    async def version(self) -> str | None:
        response = await self._get("/version")
        try:
            return str(response.json()["version"]) if response else None
        except (ValueError, LookupError, TypeError):
            return None

    async def _get(self, path: str) -> httpx.Response | None:
        try:
            response = await self._http.get(path, timeout=10)
        except httpx.HTTPError:
            return None
        return response if response.is_success else None

    async def complete(self, prompt: list[int], output_tokens: int) -> Reply:
        request = {
            "model": self._model,
            "prompt": prompt,
            "max_tokens": output_tokens,
            "ignore_eos": True,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        reply = Reply(sent_at=time.perf_counter())
        try:
            async with self._http.stream("POST", "/v1/completions", json=request) as response:
                reply.status = response.status_code
                if response.is_success:
                    await self._read_stream(response, reply)
                else:
                    body = (await response.aread()).decode(errors="replace")
                    reply.error = f"HTTP {response.status_code}: {body[:500]}"
        except (httpx.HTTPError, ValueError) as error:
            reply.error = f"{type(error).__name__}: {error}"
        reply.ended_at = time.perf_counter()
        return reply

    async def _read_stream(self, response: httpx.Response, reply: Reply) -> None:
        finished = False
        async for line in _lines(response):
            data = line.removeprefix(b"data:").strip()
            if data == b"[DONE]":
                finished = True
            elif line.startswith(b"data:") and data:
                finished |= self._read_event(json.loads(data), reply)
        if not (finished and reply.chunk_times):
            reply.error = reply.error or "the stream ended before its answer did"
        reply.tokens = reply.tokens or len(reply.chunk_times)

    def _read_event(self, event: Any, reply: Reply) -> bool:
        """Notes one event, and says whether it ends the answer."""
        if not isinstance(event, dict) or "error" in event:
            reply.error = f"error in the stream: {json.dumps(event)[:500]}"
            return False
        reply.tokens = (event.get("usage") or {}).get("completion_tokens") or reply.tokens
        if not event.get("choices"):
            return False
        # A token that is part of a character has no text yet, and is a token all the same.
        reply.chunk_times.append(time.perf_counter())
        self._on_token()
        return bool(event["choices"][0].get("finish_reason"))


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """Unlike httpx's own, it does not also split at a Unicode line separator inside a token."""
    unfinished = b""
    async for data in response.aiter_bytes():
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            yield line
    yield unfinished
