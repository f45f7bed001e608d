import asyncio
import json

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.studies import point
from tuner.load.client import Client, Reply
from tuner.load.curve import next_level
from tuner.load.prompts import Prompts
from tuner.load.summary import percentile, summarize


@given(st.lists(st.floats(0, 1e6), min_size=1), st.floats(0, 1))
def test_percentiles_agree_with_numpy(values, share):
    assert percentile(sorted(values), share) == pytest.approx(numpy.quantile(values, share), abs=1e-6)


@given(st.integers(1, 64), st.integers(1, 8), st.floats(0.01, 100), st.integers(1, 50))
def test_throughput_is_per_device_whatever_the_number_of_requests(users, devices, lifetime, requests):
    reply = Reply(sent_at=0, ended_at=lifetime, chunk_times=[lifetime / 2, lifetime], tokens=11)
    metrics = summarize([reply] * requests, users, devices)
    assert metrics["throughput"] == pytest.approx(11 * users / lifetime / devices, rel=1e-4)
    assert metrics["tpot_p95_ms"] == pytest.approx(lifetime / 2 / 10 * 1000, rel=1e-4)


def test_prompts_have_the_length_asked_and_share_no_start():
    prompts = Prompts(20, 1000, seed=1)
    drawn = [prompts.next() for _ in range(500)]
    assert {len(prompt) for prompt in drawn} == {20}
    assert len({tuple(prompt[:4]) for prompt in drawn}) == 500
    assert max(map(max, drawn)) < 1000


@pytest.mark.parametrize(
    ("slo", "levels"),
    [({}, [1, 4, 16, 64, 256]), ({"e2e_p95_ms": 50}, [1, 4, 16, 64, 32, 45]), ({"e2e_p95_ms": 0.5}, [1])],
)
def test_auto_climbs_to_the_knee_or_the_edge_of_the_slo(slo, levels):
    curve = []
    while users := next_level("auto", curve, slo):
        curve.append(point(min(users, 40), latency=users, users=users))
    assert [each.concurrency for each in curve] == levels


def complete(*events):
    async def answer(reader, writer):
        await reader.readuntil(b"}}")
        writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + "".join(events).encode())
        writer.close()

    async def ask():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            client = Client(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "m", None, lambda: None)
            reply = await client.complete([1], 5)
            await client.close()
            return reply

    return asyncio.run(ask())


def event(**content):
    return f"data: {json.dumps(content, ensure_ascii=False)}\r\n\r\n"


def test_tokens_are_counted_from_usage_and_proxies_are_ignored(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    chunk = event(choices=[{"text": "a\u2028b"}])
    reply = complete(
        ": ping\n\n", chunk, chunk, event(choices=[], usage={"completion_tokens": 5}), "data: [DONE]"
    )
    assert (reply.error, reply.tokens, len(reply.chunk_times)) == (None, 5, 2)


@pytest.mark.parametrize("ending", ["", event(error={"message": "died"}) + "data: [DONE]\n\n", "data: {cut"])
def test_a_broken_stream_is_an_error(ending):
    assert complete(event(choices=[{"text": "a"}]), ending).error
