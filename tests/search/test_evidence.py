"""The default search goes by what it measures: what it tries, when it stops, and whom it has confirmed."""

import random

import pytest

from benchmarks.search.runs import landscape
from tests.support.studies import NoStore, definition, drive, fails, point, result_so_far, works
from tuner.core.launch import Outcome
from tuner.report.explanation import untried
from tuner.report.phrases import ending
from tuner.search.space import Space
from tuner.study.experiments.study import Study

SWITCHES = {name: [None, 1] for name in "abcde"}
ONE_USER = {"workload": {"concurrency": 1}}


def study(flags, **keys):
    return Study(definition(search={"flags": flags}, **ONE_USER | keys), NoStore())


def speed(factor):
    return works(100 * factor, 100 / factor)


@pytest.mark.parametrize("users", [1, 600])
def test_a_limit_on_itl_leads_straight_to_the_smallest_steps(users):
    def engine(flags):
        """A prompt of 2,000 tokens stalls the other streams for as long as its part of a step takes."""
        stall_ms = min(2000, flags.get("max-num-batched-tokens", 8192)) / 30
        levels = [point(90 * n, users=n, itl_p99_ms=10 + stall_ms * (n > users)) for n in loads]
        return Outcome(points=levels)

    loads = [users, users + 7]
    sizes = {"max-num-batched-tokens": [None, 512, 1024, 2048, 4096, 16384, 65536]}
    done = study(sizes | SWITCHES, workload={"concurrency": loads}, slo={"itl_p99_ms": 30})
    _, second = drive(done, engine, launches=2).journal.launches
    assert second.config.flags["max-num-batched-tokens"] == 512
    assert second.reason == "itl_p99_ms holds trial 0 back, and max-num-batched-tokens is known to ease it"


def test_easing_one_limit_does_not_lead_back_past_a_config_that_broke_the_other():
    def engine(flags):
        size = flags.get("max-num-batched-tokens", 8192)
        stall_ms = min(2000, size) / 30
        levels = [
            point(90 * n, users=n, itl_p99_ms=10 + stall_ms * (n > 1), ttft_p95_ms=50 * n) for n in (1, 8, 64)
        ]
        return Outcome(points=levels)

    sizes = {"max-num-batched-tokens": [None, 512, 1024, 2048, 4096, 16384, 65536]}
    slo = {"itl_p99_ms": 30, "ttft_p95_ms": 1500}
    done = study(sizes | SWITCHES, workload={"concurrency": [1, 8, 64]}, slo=slo)
    reasons = [launch.reason for launch in drive(done, engine, launches=4).journal.launches]
    assert [reason.split()[0] for reason in reasons if "known to ease" in reason] == ["itl_p99_ms"]


def test_where_the_smallest_steps_crash_the_next_size_is_tried():
    def engine(flags):
        size = flags.get("max-num-batched-tokens", 8192)
        levels = [point(90 * n, users=n, itl_p99_ms=10 + min(2000, size) / 30 * (n > 1)) for n in (1, 8)]
        return fails("engine_crash") if size == 256 else Outcome(points=levels)

    sizes = {"max-num-batched-tokens": [None, 256, 512, 4096, 65536]}
    done = study(sizes | SWITCHES, workload={"concurrency": [1, 8]}, slo={"itl_p99_ms": 30})
    launches = drive(done, engine, launches=3).journal.launches
    assert [each.config.flags.get("max-num-batched-tokens") for each in launches] == [None, 256, 512]


@pytest.mark.parametrize(
    ("name", "value"), [("block-size", 64), ("max-num-batched-tokens", 512), ("async-scheduling", False)]
)
def test_a_gain_that_the_priors_deny_is_found(name, value):
    space = {
        "block-size": [None, 32, 64],
        "max-num-batched-tokens": [None, 512, 4096, 16384],
        "async-scheduling": [None, False],
    }
    done = drive(study(space | SWITCHES), lambda flags: speed(1.3 if flags.get(name) == value else 1))
    assert result_so_far(done).best.flags[name] == value


def test_it_stops_only_after_each_value_and_many_trials_have_gained_nothing():
    done = drive(study(SWITCHES, budget={"trials": 30}), lambda _: speed(1))
    result = result_so_far(done)
    assert result.stop.reason == "converged"
    assert 11 <= len(result.trials) < 30
    assert f"the last {len(result.trials) - 1} trials found nothing better" in result.stop.message
    assert result.untried == {}


def test_a_result_says_what_was_not_tried():
    space = {"backend": [None, "p", "q"], "size": {"low": 1, "high": 100}}
    asked = study(space, engine={"flags": {"backend": "p", "size": 90}}, budget={"trials": 1})
    result = result_so_far(drive(asked, lambda _: speed(1)))
    assert result.untried == {"backend": [None, "q"], "size": [1]}
    assert untried(result) == "backend (default), q; size 1"


def test_a_value_beyond_a_range_is_not_its_end():
    asked = study({"size": {"low": 16, "high": 128}}, engine={"flags": {"size": 1024}}, budget={"trials": 1})
    assert result_so_far(drive(asked, lambda _: speed(1))).untried == {"size": [16, 128]}


@pytest.mark.parametrize("seed", range(3))
def test_a_trial_that_gains_nothing_does_not_upset_a_confirmed_answer(store, seed):
    def resumed(trials):
        search, budget = {"flags": {name: [1, 2, 3, 4] for name in "ab"}}, {"trials": trials, "explain": 0}
        return Study(definition(confirm=True, seed=seed, search=search, budget=budget, **ONE_USER), store)

    noise = random.Random(seed)
    first = drive(resumed(8), lambda f: speed((1.12 + f["a"] / 100 if f else 1) * noise.uniform(0.98, 1.02)))
    second = drive(resumed(9), lambda _: speed(1), launches=1)
    assert first.verdict().verdict == second.verdict().verdict == "improved"
    assert second.ask() is None


def test_one_lucky_launch_does_not_outrank_what_all_trials_show():
    done = study(SWITCHES | {"z": [None, 1]}, confirm=True, budget={"trials": 24, "explain": 0})

    def engine(flags):
        """Each switch gains 6%, and z doubles the speed. The first launch that lacks only one is lucky."""
        is_nearly_best = "z" in flags and len(flags) == 5
        luck = luck_left.pop() if is_nearly_best and luck_left else 1
        return speed(1.06 ** len(flags) * (1 + ("z" in flags)) * luck)

    luck_left = [1.08]
    drive(done, engine)
    fastest = max(done.journal.trials, key=lambda trial: trial.curve[0].metrics["throughput"])
    assert (len(fastest.config.flags), len(result_so_far(done).best.flags)) == (5, 6)


@pytest.mark.parametrize(("trials", "explaining"), [(8, 0), (20, 3)])
def test_the_last_trials_of_a_long_search_explain_its_leader(trials, explaining):
    switches = {f"s{number}": [None, 1] for number in range(12)}
    done = study(switches, confirm=True, budget={"trials": trials})
    drive(done, lambda flags: speed(1.2 ** len(flags)))
    assert len(done.journal.trials) == trials
    assert sum(launch.is_explanation for launch in done.journal.launches) == explaining


def test_the_end_of_a_list_is_tried_though_its_neighbour_gained_nothing():
    sizes = {"max-num-batched-tokens": [None, 512, 1024, 4096, 8192, 16384]}
    search = {"flags": sizes | SWITCHES, "try": [{"flags": {"max-num-batched-tokens": 1024}}]}
    done = Study(definition(search=search, budget={"trials": 20}, **ONE_USER), NoStore())
    drive(done, lambda flags: speed(1.3 if flags.get("max-num-batched-tokens") == 512 else 1))
    assert result_so_far(done).best.flags["max-num-batched-tokens"] == 512


@pytest.mark.parametrize(("cache_usage", "steps"), [(0.99, 512), (0.3, 65536)])
def test_a_first_token_that_waits_for_the_cache_leads_to_smaller_steps(cache_usage, steps):
    crowded = point(600, users=8, ttft_p95_ms=9000).model_copy(update={"cache_usage": cache_usage})
    sizes = {"max-num-batched-tokens": [None, 512, 2048, 16384, 65536]}
    done = study(sizes | SWITCHES, workload={"concurrency": [1, 8]}, slo={"ttft_p95_ms": 1000})
    drive(done, lambda _: Outcome(points=[point(90, ttft_p95_ms=100), crowded]), launches=2)
    assert done.journal.launches[1].config.flags["max-num-batched-tokens"] == steps


@pytest.mark.parametrize(("alone_ms", "steps"), [(190, 512), (550, 65536)])
def test_without_gauges_a_plateau_that_reading_prompts_does_not_explain_is_a_full_cache(alone_ms, steps):
    curve = [(1, 37, alone_ms), (11, 261, alone_ms + 50), (14, 266, 2400)]
    levels = [point(rate, users=n, ttft_p95_ms=ms, requests_per_s=rate / 150) for n, rate, ms in curve]
    sizes = {"max-num-batched-tokens": [None, 512, 2048, 16384, 65536], "max-num-seqs": [None, 16, 32, 512]}
    done = study(sizes | SWITCHES, workload={"concurrency": [1, 11, 14]}, slo={"ttft_p95_ms": 2000})
    _, second = drive(done, lambda _: Outcome(points=levels), launches=2).journal.launches
    assert second.config.flags["max-num-batched-tokens"] == steps
    assert second.config.flags.get("max-num-seqs") != 16  # which would leave no room for more users


def test_one_lucky_launch_does_not_cost_the_leader_a_change_that_all_trials_show_to_count():
    done = study({f"s{number}": [None, 1] for number in range(12)}, confirm=True, budget={"trials": 20})
    most = 0
    while launch := done.ask():
        most = max(most, switches := len(launch.config.flags))
        is_lucky = launch.is_explanation and not any(each.is_explanation for each in done.journal.trials[:-1])
        done.tell(launch, speed(1.2 ** (most if is_lucky else switches)))
    assert any(launch.is_explanation for launch in done.journal.launches)
    assert len(result_so_far(done).best.flags) == most


def test_another_split_of_the_devices_is_tried_with_a_split_of_the_cache_that_suits_it():
    scene = landscape("context-parallel")
    done, rng = Study(scene.definition(), NoStore()), random.Random(0)
    while len(done.journal.trials) < 20 and (launch := done.ask()):
        done.tell(launch, scene.launch(launch.config, rng))
    ways = ("tensor", "data", "decode-context")
    splits = [[each.config.flags.get(f"{way}-parallel-size") for way in ways] for each in done.journal.trials]
    assert [4, 2, 4] in splits


def test_one_request_that_waits_for_its_prompt_is_not_taken_for_a_batch_limit():
    def engine(flags):
        """As vLLM on a CPU showed it."""
        gauges = {"most_running": 8 if "max-num-seqs" in flags else 7, "most_waiting": 1}
        return Outcome(points=[point(100 + 10 * ("a" in flags), users=8).model_copy(update=gauges)])

    done = study({"max-num-seqs": [None, 16], "a": [None, 1]}, workload={"concurrency": 8})
    others = [each.config.flags.get("a") for each in drive(done, engine).journal.trials]
    assert others == [None, 1]


@pytest.mark.parametrize(("at_four_ms", "has_estimates"), [(120, True), (20, False)])
def test_estimates_are_dropped_where_they_deny_the_fastest_trial(at_four_ms, has_estimates):
    """The forecast has the fastest break the limit as its like do, and may have another hold it."""
    fast = {1: (42, 25), 4: (70, 136), 8: (106, 149)}
    stalled, cut_short = fast | {8: (100, 200)}, {1: (40, 20), 4: (70, at_four_ms)}
    curves = {None: {1: (33, 25), 4: (40, 217)}, 1: fast, 2: stalled, 3: stalled, 4: cut_short}

    def engine(flags):
        curve = curves[flags.get("x")].items()
        return Outcome(points=[point(rate, 16e3 * n / rate, n, itl_p99_ms=ms) for n, (rate, ms) in curve])

    keys = {"workload": {"concurrency": [1, 4, 8]}, "slo": {"itl_p99_ms": 150}}
    done = drive(study({"x": list(curves)}, confirm=True, **keys), engine)
    assert bool(done.journal.confirmations[0].estimates) == has_estimates


def test_a_later_trial_that_is_slower_than_the_confirmed_answer_leaves_it_confirmed(store):
    def resumed(trials):
        search, budget = {"flags": {name: [1, 2, 3, 4] for name in "ab"}}, {"trials": trials, "explain": 0}
        return Study(definition(confirm=True, search=search, budget=budget, **ONE_USER), store)

    first = drive(resumed(6), lambda flags: speed(2 + flags.get("a", 0) / 100 if flags else 1))
    second = drive(resumed(7), lambda _: speed(1.95), launches=1)
    assert (second.verdict().verdict, second.verdict().best) == ("improved", first.verdict().best)
    assert second.ask() is None


@pytest.mark.parametrize(
    ("prompt", "slo", "smallest"), [(256, "itl", 128), (256, "ttft", 512), (2000, "itl", 512)]
)
def test_a_limit_on_itl_adds_steps_that_can_split_a_short_prompt(prompt, slo, smallest):
    asked = definition(workload={"input_tokens": prompt, "output_tokens": 16}, slo={f"{slo}_p99_ms": 50})
    [steps] = [each for each in Space(asked).dimensions if each.name == "max-num-batched-tokens"]
    assert min(filter(None, map(steps.value, steps.landmarks()))) == smallest


def test_a_launch_says_where_it_first_broke_a_limit():
    curve = [point(10 * users, users=users, itl_p99_ms=50 * users) for users in (8, 1, 4)]
    said = ending("complete", curve, None, {"itl_p99_ms": 150})
    assert said == "10 / 40 / 80 tok/s at 1 / 4 / 8 users; itl p99 200 ms at 4 users is over the limit"
