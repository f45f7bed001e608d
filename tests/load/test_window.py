import itertools
from statistics import fmean

import pytest

from tuner.load.length import Length
from tuner.load.sender import Report, Traffic
from tuner.load.stream import Reply
from tuner.load.window import Window
from tuner.workload.prompts import PromptPlan


@pytest.mark.parametrize("lifetimes", [(300.0, 300.0), (1.0, 40.0)])
def test_a_window_lasts_three_lifetimes_and_waits_for_its_slowest_request(monkeypatch, lifetimes):
    window, sent, started = Window(Traffic(None, PromptPlan(), 0, "", users=2), Length()), [1.0, 1.0], []
    for now in itertools.count(2):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        done = [user for user in (0, 1) if now >= sent[user] + lifetimes[user]]
        replies = [Reply(sent[user], now) for user in done]
        for user in done:
            sent[user] = now
            started.append(now)
        if window.take([Report(replies=replies, in_flight=list(sent), ramping=sent.count(1.0))]):
            break
    assert window.seconds >= 3 * fmean(reply.lifetime for reply in window.replies)
    assert len(window.replies) == sum(window.opened_at <= at < window.closed_at for at in started)
    assert max(reply.lifetime for reply in window.replies) == max(lifetimes)
