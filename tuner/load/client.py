"""Talks to an OpenAI-compatible server."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport

from tuner.load.privacy import without_text
from tuner.load.request import ROUTES, Request
from tuner.load.stream import Reply, StreamReader, read_whole

# The transport lets some of aiohttp's own errors through.
_TRANSPORT_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_SHORT_TIMEOUT_S = 10.0
_LONGEST_ANSWER_S = 1800.0
_STREAM = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_STOPS = {"stop", "stop_token_ids"}  # which may end even a forced answer


class Prepared(NamedTuple):
    request: Request
    encoded: httpx.Request


class ServerRefuses(Exception):
    """The server is no longer healthy, or failed every request of a level."""

    def __init__(self, error: str | None, status: int | None = None) -> None:
        super().__init__(error)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        return self.status is not None and 400 <= self.status < 500


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    silence_s: float | None = None  # a request fails after this long without a byte
    keeps_connections: bool = True


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.heard_at = 0.0
        self.last_refusal = ""  # of `post_json`, without the request's text
        # httpx's own transport falls seconds behind at a few hundred streams. Idle connections are
        # dropped before uvicorn's five seconds, so that none is closed under a request.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        authorization = {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
        self._http = httpx.AsyncClient(
            base_url=endpoint.url,
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity", **authorization},
            transport=AiohttpTransport(limits=limits, verify=endpoint.url.startswith("https")),
            timeout=httpx.Timeout(None, connect=60, read=endpoint.silence_s),
            trust_env=False,  # a proxy would be measured along with the server
        )
        # Parsing a URL takes longer than all else in building a request.
        self._urls = {api: httpx.URL(endpoint.url + route) for api, route in ROUTES.items()}

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, path: str) -> httpx.Response | None:
        """None if nothing answers."""
        try:
            return await self._http.get(path, timeout=_SHORT_TIMEOUT_S)
        except _TRANSPORT_ERRORS:
            return None

    async def get_json(self, path: str, *keys: str | int) -> Any:
        """What lies under `keys` in the answer, or None."""
        return _pick(await self.get(path), keys)

    async def post_json(self, path: str, body: dict[str, Any], *keys: str | int) -> Any:
        try:
            content = {"model": self.endpoint.model, **body}
            response = await self._http.post(path, json=content, timeout=_LONGEST_ANSWER_S)
        except _TRANSPORT_ERRORS as error:
            self.last_refusal = f"{type(error).__name__}: {error}"
            return None
        if not response.is_success:
            self.last_refusal = f"HTTP {response.status_code}: {without_text(response.text, body)[:300]}"
        self.heard_at = time.monotonic()
        return _pick(response, keys)

    async def is_ready(self) -> bool:
        return (response := await self.get("/health")) is not None and response.is_success

    async def is_alive(self) -> bool:
        """A server that has no /health says so with a 404, which a dead one can't."""
        return (response := await self.get("/health")) is not None and not response.is_server_error

    def prepare(self, request: Request) -> Prepared:
        """Encoding a long prompt takes milliseconds, so a trace does it before the request is due."""
        body = {"model": self.endpoint.model, **request.body}
        if request.is_streamed:
            body |= _STREAM
        if forced := request.forced_tokens:
            body |= {"max_tokens": forced, "ignore_eos": True}
            if body.get("min_tokens", 0) > forced:
                body["min_tokens"] = forced
        closing = {} if self.endpoint.keeps_connections else {"Connection": "close"}
        url = self._urls[request.api]
        encoded = self._http.build_request("POST", url, content=orjson.dumps(body), headers=closing)
        return Prepared(request, encoded)

    async def complete(self, request: Request) -> Reply:
        return await self.send(self.prepare(request))

    async def send(self, prepared: Prepared, scheduled_at: float | None = None) -> Reply:
        """Timed from `scheduled_at`, so that a late send counts as waiting, as it would for a user."""
        request, encoded = prepared
        reply = Reply(sent_at=scheduled_at or time.monotonic(), choices=request.body.get("n", 1))
        reply.expected = request.expected
        if request.forced_tokens and not request.body.keys() & _STOPS:
            reply.asked_tokens = request.forced_tokens
        try:
            response = await self._http.send(encoded, stream=True)
            try:
                await self._read(response, request, reply)
            finally:
                await response.aclose()
        except _TRANSPORT_ERRORS as error:
            reply.error = reply.error or f"{type(error).__name__}: {error}"
        reply.ended_at = time.monotonic()
        if reply.error and request.is_private:
            reply.error = without_text(reply.error, request.body)
        return reply

    async def _read(self, response: httpx.Response, request: Request, reply: Reply) -> None:
        reply.status = response.status_code
        if not response.is_success:
            body = " ".join((await response.aread()).decode(errors="replace").split())
            reply.error = f"HTTP {response.status_code}: {body[:500]}"
            return
        if not request.is_streamed:
            read_whole(await response.aread(), reply, request.inputs)
            self.heard_at = time.monotonic()
            return
        reader = StreamReader(reply)
        # The raw stream: httpx's layers of decoders cost more per token than parsing does.
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for data in response.stream:
            reader.feed(data, time.monotonic())
            if reply.last_at > self.heard_at:
                self.heard_at = reply.last_at
        reader.close(time.monotonic())


def _pick(response: httpx.Response | None, keys: tuple[str | int, ...]) -> Any:
    if response is None or not response.is_success:
        return None
    try:
        found = response.json()
        for key in keys:
            found = found[key]
    except (ValueError, LookupError, TypeError):
        return None
    return found
