import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.load.stream import Reply, StreamReader
from tuner.load.summary import summarize


def event(**content):
    return f"data: {json.dumps(content, ensure_ascii=False)}\r\n\r\n"


def text(words="a", **more):
    return event(choices=[{"text": words}], **more)


def delta(**content):
    return event(choices=[{"delta": content}])


def ending(tokens):
    return event(choices=[], usage={"completion_tokens": tokens}) + "data: [DONE]\n\n"


def read(*chunks):
    """Chunk n arrives n seconds after the request."""
    reply = Reply(sent_at=0, ended_at=len(chunks))
    reader = StreamReader(reply)
    for second, chunk in enumerate(chunks, 1):
        reader.feed(chunk.encode(), second)
    reader.close(len(chunks))
    return reply


@pytest.mark.parametrize(
    ("chunks", "ttft", "tpot"),
    [
        ([text(), text(), text(), ending(3)], 1, 1),
        ([": keep-alive\n\n", text(""), text("a\u2028b"), text(), ending(2)], 3, 1),
        (
            [
                delta(role="assistant", content=""),
                delta(reasoning_content="hm"),
                delta(content="a"),
                ending(2),
            ],
            2,
            1,
        ),
        ([delta(role="assistant"), delta(reasoning="hm"), delta(tool_calls=[{}]), delta(), ending(2)], 2, 1),
        ([text(), text("bcde"), text("fghi"), ending(9)], 1, 0.25),
        ([text(usage={"completion_tokens": n}) for n in (4, 8, 12)] + [ending(12)], 1, 0.25),
        ([text("", usage={"completion_tokens": n}) for n in (0, 1, 2)] + [ending(2)], 2, 1),
        ([text(""), text(""), ending(2)], 1, 1),
        ([text(), ending(1)], 1, None),
        ([text("all at once"), ending(3)], 1, None),
    ],
)
def test_tokens_are_timed_however_they_are_wrapped(chunks, ttft, tpot):
    metrics = summarize([read(*chunks)], 1, 1)
    assert metrics["error_rate"] == 0
    assert metrics["ttft_p50_ms"] == ttft * 1000
    assert metrics.get("tpot_p50_ms") == (tpot and tpot * 1000)


@pytest.mark.parametrize(
    "last",
    [
        "",
        "data: {cut",
        "data: [1]\n\n" + ending(1),
        event(error={"message": "died"}) + ending(1),
        event(object="error", message="died") + ending(1),
        event(choices=[{"text": "", "finish_reason": "abort"}]) + ending(1),
    ],
)
def test_a_broken_stream_is_an_error(last):
    assert read(text(), last).error


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5), st.integers(1, 40))
def test_a_stream_may_be_cut_into_pieces_anywhere(words, size):
    data, reply = ("".join(map(text, words)) + ending(77)).encode(), Reply(sent_at=0)
    reader = StreamReader(reply)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size], 1)
    reader.close(1)
    assert reply.error is None
    assert reply.tokens == 77
    assert len(reply.gaps) == len(words) - 1
