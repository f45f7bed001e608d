"""Which load is measured next."""

import math

from hypothesis import given
from hypothesis import strategies as st

from tests.support.studies import point
from tuner.core.point import Load
from tuner.load.curve import COARSE, BackingOff, FixedLevels, LoadSearch


def followed(plan, users_to_point):
    curve = []
    while load := plan.next(curve):
        curve.append(users_to_point(load.concurrency))
    return [each.concurrency for each in curve]


@given(st.integers(1, 2000), st.floats(0.7, 1.3))
def test_backing_off_ends_at_a_load_that_holds_with_a_margin(edge, luck):
    loads = followed(
        BackingOff(Load(concurrency=edge), {"e2e_p95_ms": edge}), lambda n: point(n, n * luck, n)
    )
    assert loads[0] == edge
    assert loads == sorted(set(loads), reverse=True)
    assert loads[-1] == 1 or loads[-1] * luck <= 0.94 * edge
    assert all(load * luck > 0.94 * edge for load in loads[:-1])


def test_an_edge_is_narrowed_only_for_a_config_that_may_lead():
    def loads(to_beat):
        search = LoadSearch({"e2e_p95_ms": 100}, 70, COARSE, with_single_user=False, to_beat=to_beat)
        return followed(search, lambda n: point(math.sqrt(n), n, n))

    assert len(loads(to_beat=50)) == 2
    assert len(loads(to_beat=11.5)) == 3  # the leader may have been lucky
    assert max(load for load in loads(to_beat=9) if load <= 100) >= 95


def test_a_trial_falls_back_on_spared_levels_until_one_holds():
    placed, spared = [Load(concurrency=256)], [Load(concurrency=n) for n in (1, 4, 16, 512)]
    assert followed(FixedLevels(placed, spared, {"e2e_p95_ms": 10}), lambda n: point(n, n, n)) == [256, 16, 4]
    assert followed(FixedLevels(placed, spared, {}), lambda n: point(n, n, n)) == [256]
