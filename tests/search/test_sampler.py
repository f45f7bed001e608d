"""The default sampler, on simulated launches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import shapes
from tests.support.studies import CHECKPOINT, NoStore, definition, drive, fails, point, works
from tuner.core.config import Config
from tuner.core.goal import Goal
from tuner.core.launch import Outcome
from tuner.devices.names import imagined
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.models.checkpoint import from_config
from tuner.search.informed.advisor import Advisor
from tuner.search.informed.gain import ExpectedGain
from tuner.search.informed.regression import Regression
from tuner.search.space import Space
from tuner.storage.definition import StoredStudy
from tuner.study.experiments.study import Study

FILLER = {name: [None, 1] for name in "abcd"}


def study(flags, trials=20, earlier=(), stop_early=True, **keys):
    budget = {"trials": trials, "stop_early": stop_early}
    keys = {"workload": {"concurrency": 1}} | keys
    return Study(definition(search={"flags": flags}, budget=budget, **keys), NoStore(), earlier)


def speed(factor):
    return works(100 * factor, 100 / factor)


def tried(done, name):
    return [launch.config.flags.get(name) for launch in done.journal.launches]


def test_an_oom_rules_out_what_needs_more():
    def engine(flags):
        size = flags.get("max-num-batched-tokens", 2048)
        return fails("out_of_memory") if size > 4096 else speed(size**0.3)

    sizes = {"max-num-batched-tokens": [1024, 2048, 4096, 8192, 16384, 32768]}
    baseline = {"flags": {"max-num-batched-tokens": 2048}}
    done = drive(study(sizes | FILLER, engine=baseline), engine)
    failed = [size for size in tried(done, "max-num-batched-tokens") if size > 4096]
    assert failed == sorted(set(failed), reverse=True)
    assert 4096 in tried(done, "max-num-batched-tokens")


def test_an_errors_own_bound_is_kept():
    def engine(flags):
        too_many = flags.get("x", 0) > 40
        return fails("invalid_flags", bounds={"x": {"max": 40}}) if too_many else speed(1 + flags.get("x", 0))

    done = drive(study({"x": {"low": 1, "high": 100}} | FILLER), engine)
    assert sum(launch.state == "pruned" for launch in done.journal.launches) == 1
    assert max(launch.config.flags.get("x", 0) for launch in done.journal.launches if launch.curve) >= 35


@pytest.mark.parametrize("cause", ["backend BROKEN is not valid", "the kernel gave up"])
def test_an_unsupported_value_is_traced_and_left(cause):
    def engine(flags):
        return (
            fails("unsupported", cause)
            if flags.get("attention-backend") == "BROKEN"
            else speed(1 + len(flags) / 9)
        )

    done = drive(study({"attention-backend": [None, "BROKEN", "FINE"]} | FILLER, stop_early=False), engine)
    assert 1 <= tried(done, "attention-backend").count("BROKEN") <= (1 if "BROKEN" in cause else 2)


def gauged(flags):
    """Sixty-four users, who gain from a larger batch."""
    running = min(64, flags["max-num-seqs"])
    level = point(running**0.7, 64 / running**0.7, users=64)
    return Outcome(points=[level.model_copy(update={"most_running": running, "most_waiting": 64 - running})])


def test_a_queue_says_which_limit_to_raise_and_limits_that_never_bind_are_one_config():
    space = {"max-num-seqs": [4, 8, 64, 128, 256, 512], "gpu-memory-utilization": [0.8, 0.85, 0.9]}
    done = drive(study(space, engine={"flags": {"max-num-seqs": 8}}, workload={"concurrency": 64}), gauged)
    assert done.journal.launches[1].reason == "requests queued behind max-num-seqs in trial 0"
    assert sum(limit >= 64 for limit in tried(done, "max-num-seqs")) == 1
    assert done.journal.stop.reason == "converged"
    assert "never reaches" in done.journal.stop.message


def test_it_goes_on_when_told_not_to_stop():
    space = {"max-num-seqs": [64, 128, 256]}
    done = drive(study(space, engine={"flags": {"max-num-seqs": 64}}, stop_early=False), gauged)
    assert len(done.journal.launches) == 3
    assert done.journal.stop.reason == "exhausted"


def test_parallel_proposals_try_different_things():
    parallel = drive(
        study({"backend": [None, *"pqrstuvw"], "swap-space": [None, 1, 2, 3]}), lambda _: speed(1), 1
    )
    launches = [parallel.ask() for _ in range(4)]
    assert len({launch.config.flags.get("backend") for launch in launches}) == 4


def test_an_earlier_study_steers_and_is_no_measurement():
    space = {"backend": [None, *"pqrstuvw"], "mode": [None, *"xyz"]}

    def engine(flags):
        if flags.get("mode") == "x":
            return fails("unsupported", "mode x has no kernel")
        return speed(1.5 if flags.get("backend") == "u" else 1)

    first = drive(study(space, stop_early=False), engine)
    earlier = [StoredStudy(first.definition, first.journal.stop, first.journal.launches)]
    second = drive(study(space, trials=3, earlier=earlier, version="2.0"), engine)
    assert len(second.journal.launches) == 3
    assert tried(second, "backend")[1] == "u"
    assert "x" not in tried(second, "mode")
    assert "earlier studies" in second.journal.launches[1].reason
    unlike = study(space, trials=2, earlier=earlier, kind=imagined("cpu", 16), model="other/model")
    assert "earlier studies" not in drive(unlike, engine).journal.launches[1].reason


def test_an_earlier_study_in_which_nothing_started_rules_nothing_out():
    space = {"max-num-seqs": [None, 8, 512]}
    first = drive(study(space), lambda flags: fails("out_of_memory", "CUDA out of memory"))
    earlier = [StoredStudy(first.definition, first.journal.stop, first.journal.launches)]
    mended = drive(study(space, earlier=earlier, engine={"flags": {"a": 1}}), lambda flags: speed(1))
    assert set(tried(mended, "max-num-seqs")) == {None, 8, 512}


def test_it_closes_in_on_an_slo_that_nothing_has_met():
    done = drive(
        study({"x": {"low": 1, "high": 64}}, slo={"e2e_p95_ms": 2}), lambda flags: speed(flags.get("x", 1)), 5
    )
    assert max(filter(None, tried(done, "x"))) >= 50


def test_at_a_fixed_rate_it_finds_the_fewest_devices_that_keep_up():
    def engine(flags):
        width = flags.get("tensor-parallel-size", 1)
        level = point(100 / width, 900 / width, queue_growth=0.5 * (width < 2))
        return Outcome(
            points=[level.model_copy(update={"concurrency": None, "request_rate": 2, "devices": width})]
        )

    done = study({"tp": [1, 2, 4]} | FILLER, 6, engine={"flags": {"tp": 4}}, workload={"request_rate": 2})
    assert 2 in tried(drive(done, engine), "tensor-parallel-size")


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random"])
def test_optunas_samplers_stay_selectable(sampler):
    done = drive(study({"x": {"low": 1, "high": 9}} | FILLER, trials=14, sampler=sampler), lambda _: speed(1))
    assert len({VLLM_FLAGS.identity(launch.config) for launch in done.journal.launches}) == 14
    assert done.journal.launches[-1].reason == f"Optuna's {sampler} sampler chose it"


def test_default_spaces_fit_the_model_the_version_and_the_workload(tmp_path):
    def space(checkpoint=CHECKPOINT, **keys):
        return definition(checkpoint=checkpoint, **keys).search.flags

    usual, prompted = space(), {"enable-prefix-caching", "speculative-config"}
    graphs = "compilation-config.cudagraph_mode"
    assert {"attention-backend", graphs, "async-scheduling", "enforce-eager"} <= usual.keys()
    assert not usual.keys() & {*prompted, "pipeline-parallel-size", "data-parallel-size"}
    (tmp_path / "own.txt").write_text("Hello")
    assert space(workload={"prompts": str(tmp_path / "own.txt"), "output_tokens": 256}).keys() >= prompted
    assert space(workload={"input_tokens": 900, "prefix_tokens": 500}).keys() & prompted == {
        "enable-prefix-caching"
    }
    assert graphs not in space(version="0.9.2")
    assert space(version="0.12.0")["async-scheduling"] == [None, True]
    one_user = space(workload={"input_tokens": 1000, "concurrency": 1})
    assert one_user["max-num-seqs"] == [None, 4]
    assert one_user["max-num-batched-tokens"] == [None, 512, 1024]
    large = from_config(shapes.QWEN3_235B, 120 * 2**30, source="folder", path="/m", revision="r")
    assert space(large).keys() >= {"pipeline-parallel-size", "data-parallel-size", "enable-expert-parallel"}


PAIRS = st.lists(st.tuples(st.floats(1, 100), st.floats(1, 100)), min_size=1, max_size=8)


@given(PAIRS, st.floats(1.01, 2))
def test_only_a_curve_beyond_the_front_has_a_gain(pairs, factor):
    def curves(scale):
        throughput, latency = np.log(np.array(pairs, dtype=np.float32)).T[:, None, :, None]
        return {"throughput": throughput + np.log(scale), "e2e_p95_ms": latency - np.log(scale)}

    goal = Goal(slo={}, objectives=["throughput", "e2e_p95_ms"], prefer="throughput")
    gain = ExpectedGain(goal, curves(1), curves(factor), load_is_searched=False)
    assert gain.of(curves(1 / factor))[0].item() == 0 < gain.of(curves(factor))[0].item()


def test_draws_of_the_regression_have_the_posteriors_mean_and_spread():
    design, noise = np.ones((4, 1)), np.full(4, 0.2)
    fit = Regression(
        design, np.full(4, 1.0), np.array([0, 0, 1, 1]), noise, np.array([1.0]), launch_noise=0.3
    )
    precision = 1 + 2 / (0.3**2 + 0.2**2 / 2)
    draws = fit.sample(4000, np.random.default_rng(0))[0]
    assert draws[0] == pytest.approx(1 - 1 / precision)
    assert draws[1:].std() == pytest.approx(precision ** (-0.5), rel=0.05)


def test_the_arithmetic_counts_the_flags_that_are_not_searched():
    large = from_config(shapes.QWEN3_32B, 61 * 2**30, source="folder", path="/m", revision="r")
    wide = definition(
        checkpoint=large,
        version="0.19.1",
        engine={"flags": {"tp": 4}},
        search={"flags": {"max-num-seqs": [None, 8]}},
    )
    chances, _ = Advisor(wide, Space(wide), ()).look([], 0).memory.judge([wide.baseline, Config()])
    assert chances[0] > 0.9 > 0.5 > chances[1]


def test_a_converged_study_stays_so_and_a_narrowed_one_searches_what_is_left(store):
    def resumed(values):
        return drive(
            Study(definition(search={"flags": {"x": values} | FILLER}), store), lambda f: speed(f.get("x", 1))
        )

    first = resumed([1, 2, 100])
    assert first.journal.stop.reason == "converged"
    assert len(resumed([1, 2, 100]).journal.launches) == len(first.journal.launches)
    assert 9 in tried(resumed([1, 2, 3, 9]), "x")


@pytest.mark.parametrize("stop_early", [True, False])
def test_ooms_that_the_arithmetic_cannot_explain_rule_out_only_what_needs_more(stop_early):
    def engine(flags):
        logged = {"kv_cache_tokens": 12345, "memory": {"kv_gib": 1.5}}
        return fails("out_of_memory") if flags["max-num-seqs"] > 4 else speed(1).model_copy(update=logged)

    space, baseline = {"max-num-seqs": [2**n for n in range(9)]}, {"flags": {"max-num-seqs": 1}}
    limits = tried(drive(study(space, engine=baseline, stop_early=stop_early), engine), "max-num-seqs")
    failed = [limit for limit in limits if limit > 4]
    assert failed == sorted(failed, reverse=True)
    assert {1, 2, 4} <= set(limits)


def test_a_context_beyond_the_models_is_not_launched():
    done = study({"max-model-len": [2048, 4096]}, checkpoint=CHECKPOINT.model_copy(update={"context": 2048}))
    assert tried(drive(done, lambda _: speed(1)), "max-model-len") == [None, 2048]


def test_in_a_small_space_an_estimate_alone_rules_nothing_out():
    done = study({"kv-cache-memory-bytes": ["1G", "900G"]}, kind=imagined("cpu", 16))
    assert tried(drive(done, lambda _: speed(1)), "kv-cache-memory-bytes") == [None, 2**30, 900 * 2**30]
