import itertools
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.load.source import Draw
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded
from tuner.workload.replay import interleaved


def draw(plan, salt="a", count=200, sender=0):
    sessions = plan.sessions(Draw(0, salt, sender=sender))
    return list(itertools.islice(itertools.chain.from_iterable(sessions), count))


def test_levels_get_the_same_lengths_and_other_prompts():
    plan = PromptPlan((20, 60), (5, 9), vocabulary=1000)
    one, other = draw(plan), draw(plan, "b")
    lengths = [[(len(r.body["prompt"]), r.forced_tokens) for r in level] for level in (one, other)]
    assert lengths[0] == lengths[1]
    assert {n for n, _ in lengths[0]} == set(range(20, 61))
    assert {n for _, n in lengths[0]} == set(range(5, 10))
    assert len({tuple(request.body["prompt"][:4]) for request in one + other}) == 400


def test_a_shared_prefix_is_shared_by_all_lanes_of_one_level_only():
    plan = PromptPlan((40, 40), (1, 1), prefix_tokens=30)
    level = [r.body["prompt"] for sender in (0, 1) for r in draw(plan, sender=sender)]
    assert len({tuple(p[:30]) for p in level}) == 1
    assert len({tuple(p[:34]) for p in level}) == 400
    assert draw(plan, "b")[0].body["prompt"][:30] != level[0][:30]


def test_a_replayed_prompt_never_starts_as_it_did_before():
    plan = PromptPlan(
        own=((Recorded("one", 3),), (Recorded([{"role": "user", "content": "two"}], 4, "chat"),))
    )
    sent = [request for salt in "ab" for request in draw(plan, salt, count=20)]
    assert len({request.body["prompt"] for request in sent}) == 40
    assert {(r.body["prompt"].split("\n")[1], r.forced_tokens) for r in sent} == {("one", 3), ("two", 4)}


@given(st.integers(100, 2000), st.integers(0, 70))
def test_any_stretch_of_a_sorted_prompt_file_has_its_mix_of_lengths(count, start):
    lengths = [
        each.output_tokens - 1 for [each] in interleaved([(Recorded("a", n + 1),) for n in range(count)])
    ]
    assert sorted(lengths) == list(range(count))
    assert fmean(lengths[start : start + 30]) == pytest.approx(count / 2, rel=0.1)
