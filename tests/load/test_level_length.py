"""How long a load level is measured for."""

import random
import time

import pytest

from tuner.load.length import Length
from tuner.load.sender import Report, Traffic, ramp_share
from tuner.load.steadiness import slowdown_in
from tuner.load.stream import Reply
from tuner.load.window import Window
from tuner.workload.prompts import PromptPlan


def level(monkeypatch, length, users, lifetime):
    """How long it takes, and its window. `lifetime` gives each request's seconds."""
    window, now = Window(Traffic(None, PromptPlan(), 0, "", users=users), length), 0.0
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    running = [(0.0, 0.01 + lifetime() * ramp_share(user, users)) for user in range(users)]
    while True:
        now += 0.05
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        replies = [Reply(sent, due, first_at=due) for sent, due in running if due <= now]
        running = [(due, due + lifetime()) if due <= now else (sent, due) for sent, due in running]
        sent = [sent for sent, _ in running]
        if window.take([Report(replies=replies, in_flight=sent, ramping=sent.count(0.0))]):
            return now, window


@pytest.mark.parametrize("users", [1, 4, 64])
def test_a_brief_level_takes_at_most_three_lifetimes(monkeypatch, users):
    brief, window = level(monkeypatch, Length(is_brief=True), users, lambda: 5)
    assert brief < 15 < level(monkeypatch, Length(), users, lambda: 5)[0]
    assert len(window.replies) >= max(2, users / 2)
    assert {round(reply.lifetime, 6) for reply in window.replies} == {5}


def test_a_brief_level_goes_on_while_it_is_imprecise_unless_the_slo_is_plainly_broken(monkeypatch):
    def seconds(**limits):
        rng = random.Random(0)
        return level(monkeypatch, Length(is_brief=True, limits=limits), 8, lambda: rng.uniform(2, 8))[0]

    assert seconds(e2e_p95_ms=1000) < 0.75 * seconds(e2e_p95_ms=9000)


@pytest.mark.parametrize(
    ("limits", "fewest", "most"),
    [
        ({"e2e_p95_ms": 5500}, 40, 45),
        ({"e2e_p99_ms": 4500}, 200, 205),
        ({"e2e_p95_ms": 20_000}, 4, 12),
        ({"e2e_p95_ms": 1000}, 4, 12),
        ({"e2e_p95_ms": 5500, "ttft_p50_ms": 1000}, 4, 12),
    ],
)
def test_a_percentile_gets_enough_requests_where_it_decides(monkeypatch, limits, fewest, most):
    _, window = level(monkeypatch, Length(limits=limits), 2, lambda: 5)
    assert fewest <= len(window.replies) <= most


@pytest.mark.parametrize(
    ("keys", "seconds"), [({}, 600), ({"is_brief": True}, 60), ({"patience_s": 100}, 100)]
)
def test_a_level_does_not_wait_for_its_requests_without_end(monkeypatch, keys, seconds):
    _, window = level(monkeypatch, Length(limits={"e2e_p99_ms": 5500}, **keys), 1, lambda: 5)
    assert window.seconds == pytest.approx(seconds, abs=6)


def test_the_users_own_duration_is_kept_in_a_brief_level(monkeypatch):
    assert level(monkeypatch, Length(30, is_brief=True), 4, lambda: 1)[1].seconds >= 30


@pytest.mark.parametrize("seconds", [2, 6, 10, 20])
def test_a_soak_sees_a_slowdown_however_long_the_requests(monkeypatch, seconds):
    _, window = level(
        monkeypatch, Length(soak_s=60), 1, lambda: seconds * (3 if time.monotonic() > 30 else 1)
    )
    assert 2 < slowdown_in(window.replies, at_a_rate=False) <= 3
