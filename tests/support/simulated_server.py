"""A server and a clock that exist only in the test, so that every time is exact and nothing is waited for."""

import asyncio
import json
import selectors
from dataclasses import dataclass, field
from unittest import mock

import httpx

import tuner


class Clock:
    def __init__(self):
        self.now = 1000.0


class _SkippingSelector(selectors.DefaultSelector):
    """Where the event loop would wait for a timer, the clock moves on to it."""

    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self._clock.now += timeout
        return super().select(0)


class _Stream(httpx.AsyncByteStream):
    def __init__(self, events):
        self._events = events

    async def __aiter__(self):
        async for event in self._events:
            yield f"data: {json.dumps(event)}\n\n".encode()


@dataclass
class SimulatedServer:
    ttft_s: float = 0.005
    token_s: float = 0.0
    slots: int = 1000
    knows_cache_salt: bool = False
    clock: Clock = field(default_factory=Clock)
    requests: list[dict] = field(default_factory=list)  # each body, and `at` which time it came

    def bench(self, workload, **options):
        """`tuner.bench`, with all of the load client but its sockets."""
        self._free_slots = asyncio.Semaphore(self.slots)
        loop = asyncio.SelectorEventLoop(_SkippingSelector(self.clock))
        with (
            mock.patch("time.monotonic", lambda: self.clock.now),
            mock.patch("time.thread_time", lambda: 0.0),
            mock.patch("uvloop.run", loop.run_until_complete),
            mock.patch("tuner.load.client.AiohttpTransport", lambda **_: httpx.MockTransport(self._answer)),
        ):
            try:
                return tuner.bench("127.0.0.1:1", workload, processes=1, **options)
            finally:
                loop.run_until_complete(loop.shutdown_asyncgens())
                loop.close()

    def _answer(self, request):
        if request.url.path == "/v1/models":
            return httpx.Response(200, json={"data": [{"id": "m"}]})
        if request.url.path == "/openapi.json" and self.knows_cache_salt:
            schema = {"properties": {"cache_salt": {"type": "string"}}}
            return httpx.Response(200, json={"components": {"schemas": {"ChatCompletionRequest": schema}}})
        if not request.url.path.endswith("/completions"):
            return httpx.Response(404)
        body = json.loads(request.content)
        self.requests.append(body | {"at": self.clock.now})
        return httpx.Response(200, stream=_Stream(self._events(body["max_tokens"])))

    async def _events(self, tokens):
        async with self._free_slots:
            for index in range(tokens):
                await asyncio.sleep(self.token_s if index else self.ttft_s)
                ending = "length" if index == tokens - 1 else None
                choice = {"text": "x", "finish_reason": ending}
                yield {"choices": [choice], "usage": {"completion_tokens": index + 1}}
