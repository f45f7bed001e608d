"""The noise that earlier studies measured."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.confirmations import scripted, study
from tests.support.studies import NoStore, definition, drive, result_so_far
from tuner.comparison.noise import Noise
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
