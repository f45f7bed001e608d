"""Any Optuna sampler in place of the spec's."""

import json
import sys

import optuna
import pytest
from optuna.samplers import (
    BaseSampler,
    BruteForceSampler,
    GridSampler,
    NSGAIISampler,
    QMCSampler,
    TPESampler,
)

import tuner
from tests.support.studies import NoStore, definition, drive, fails, works
from tuner.core.launch import fault
from tuner.study.experiments.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

# The baseline sets neither, and there are too few devices for the widest.
SEARCH = {"flags": {"x": {"low": 1, "high": 9}, "tensor-parallel-size": [1, 2, 8]}}
GRID = {"x": [2, 4, 6], "tensor-parallel-size": [1, 2, 8]}


class Lowest(BaseSampler):
    """Always the same config."""

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        return 1


class Uphill(Lowest):
    """One step on from the best so far."""

    def sample_independent(self, study, trial, param_name, param_distribution):
        if param_name == "x" and study.best_trials:
            return min(9, study.best_trials[0].params["x"] + 1)
        return 1


SAMPLERS = {
    "tpe": lambda: TPESampler(seed=0, n_startup_trials=3),
    "nsga2": lambda: NSGAIISampler(seed=0, population_size=3),
    "qmc": lambda: QMCSampler(seed=0, warn_independent_sampling=False),
    "grid": lambda: GridSampler(GRID),
    "brute force": lambda: BruteForceSampler(seed=0),
    "own": Uphill,
}


def engine(flags):
    return works(100 + flags.get("x", 0))


def study(sampler, store=None, trials=30, search=SEARCH):
    return Study(definition(search=search, budget={"trials": trials}), store or NoStore(), sampler=sampler)


def settings(done):
    configs = [launch.config.flags for launch in done.journal.launches if launch.counts]
    return [(flags.get("x"), flags.get("tensor-parallel-size", 1)) for flags in configs]


@pytest.mark.parametrize("name", SAMPLERS)
def test_it_searches_after_the_baseline_and_resumes_with_nothing_launched_twice(store, name):
    first = settings(drive(study(SAMPLERS[name](), store, trials=4), engine))
    sampler = SAMPLERS[name]()
    done = drive(study(sampler, store, trials=7), engine)
    tried = settings(done)
    assert tried[0] == (None, 1)
    assert tried[:4] == first
    assert len(set(tried)) == len(tried) == 7
    assert all(width < 8 for _, width in tried)
    assert done.journal.launches[-1].reason == f"{type(sampler).__name__} chose it"
    [stored] = optuna.get_all_study_summaries(store.optuna)
    assert stored.n_trials == 7


def test_it_learns_from_the_trials():
    assert settings(drive(study(Uphill(), trials=4), engine)) == [(None, 1), (1, 1), (2, 1), (3, 1)]


def test_a_grid_is_launched_in_full_and_then_ends_the_search(store):
    for _ in range(2):  # the second is a resume, which launches nothing
        done = drive(study(GridSampler(GRID), store), engine)
        assert sorted(settings(done)[1:]) == [(x, width) for x in GRID["x"] for width in (1, 2)]
        assert done.journal.stop.reason == "exhausted"
        assert done.journal.stop.message == "GridSampler has no more configs to propose"


def test_a_grid_survives_faults_failures_and_parallel_launches():
    done = drive(study(GridSampler(GRID)), engine, launches=1)
    lost, failed, *others = iter(done.ask, None)
    done.tell(lost, fault("unknown", "lost"))
    done.tell(failed, fails("unsupported"))
    for launch in others:
        done.tell(launch, works())
    drive(done, engine)
    assert len(set(settings(done))) == len(settings(done)) == 7
    assert done.journal.stop.reason == "exhausted"


def test_brute_force_covers_the_space():
    done = drive(study(BruteForceSampler(seed=0)), engine)
    assert len(set(settings(done))) == 1 + 9 * 2
    assert done.journal.stop.reason == "exhausted"


def test_a_sampler_that_keeps_repeating_itself_ends_the_search():
    done = drive(study(Lowest()), engine)
    assert settings(done) == [(None, 1), (1, 1)]
    assert done.journal.stop.reason == "converged"
    assert "Lowest keeps proposing" in done.journal.stop.message


def test_a_grid_that_does_not_fit_the_space_is_refused_with_the_spaces_names():
    with pytest.raises(tuner.BadInput, match=r"GridSampler can't search this space \(x, tensor-parallel"):
        drive(study(GridSampler({"x": [1]})), engine)


@pytest.mark.parametrize("wrong", ["tpe", TPESampler, 0])
def test_what_is_no_sampler_is_refused(tmp_path, wrong):
    with pytest.raises(tuner.BadInput, match="sampler: expected an Optuna sampler"):
        tuner.run({"model": "m"}, out=tmp_path, sampler=wrong)
    assert not list(tmp_path.iterdir())


def test_each_study_of_a_run_is_searched_by_it(lab):
    lab.spec("one", search={"a": [1, 2, 3]}, budget={"trials": 2})
    lab.spec("other", search={"b": [4, 5, 6]}, budget={"trials": 2})
    script = """
import json, optuna, tuner

class Last(optuna.samplers.RandomSampler):
    served = None

    def sample_independent(self, study, trial, name, distribution):
        assert self.served in (None, study.study_name)
        self.served = study.study_name
        return distribution.choices[-1]

results = tuner.run("one.yaml", "other.yaml", sampler=Last())
print(json.dumps([result.trials[1].flags for result in results]))
"""
    assert json.loads(lab.tuner("-c", script, command=[sys.executable]).stdout) == [{"a": 3}, {"b": 6}]
