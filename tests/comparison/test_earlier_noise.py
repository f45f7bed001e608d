"""The noise that earlier studies measured."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.confirmations import scripted, study
from tests.support.results import curve
from tests.support.studies import NoStore, definition, drive, result_so_far
from tuner.comparison.noise import Noise
from tuner.comparison.succession import launch_noise
from tuner.storage.definition import StoredStudy
from tuner.study.experiments.study import Study
from tuner.study.stored import with_earlier_noise


def test_earlier_noise_spares_launches_and_stays_with_the_study(store):
    def relaunches(defined):
        done = drive(Study(defined, NoStore()), scripted(x0=[100, 106], x1=[140, 133], x2=[50]))
        return len(result_so_far(done).confirmations)

    noisy = scripted(x0=[100, *[97, 103] * 5], x1=[112, *[104, 110] * 5], x2=[50])
    before = drive(study(store, name="earlier"), noisy)
    stored = [StoredStudy(before.definition, None, before.journal.launches)]
    fresh = definition(confirm=True, search={"flags": {"x": [1, 2]}}, workload={"concurrency": 1})
    helped = with_earlier_noise(fresh, stored)
    assert relaunches(helped) == 2 < relaunches(fresh)
    assert with_earlier_noise(fresh, [*stored, StoredStudy(fresh, None, [])]).earlier_noise is None


@given(st.floats(0.01, 0.3), st.integers(1, 30), st.floats(0.01, 0.3), st.integers(1, 99))
def test_earlier_noise_never_lowers_the_estimate(deviation, freedom, earlier, earlier_freedom):
    helped = Noise(deviation, freedom).helped_by(Noise(earlier, earlier_freedom))
    assert helped.deviation >= deviation
    assert freedom <= helped.freedom <= freedom + 8


def test_a_step_down_to_a_lower_load_is_not_taken_for_noise(store):
    """The finalist meets the SLO with four users in its trial, and only with one when launched again."""
    engine = scripted(
        x0=[curve((1, 50, 900), (4, 200, 800)), curve((1, 50, 800), (4, 200, 900))],
        x1=[curve((1, 150, 400), (4, 600, 490)), curve((1, 150, 400), (4, 600, 520))],
    )
    keys = {"workload": {"concurrency": [1, 4]}, "slo": {"e2e_p95_ms": 500}}
    done = drive(study(store, [1], **keys), engine, launches=4)
    noise = launch_noise([StoredStudy(done.definition, None, done.journal.launches)])
    assert [launch.confirms for launch in done.journal.launches] == [None, None, 0, 1]
    assert noise is None


def test_launches_at_one_load_give_the_noise(store):
    done = drive(study(store, [1]), scripted(x0=[100, 104], x1=[300, 312]))
    noise = launch_noise([StoredStudy(done.definition, None, done.journal.launches)])
    assert noise == (pytest.approx(math.log(1.04) / math.sqrt(2)), 2)
