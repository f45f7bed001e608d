"""Verdicts under crashes, slow launches, drift and failed requests."""

import contextlib
import itertools
import math
import random
import shlex
import threading
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.confirmations import scripted, study
from tests.support.lab import STAND_IN
from tests.support.simulation import run_study
from tests.support.studies import GPU, definition, drive, fails, point, result_so_far, works
from tuner import export_point, load_result
from tuner.core.launch import Outcome, fault
from tuner.engines.vllm.devices import SUPPORT, Support
from tuner.execution.executor import WorkerOutOfMemory
from tuner.execution.in_process import InProcessExecutor
from tuner.study.experiments.study import Study
from tuner.study.preparation.each_node import EachNode
from tuner.study.progress import Clock, Progress

SLO = {"e2e_p95_ms": 120}


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def night(folder, seed):
    """A study's result, and each config's true speed. The baseline's is 100."""
    rng, launches = random.Random(seed), itertools.count()
    speeds = [100, *(rng.choice([60, 80, 90, 115, 200] if seed % 2 else [60, 80, 90]) for _ in range(4))]
    latencies = [110, *(rng.uniform(60, 110) for _ in range(4))]
    drift = (rng.randrange(1, 12), rng.choice([0.8, 1, 1.2]))

    def launch(request):
        x, is_later, luck = request.config.flags.get("x", 0), next(launches) >= drift[0], rng.random()
        if luck < 0.12:
            return fails(
                rng.choice(["engine_crash", "timeout", "out_of_memory"] if is_later else ["unknown"])
            )
        if luck < 0.16:
            return fault("unknown", "the worker was lost")
        factor = math.exp(rng.gauss(0, 0.03)) * (rng.uniform(0.4, 0.9) if luck > 0.9 else 1)
        factor *= drift[1] if is_later else 1
        return works(speeds[x] * factor, latencies[x] / factor if seed % 3 == 0 else 100)

    keys = {"search": {"flags": {"x": [1, 2, 3, 4]}}, "workload": {"concurrency": 1}, "sampler": "random"}
    return run_study(folder, launch, slo={"e2e_p95_ms": 140}, **keys), speeds


def test_no_config_slower_than_a_working_baseline_is_exported_as_better(tmp_path):
    verdicts, nights = Counter(), range(120)
    for seed in nights:
        result, speeds = night(tmp_path, seed)
        own = {trial.number for trial in result.trials if trial.purpose == "baseline"}
        launches = [
            each for each in (*result.trials, *result.confirmations) if own & {each.number, each.confirms}
        ]
        if any(p.metrics["e2e_p95_ms"] <= 140 for each in launches for p in each.points):
            exported = yaml.safe_load(export_point(result)).get("x", 0)
            assert speeds[exported] >= 100 or result.verdict == "unconfirmed", seed
            assert result.verdict != "unconfirmed" or result.stop.reason == "faults", seed
            verdicts[result.verdict, 200 in speeds] += 1
    # Keeping the baseline every time would pass too.
    assert verdicts["improved", True] > 2 * verdicts["keep_baseline", True]
    assert verdicts.total() > 0.9 * len(nights)


@pytest.mark.parametrize(
    ("baseline", "words"),
    [
        ([100, "engine_crash", 100], ("baseline failed in launch 3", "engine_crash")),
        ([100, "out_of_memory", 100], ("baseline failed in launch 3", "out_of_memory")),
        ([100, "engine_crash"], ("baseline failed in launch 5",)),
        ([100, works(99, 125)], ("missed it in launch 3, 4",)),
        ([100, works(60, 200), 100], ("missed it in launch 3.",)),
    ],
)
def test_a_baseline_that_has_worked_survives_a_bad_relaunch(store, baseline, words):
    engine = scripted(x0=baseline, x1=[works(50, 500)], x2=[works(40, 500)])
    first = result_so_far(drive(study(store, slo=SLO), engine))
    assert (first.verdict, first.best.trial, warned(first, *words)) == ("keep_baseline", 0, True)
    assert result_so_far(drive(study(store, slo=SLO), engine)) == first


@pytest.mark.parametrize("baseline", [[100, 100, "engine_crash", 100], [100, 100, "engine_crash"]])
def test_a_slower_finalist_does_not_rescue_a_baseline_that_crashed(store, baseline):
    result = result_so_far(drive(study(store), scripted(x0=baseline, x1=[130, 70], x2=[50])))
    assert (result.verdict, result.best.metrics["throughput"]) == ("keep_baseline", 100)


@pytest.mark.parametrize("baseline", [[100, "engine_crash"], [100, works(100, 300)]])
def test_a_baseline_that_keeps_failing_is_rescued(store, baseline):
    result = result_so_far(drive(study(store, slo=SLO), scripted(x0=baseline, x1=[104], x2=[50])))
    assert (result.verdict, result.best.flags) == ("rescued", {"x": 1})


def test_a_finalist_that_crashes_once_is_launched_again(store):
    result = result_so_far(drive(study(store), scripted(x0=[100], x1=[300, "engine_crash", 300], x2=[50])))
    assert (result.verdict, warned(result, "failed in launch 4")) == ("improved", True)


def test_a_baseline_whose_trial_crashed_is_exported_in_a_file_that_opens(store, tmp_path):
    result = result_so_far(drive(study(store), scripted(x0=["engine_crash", 500], x1=[200], x2=[50])))
    (tmp_path / "result.json").write_text(result.model_dump_json())
    assert load_result(tmp_path).best.metrics["throughput"] == 500


def test_finalists_are_chosen_again_once_the_machine_has_slowed(store):
    result = result_so_far(drive(study(store), scripted(x0=[100, 80], x1=[92], x2=[50])))
    assert (result.verdict, result.gain.ratio, result.best.launches) == ("improved", 1.15, 3)
    assert warned(result, "0.80x its first trial", "speed changed")


def test_two_slow_launches_of_the_baseline_are_no_gain(store):
    result = result_so_far(drive(study(store), scripted(x0=[100, 50, 50, 100], x1=[105, 90], x2=[50])))
    assert result.verdict == "keep_baseline"


def test_a_baseline_that_once_lacked_memory_is_launched_again(store):
    result = result_so_far(drive(study(store), scripted(x0=["out_of_memory", 100], x1=[70], x2=[50])))
    assert (result.verdict, warned(result, "0.70x", "it is worse")) == ("keep_baseline", True)


def test_a_baseline_that_no_longer_starts_is_kept_only_with_a_plain_warning(store):
    result = result_so_far(drive(study(store), scripted(x0=[100, "engine_crash"], x1=[110, 98], x2=[50])))
    assert (result.verdict, warned(result, "failed 3 times", "Trial 2 works")) == ("keep_baseline", True)


def test_a_slow_first_launch_does_not_cost_the_baseline_a_level(store):
    keys = {"search": {"flags": {"x": [1]}}, "workload": {"concurrency": [1, 4, 16]}, "confirm": True}
    done = Study(definition(slo={"e2e_p95_ms": 200}, sampler="random", **keys), store)
    while launch := done.ask():
        slow, speed = 1.4 if launch.number == 0 else 1, 0.7 if launch.config.flags else 1
        users = [load.concurrency for load in done.assignment(launch).levels]
        points = [point(10 * n * speed / slow, (50 + 7.5 * n) * slow, users=n) for n in users]
        done.tell(launch, Outcome(points=points))
    result = result_so_far(done)
    assert (result.verdict, result.best.concurrency, warned(result, "1.40x")) == ("keep_baseline", 16, True)


def test_a_confirmed_winner_returns_when_the_space_is_widened_again(store):
    engine = scripted(x0=[100], x1=[200], x2=[90])
    verdicts = [result_so_far(drive(study(store, xs), engine)).verdict for xs in ((1, 2), (2,), (1, 2))]
    assert verdicts == ["improved", "keep_baseline", "improved"]


def level(users, failed, requests):
    made = point(100.0 * users, users=users, error_rate=failed / requests)
    return made.model_copy(update={"requests": requests, "caveats": {"errors": "HTTP 500"} if failed else {}})


def test_errors_are_pooled_over_a_launch_and_named(store):
    flaky = Outcome(points=[level(1, 0, 14), level(8, 5, 86)])
    result = result_so_far(drive(study(store, (1,)), lambda flags: flaky))
    assert (result.verdict, result.nearest_miss.metrics["error_rate"]) == ("nothing_works", 0.05)
    assert warned(result, "5.0% of", "At 8 users, HTTP 500")


def test_errors_of_an_overload_do_not_count_against_a_light_load():
    points = [level(1, 0, 14), level(8, 0, 100), level(512, 900, 1500)]
    assert [each.pooled_with(points).metrics["error_rate"] for each in points] == [0, 0, 0.6]


def test_light_levels_are_clean_if_together_they_had_enough_requests():
    points = [level(1, 0, 14), level(4, 0, 50), level(16, 0, 200), level(64, 18, 600)]
    assert [each.pooled_with(points).metrics["error_rate"] for each in points] == [0, 0, 0, 0.03]


def test_a_faster_config_that_fails_requests_and_a_stray_error_are_both_named(store):
    stray = point(100.0).model_copy(update={"caveats": {"stray_error": "HTTP 503"}})
    engine = scripted(x0=[Outcome(points=[stray]), 100], x1=[Outcome(points=[level(2, 5, 100)])], x2=[50])
    result = result_so_far(drive(study(store), engine))
    assert warned(result, "Trial 2 measured 2.00x", "HTTP 500")
    assert warned(result, "trial 0", "503")


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(20, 300)), min_size=1, max_size=5))
def test_a_pooled_rate_lies_between_a_levels_own_and_the_worst(tallies):
    points = [level(users, *tally) for users, tally in enumerate(tallies, 1)]
    rates = [each.metrics["error_rate"] for each in points]
    for each, own in zip(points, rates, strict=True):
        assert own - 1e-6 <= each.pooled_with(points).metrics["error_rate"] <= max(rates) + 1e-6


def test_a_kill_from_outside_is_retried_and_only_a_third_is_blamed_on_the_config(store):
    killed = fault("engine_crash", "the engine was killed by SIGKILL")
    done = drive(study(store), scripted(x0=[100], x1=[killed, 300], x2=[killed]))
    states = [[t.state for t in done.journal.trials if t.config.flags.get("x") == x] for x in (1, 2)]
    assert (states, result_so_far(done).verdict) == (
        [["fail", "complete"], ["fail", "fail", "pruned"]],
        "improved",
    )


def test_lost_workers_and_one_kill_are_not_blamed_on_the_config(store):
    lost, killed = fault("unknown", "the worker was lost"), fault("engine_crash", "killed by SIGTERM")
    done = drive(study(store), scripted(x0=[lost, lost, killed], x1=[70], x2=[50]))
    assert [each.state for each in done.journal.launches] == ["fail"] * 3
    assert done.journal.stop.reason == "faults"


@pytest.mark.parametrize(("losses", "works"), [(2, True), (3, False)])
def test_a_worker_lost_during_the_preparation_is_retried(losses, works):
    attempts, executor = itertools.count(1), InProcessExecutor()

    def download(channel):
        if (attempt := next(attempts)) <= losses:
            raise WorkerOutOfMemory("the node ran low on memory")
        return attempt

    each_node = EachNode(executor, Progress(), Clock.start(None, threading.Event(), None))
    with contextlib.nullcontext() if works else pytest.raises(WorkerOutOfMemory):
        assert list(each_node.run(executor.nodes(), download).values()) == [3]


def test_an_engine_upgraded_behind_a_silent_wrapper_gets_a_study_of_its_own(lab):
    wrapper = lab.folder / "wrapper"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *--version*|*--help*) exit 2;; esac\nexec {shlex.join(STAND_IN)} "$@"\n'
    )
    wrapper.chmod(0o755)
    spec = lab.spec(engine={"command": [str(wrapper)]}, search={"a": [1, 2]}, sampler="random")
    lab.tuner("run", spec, "--trials", "1", expect=5)
    old = lab.result()["fingerprint"]
    (lab.folder / "version").write_text("0.2.0")
    assert "a change in the engine's version" in lab.tuner("run", spec, "--trials", "2").stderr
    assert (lab.result()["fingerprint"] != old, lab.states()) == (True, ["complete"] * 2)


def test_a_described_devices_variable_is_no_part_of_the_study(store):
    kind = GPU.model_copy(update={"vendor": "described", "variable": "MLU_VISIBLE_DEVICES"})
    one, other = (definition(kind=kind, engine={"env": {"MLU_VISIBLE_DEVICES": ids}}) for ids in ("0", "2,3"))
    assert (one.fingerprint, other.serving.env) == (other.fingerprint, {"MLU_VISIBLE_DEVICES": "2,3"})


def test_many_harmless_variables_do_not_end_the_search(store):
    search = {"env": {f"KNOB_{n}": ["0", "1"] for n in range(110)}}
    done = drive(Study(definition(search=search, budget={"trials": 2}), store), lambda flags: works())
    assert (len(done.journal.launches), done.journal.stop.reason) == (2, "trials")


@pytest.mark.parametrize("name", ["max-num-seqs", "max-num-batched-tokens"])
def test_a_vendors_empty_list_takes_a_flag_out_of_the_default_space(monkeypatch, name):
    monkeypatch.setitem(SUPPORT, "nvidia", lambda kind: Support(flags={name: []}, env={"X": []}))
    searched = definition().search.flags
    assert (name in searched, "enforce-eager" in searched) == (False, True)
