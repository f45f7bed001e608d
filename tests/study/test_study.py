import random
import statistics

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.trial import TrialState

from tests.support.studies import CHECKPOINT, GPU, definition, drive, fails, works
from tuner import BadInput
from tuner.core.launch import fault
from tuner.devices.device import DeviceKind
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.search.space import Space
from tuner.study.experiments.study import Study

WIDE = {
    "flags": {
        "max-num-seqs": {"low": 8, "high": 512, "log": True},
        "gpu-memory-utilization": {"low": 0.8, "high": 0.98, "step": 0.02},
        "enforce-eager": [False, True],
        "tensor-parallel-size": [1, 2, 4],
    }
}


def study(store, trials=30, search=WIDE, **keys):
    return Study(definition(search=search, budget={"trials": trials}, **keys), store)


def optuna_trials(store):
    [name] = optuna.get_all_study_names(store.optuna)
    return optuna.load_study(study_name=name, storage=store.optuna).trials


def test_a_space_is_tried_once_through_and_ends(store):
    search = {"flags": {"enforce-eager": [False, True], "a": [1, None, {"b": 2}], "tp": [1, 2, 8]}}
    done = drive(Study(definition(search=search, budget={"stop_early": False}), store), lambda flags: works())
    assert done.journal.stop.reason == "exhausted"
    assert done.journal.launches[0].purpose == "baseline"
    assert done.journal.launches[0].config.flags == {}
    # One of the twelve is the baseline, and eight devices are more than there are.
    assert (
        len({VLLM_FLAGS.identity(launch.config) for launch in done.journal.launches})
        == len(done.journal.launches)
        == 12
    )


def test_a_combination_that_vllm_refuses_is_not_launched(store):
    search = {"flags": {"max-num-seqs": [64, 1024], "max-num-batched-tokens": [512]}}
    done = drive(study(store, search=search), lambda flags: works())
    assert [launch.config.flags.get("max-num-seqs") for launch in done.journal.launches] == [None, 64]


def test_optuna_is_told_each_kind_of_ending(store, optuna_tables):
    outcomes = iter(
        [works(10, 100), fails("out_of_memory", "no room"), works(20, 900), fault("unknown", "lost")]
    )
    drive(study(store, slo={"e2e_p95_ms": 300}), lambda flags: next(outcomes), launches=4)
    good, crashed, slow, lost = optuna_trials(store)
    assert good.state == TrialState.COMPLETE
    assert good.values == [10, 100]
    assert sum(good.constraints.values()) == 0
    assert crashed.state == TrialState.PRUNED
    assert crashed.user_attrs["failure"] == {"kind": "out_of_memory", "cause": "no room"}
    assert slow.state == TrialState.COMPLETE
    assert 0 < sum(slow.constraints.values()) < sum(crashed.constraints.values())
    assert lost.state == TrialState.FAIL
    assert lost.constraints == {}


def test_optunas_tpe_learns_where_it_is_fast(store):
    search = {"flags": {"x": {"low": 1, "high": 1000}}}
    done = drive(study(store, search=search, sampler="tpe"), lambda flags: works(flags.get("x", 1)))
    assert statistics.median(launch.config.flags["x"] for launch in done.journal.launches[15:]) > 750
    assert len({VLLM_FLAGS.identity(launch.config) for launch in done.journal.launches}) == 30


def test_a_fault_is_retried_without_using_the_budget(store):
    outcomes = iter([works(), fault("unknown", "lost"), works(), works()])
    done = drive(study(store, trials=3), lambda flags: next(outcomes))
    assert [launch.purpose for launch in done.journal.launches] == ["baseline", "search", "retry", "search"]
    assert done.journal.launches[1].config == done.journal.launches[2].config


def test_retries_are_bounded(store):
    done = drive(study(store), lambda flags: fault("communication", "port taken"))
    assert len(done.journal.launches) == 3
    assert done.journal.stop.reason == "faults"


def test_after_a_memory_failure_the_most_frugal_config_is_next(store):
    done = drive(study(store), lambda flags: fails("out_of_memory"), launches=2)
    frugal = {
        "max-num-seqs": 8,
        "gpu-memory-utilization": 0.8,
        "enforce-eager": True,
        "tensor-parallel-size": 4,
    }
    assert done.journal.launches[1].config.flags == frugal


def test_a_cache_too_small_is_given_more_memory(store):
    done = drive(study(store), lambda flags: fails("kv_cache_too_small"), launches=2)
    assert done.journal.launches[1].config.flags["gpu-memory-utilization"] == 0.98


def test_memory_failures_never_end_the_search(store):
    assert drive(study(store, trials=8), lambda flags: fails("out_of_memory")).journal.stop.reason == "trials"


def test_one_cause_in_three_quite_different_configs_ends_it(store):
    done = drive(
        study(store), lambda flags: fails("unsupported", f"no kernel for {flags.get('max-num-seqs', 7)}")
    )
    assert len(done.journal.launches) == 3
    assert done.journal.stop.reason == "hopeless"
    space, configs = Space(done.definition), [launch.config for launch in done.journal.launches]
    assert min(space.distance(configs[n], configs[n - 1]) for n in range(3)) >= 0.5


def test_the_same_cause_does_not_end_it_once_something_has_started(store):
    done = drive(
        study(store, trials=6), lambda flags: fails("environment", flags_can_help=False) if flags else works()
    )
    assert done.journal.stop.reason == "trials"


def test_a_repaired_environment_gets_another_chance(store):
    first = drive(study(store), lambda flags: fails("environment", flags_can_help=False))
    assert len(first.journal.launches) == 1
    assert first.journal.stop.reason == "hopeless"
    second = drive(study(store, trials=2), lambda flags: works())
    assert [(launch.purpose, launch.state) for launch in second.journal.launches] == [
        ("baseline", "fail"),
        ("baseline", "complete"),
        ("search", "complete"),
    ]


def test_nothing_runs_beside_the_baseline_but_later_trials_may(store):
    parallel = study(store)
    baseline = parallel.ask()
    assert parallel.ask() is None
    parallel.tell(baseline, works())
    assert len({VLLM_FLAGS.identity(parallel.ask().config) for _ in range(4)}) == 4


def test_a_trial_left_running_by_a_crash_is_closed_and_launched_again(store, optuna_tables):
    lost = drive(study(store), lambda flags: works(), launches=2).ask()
    resumed = drive(study(store, trials=3), lambda flags: works())
    assert resumed.journal.launches[3].config == lost.config
    assert [trial.state.name for trial in optuna_trials(store)] == [
        "COMPLETE",
        "COMPLETE",
        "FAIL",
        "COMPLETE",
    ]


def test_a_new_space_or_slo_rebuilds_optuna_from_the_same_launches(store, optuna_tables):
    drive(study(store, trials=3, search={"flags": {"a": [1, 2]}}), lambda flags: works(10, 500))
    again = study(store, trials=9, search={"flags": {"a": [2, 3]}}, slo={"e2e_p95_ms": 100})
    assert all(trial.constraints["slo"] > 0 for trial in optuna_trials(store))
    drive(again, lambda flags: works())
    assert sorted(launch.config.flags.get("a", 0) for launch in again.journal.launches) == [0, 1, 2, 3]


def test_an_engine_upgraded_under_a_study_is_not_mixed_in(store):
    versions = iter(["1.0", "2.0"])
    done = drive(study(store), lambda flags: works().model_copy(update={"served_version": next(versions)}))
    assert [launch.state for launch in done.journal.launches] == ["complete", "fail"]
    assert done.journal.stop.reason == "faults"


@pytest.mark.parametrize(
    "change",
    [
        {"model": "acme/other"},
        {"checkpoint": CHECKPOINT.model_copy(update={"revision": "def"})},
        {"version": "2.0"},
        {"kind": GPU.model_copy(update={"memory_gib": 40})},
        {"workload": {"input_tokens": 5}},
        {"engine": {"flags": {"max-model-len": 4096}}},
        {"engine": {"env": {"VLLM_X": "1"}}},
    ],
)
def test_what_changes_measurements_makes_a_new_study(change):
    assert definition(**change).fingerprint != definition().fingerprint


@pytest.mark.parametrize(
    "change",
    [
        {"search": WIDE},
        {"slo": {"ttft_p95_ms": 5}, "prefer": "latency", "budget": {"trials": 99}},
        {"engine": {"flags": {"port": 9, "enforce-eager": False}, "stall_timeout": 5}},
    ],
)
def test_what_does_not_continues_the_study(change):
    assert definition(**change).fingerprint == definition().fingerprint


def test_the_value_of_a_reference_counts_unless_it_is_a_secret(monkeypatch):
    def fingerprint(**values):
        for name, value in values.items():
            monkeypatch.setenv(name, value)
        return definition(engine={"flags": {"dtype": "${KIND}", "api-key": "${K}"}}).fingerprint

    assert fingerprint(KIND="a", K="1") == fingerprint(K="2") != fingerprint(KIND="b")


def test_the_format_of_a_newer_tuner_is_refused(store):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE tuner_format SET version = 99")
    with pytest.raises(BadInput, match="format 99"):
        store.studies("chat")


def test_a_default_space_keeps_what_the_user_needs():
    flags = {
        "max-model-len": 4096,
        "max-num-seqs": 24,
        "cpu-offload-gb": 2,
        "block-size": 32,
        "dtype": "half",
    }
    space = definition(engine={"flags": flags, "pin": ["block-size"]}, capacity=3).search.flags
    assert not {"max-model-len", "block-size", "dtype", "kv-cache-dtype"} & space.keys()
    assert space["cpu-offload-gb"] == [2, None]
    assert 24 in space["max-num-seqs"]
    assert space["tensor-parallel-size"] == [None, 2]
    assert "fp8" in definition(allow_lossy=True).search.flags["kv-cache-dtype"]


def test_a_cpu_without_bfloat16_tries_float32_first(store):
    kind = DeviceKind(vendor="cpu", name="old", memory_gib=16, cores=2, native_bfloat16=False)
    done = drive(Study(definition(kind=kind), store), lambda flags: works(500 if flags else 100), launches=3)
    assert [launch.config.flags.get("dtype") for launch in done.journal.launches] == [
        None,
        "float32",
        "float32",
    ]


def test_a_workload_must_fit_the_model_and_a_default_one_does():
    short = CHECKPOINT.model_copy(update={"context": 512})
    workload = definition(checkpoint=short).workload
    assert workload.input_tokens + workload.output_tokens == 512
    with pytest.raises(BadInput, match="more than the 512"):
        definition(checkpoint=short, workload={"input_tokens": 600})


def test_a_baseline_wider_than_any_node_is_refused():
    with pytest.raises(BadInput, match="needs 8 x NVIDIA H100"):
        definition(engine={"flags": {"tp": 8}})


@given(st.integers(1, 50), st.integers(1, 30), st.sampled_from([1, 0.01, 0.25]), st.booleans(), st.integers())
def test_drawn_values_are_in_range_and_read_back(low, steps, step, stepped, seed):
    domain = {"low": round(low * step, 2), "high": round((low + steps) * step, 2)}
    domain |= {"step": step} if stepped else {"log": True}
    space = Space(definition(search={"flags": {"x": domain}, "env": {"X": domain}}))
    drawn = space.draw(random.Random(seed))
    assert domain["low"] <= drawn["x"] <= domain["high"]
    assert len(str(drawn["x"])) <= 6
    assert space.parameters(space.config(drawn)) == drawn


def test_a_refused_flag_that_no_config_can_drop_ends_it_at_once(store):
    refusal = fails(
        "invalid_flags",
        "vllm: error: unrecognized arguments: --max-model-length 1",
        unknown_flags=["max-model-length"],
    )
    done = drive(study(store, engine={"flags": {"max-model-length": 1}}), lambda flags: refusal)
    assert len(done.journal.launches) == 1
    assert done.journal.stop.reason == "hopeless"


@pytest.mark.parametrize(("choices", "reason"), [([1, 2], "exhausted"), ([1, 2, 3], "trials")])
def test_a_budget_is_not_blamed_where_every_config_has_been_tried(store, choices, reason):
    defined = definition(search={"flags": {"x": choices}}, budget={"trials": 3, "stop_early": False})
    assert drive(Study(defined, store), lambda flags: works()).journal.stop.reason == reason
