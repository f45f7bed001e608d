"""Why it wins: each change's worth, and configs that the user asks for."""

import json
import random

import pytest

import tuner
from tests.support.studies import definition, drive, fails, result_so_far, works
from tuner.engines.specs import load_spec
from tuner.report import explanation
from tuner.report.html.page import report_html
from tuner.spec.tries import parse_try
from tuner.study.experiments.study import Study

FOUR = {"max-num-seqs": 64, "max-num-batched-tokens": 4096, "swap-space": 2, "block-size": 32}
ONE_USER = {"concurrency": 1}


def asking_for(flags, **keys):
    return definition(
        search={"flags": {}, "try": [{"flags": flags}]}, workload=ONE_USER, **{"confirm": True} | keys
    )


def explained(study, store, engine):
    drive(Study(study, store), engine)
    return result_so_far(drive(Study(study.model_copy(update={"is_explaining": True}), store), engine))


def worth(noise=0.0, rng=random, **ratios):
    def engine(flags):
        speed = 100 * rng.lognormvariate(0, noise)
        for name, ratio in ratios.items():
            speed *= ratio if name.replace("_", "-") in flags else 1
        return works(speed, 10_000 / speed)

    return engine


@pytest.mark.parametrize("ratio", [1.5, 3.2])
def test_the_one_change_that_matters_comes_first_with_its_ratio_and_no_idle_one_gets_a_gain(store, ratio):
    for seed in range(20):
        rng = random.Random(seed)
        cause = rng.choice(list(FOUR))
        study = asking_for(FOUR, name=f"s{seed}")
        first, *idle = explained(study, store, worth(0.03, rng, **{cause: ratio})).changes
        assert (first.name, first.ratio) == (cause, pytest.approx(ratio, rel=0.15))
        assert {each.ratio for each in idle} <= {None, 1.0}


def test_spare_launches_drop_what_does_nothing_before_the_confirmation(store):
    result = drive(Study(asking_for(FOUR), store), worth(max_num_seqs=3)).verdict()
    assert (result.verdict, result.best.flags, result.best.confirmed) == (
        "improved",
        {"max-num-seqs": 64},
        True,
    )
    assert [trial.purpose for trial in result.trials] == ["baseline", "try", "explanation", "explanation"]
    [change] = json.loads(result.model_dump_json())["changes"]
    assert [change[key] for key in ("name", "from", "to", "ratio")] == ["max-num-seqs", None, 64, 3]


def test_with_no_launch_to_spare_only_what_is_known_together_is_said(store):
    study, engine = asking_for(FOUR, budget={"trials": 2}), worth(max_num_seqs=2, block_size=1.4)
    result = drive(Study(study, store), engine).verdict()
    assert ({each.ratio for each in result.changes}, len(result.trials)) == ({None}, 2)
    assert "The 4 changes together give 2.80x" in report_html(result)
    result = explained(study, store, engine)
    assert [(each.name, each.ratio) for each in result.changes] == [("max-num-seqs", 2), ("block-size", 1.4)]
    assert (result.verdict, result.stop.reason) == ("improved", "exhausted")
    assert not Study(study, store).ask()


def test_one_slow_launch_does_not_give_a_change_a_gain(store):
    def engine(flags):
        is_outlier = "max-num-seqs" in flags and "block-size" not in flags
        return works(100 if "max-num-seqs" not in flags else 238 if is_outlier else 300, 100)

    study = asking_for({"max-num-seqs": 64, "block-size": 32})
    _, idle = drive(Study(study, store), engine).verdict().changes
    assert (idle.name, idle.ratio, idle.measured) == ("block-size", None, pytest.approx(1.26, abs=0.01))


def test_a_gain_beside_fewer_changes_is_measured_again_on_best(store):
    def engine(flags):
        return works(300 if "max-num-seqs" in flags else 200 if "block-size" in flags else 100, 100)

    tries = [{"flags": {"block-size": 32}}, {"flags": {"block-size": 32, "max-num-seqs": 64}}]
    study = definition(
        search={"flags": {}, "try": tries}, workload=ONE_USER, confirm=True, budget={"trials": 3}
    )
    first = drive(Study(study, store), engine).verdict().changes[0]
    assert explanation.worth(first) == "2.00x, without some of the other changes"
    assert [(each.name, each.ratio) for each in explained(study, store, engine).changes] == [
        ("max-num-seqs", 3)
    ]


def test_one_narrow_miss_of_the_slo_does_not_make_a_change_needed(store):
    outliers = iter([140])

    def engine(flags):
        return works(
            300 if "max-num-seqs" in flags else 100,
            next(outliers, 50) if flags == {"max-num-seqs": 64} else 50,
        )

    study = asking_for({"max-num-seqs": 64, "block-size": 32}, slo={"e2e_p95_ms": 100})
    assert [(each.name, each.finding) for each in explained(study, store, engine).changes] == [
        ("max-num-seqs", "gain"),
        ("block-size", "unknown"),
    ]


def test_a_confirmed_answer_stands_wherever_explaining_is_cut_short(store):
    study, engine = asking_for(FOUR, budget={"trials": 2}), worth(max_num_seqs=3)
    drive(Study(study, store), engine)
    explaining = Study(study.model_copy(update={"is_explaining": True}), store)
    while not explaining.journal.stop:
        result = drive(explaining, engine, 1).verdict()
        assert (result.verdict, result.best.confirmed) == ("improved", True)
    assert result.best.flags == {"max-num-seqs": 64}


def test_a_winner_that_fails_while_it_is_explained_is_named(store):
    both, engine = {"max-num-seqs": 64, "block-size": 32}, worth(max_num_seqs=2, block_size=1.5)
    drive(Study(study := asking_for(both), store), engine)
    result = explained(
        study, store, lambda flags: fails("out_of_memory", "full") if flags == both else engine(flags)
    )
    assert (result.best.flags, result.best.confirmed) == ({"max-num-seqs": 64}, True)
    assert any(each.startswith("Trial 1 failed in launch") for each in result.warnings)


def test_a_try_joins_the_baselines_json_and_one_that_changes_nothing_is_named():
    tries = [{"flags": {"compilation-config.mode": 0}}, {"flags": {"enforce-eager": None}}]
    study = definition(engine={"flags": {"compilation-config": {"mode": 3, "a": 1}}}, search={"try": tries})
    assert study.search.tries[0].flags == {"compilation-config": {"mode": 0, "a": 1}}
    assert any(each.startswith("Config 2 of those to try is the baseline") for each in study.notes)


def test_a_change_stays_if_another_can_stand_in_for_it_only_once_or_if_it_helps_latency(store):
    def engine(flags):
        is_fast = "max-num-seqs" in flags or "max-num-batched-tokens" in flags
        return works(300 if is_fast else 100, 50 if "block-size" in flags else 100)

    result = explained(asking_for(FOUR), store, engine)
    assert [each.ratio for each in result.changes] == [3, 1]
    assert "block-size" in result.best.flags


def test_a_change_without_which_it_fails_is_needed_and_the_baselines_cause_leads(store):
    def engine(flags):
        return works() if "max-num-seqs" in flags else fails("out_of_memory", "CUDA out of memory")

    result = explained(asking_for(FOUR), store, engine)
    assert [(each.name, each.finding, each.ratio) for each in result.changes] == [
        ("max-num-seqs", "needed", None)
    ]
    assert explanation.lead(result) == "The baseline fails with out_of_memory: CUDA out of memory."


@pytest.mark.parametrize(
    "text",
    [
        "max-num-seqs=96 enforce_eager=true A=1",
        "max-num-seqs=96,enforce-eager=on,A=1",
        "--max-num-seqs 96 --enforce-eager A=1",
        "{flags: {max-num-seqs: 96, enforce-eager: true}, env: {A: 1}}",
    ],
)
def test_a_config_to_try_may_be_typed_in_several_ways_and_keeps_the_usual_search(text):
    spec = load_spec({"model": "m", "search": {"try": [parse_try(text)]}})
    [asked] = load_spec(spec.model_dump(mode="json", exclude_defaults=True)).search.tries
    assert (asked.flags, asked.env, spec.search.defaults) == (
        {"max-num-seqs": 96, "enforce-eager": True},
        {"A": "1"},
        True,
    )


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"max-num-seqs": 9}, "Write each config as"),
        ({"flags": {"max-num-seqs": "many"}}, "expected a whole number"),
        ({"flags": {"port": 1}}, "changes nothing that is measured"),
        ({"flags": {"tp": 8}}, "it needs 8 devices"),
    ],
)
def test_a_config_that_cannot_be_tried_is_an_error(asked, words):
    with pytest.raises(tuner.BadInput, match=words):
        definition(search={"try": [asked]})


def test_a_finished_study_measures_what_is_asked_lets_it_win_and_explains_it(lab):
    workload = {"input_tokens": 8, "output_tokens": 8, "concurrency": 8, "duration": 0.6}
    spec = lab.spec(flags={"max-num-seqs": 1, "token-ms": 10}, workload=workload, budget={"trials": 1})
    lab.tuner("run", spec)
    said = lab.tuner("run", spec, "--try", "max-num-seqs=8 swap-space=3", "--try", "token-ms=40").stdout
    assert "Tried:    token-ms=40 (trial 2): " in said
    again = json.loads(lab.tuner("run", spec, "--json").stdout)[0]
    assert (again["best"]["trial"], [each["ratio"] for each in again["changes"]]) == (1, [None, None])
    hurried = lab.tuner("explain", lab.reports() / "result.json", "--time", "3s")
    done = lab.tuner("explain", lab.reports() / "result.json")
    assert ["measured in full" in each.stderr for each in (hurried, done)] == [True, False]
    first, *others = tuner.load_result(lab.reports()).changes
    assert (first.name, first.old, first.new, first.ratio > 4) == ("max-num-seqs", 1, 8, True)
    assert all(each.finding in ("none", "unknown") for each in others)
    assert "max-num-seqs=8" in done.stdout
