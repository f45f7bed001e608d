"""Telling a server that slows down from noise and from an overload."""

import random

from tuner.load.steadiness import change_of_pace, slowdown_in
from tuner.load.stream import Reply


def sent_in_turn(lifetime, seconds=45):
    replies = [Reply(0, lifetime(0))]
    while (now := replies[-1].ended_at) < seconds:
        replies.append(Reply(now, now + lifetime(now)))
    return replies


def test_a_slowdown_inside_a_window_is_seen():
    replies = sent_in_turn(lambda now: 2 if now < 30 else 6)
    assert change_of_pace(replies, 0.5, at_a_rate=False) > 1.3
    assert change_of_pace(sent_in_turn(lambda now: 2 if now < 30 else 6, 60), 0.25, at_a_rate=False) == 3


def test_requests_of_very_different_lengths_are_seldom_taken_for_a_slowdown():
    rngs = map(random.Random, range(200))
    windows = (sent_in_turn(lambda _, rng=rng: rng.lognormvariate(0, 0.8), 60) for rng in rngs)
    assert sum(change_of_pace(each, 0.25, at_a_rate=False) is not None for each in windows) <= 4


def test_a_soak_sees_a_slowdown_in_its_last_seconds():
    assert slowdown_in(sent_in_turn(lambda now: 0.1 if now < 56 else 0.3, 60), at_a_rate=False) == 3
    assert slowdown_in(sent_in_turn(lambda now: 0.1 if now < 56 else 0.15, 60), at_a_rate=False) is None


def test_an_overload_is_no_slowdown():
    replies = [Reply(number / 5, (number + 1) / 4) for number in range(300)]
    assert slowdown_in(replies, at_a_rate=True) is None
    assert slowdown_in([Reply(n / 5, n / 5 + (1 if n < 150 else 3)) for n in range(300)], at_a_rate=True) == 3
