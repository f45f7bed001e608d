"""The search benchmark's scoring, and the default sampler on its scenes."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.search.kept import append, read
from benchmarks.search.runs import by_default, landscape, true_front
from benchmarks.search.runs import drive as drive_on
from benchmarks.search.scoring import Tally, front_of, share_of
from tests.support.studies import NoStore, drive
from tuner.core.config import Config
from tuner.search.informed.advisor import Advisor
from tuner.search.space import Space
from tuner.study.experiments.study import Study

PAIRS = st.lists(st.tuples(st.floats(1, 100), st.floats(1, 100)), min_size=1, max_size=8)


def simulated(scene, estimate_error=0.0, earlier=(), seed=0):
    tally = Tally(landscape(scene, estimate_error), true_front(scene))
    done = Study(by_default(tally.landscape.definition(seed=seed)), NoStore(), earlier)
    drive_on(done, tally, seed)
    return done, tally.summary()


@pytest.mark.parametrize("estimate_error", [0.0, 0.3, None])
def test_it_rescues_reaches_the_front_saying_why_it_chose_each(estimate_error):
    done, run = simulated("h100-32b-no-start", estimate_error)
    assert run["first_working"] <= 4
    assert run["progress"][-1][1] > 0.9
    assert len({launch.reason for launch in done.journal.launches} - {""}) >= 5


def test_logs_correct_the_arithmetic():
    land, rng = landscape("h100-32b-no-start", -0.3), random.Random(0)
    done = drive(
        Study(land.study, NoStore()), lambda flags: land.launch(Config(flags=flags), rng), launches=6
    )
    outlook = Advisor(land.study, Space(land.study), ()).look(done.journal.launches, 0)
    configs = [Config(flags={"tensor-parallel-size": n, "gpu-memory-utilization": 0.85}) for n in (1, 2, 4)]
    chances, tokens = outlook.memory.judge(configs)
    assert chances[0] < 0.1
    assert chances[1] > 0.9
    assert list(tokens[1:]) == pytest.approx(
        [land.launch(c, rng).kv_cache_tokens for c in configs[1:]], rel=0.1
    )


@given(PAIRS, PAIRS)
def test_the_benchmarks_hypervolume_grows_with_each_point_up_to_one(some, more):
    truth = front_of(some + more)
    assert 0 <= share_of(truth, some) <= share_of(truth, some + more) == pytest.approx(1)


def test_the_hypervolume_is_measured_from_a_tenth_beyond_the_worst_corner():
    assert share_of([(10, 1), (20, 10)], [(20, 10)]) == pytest.approx(11 * 1 / (1 * 10 + 10 * 1))


def test_kept_results_survive_a_line_that_was_cut_short(tmp_path):
    (tmp_path / "kept").write_text('{"a":1}\n{"a":{"b":2}')
    append(tmp_path / "kept", {"a": 3})
    assert read(tmp_path / "kept") == [{"a": 1}, {"a": 3}]
