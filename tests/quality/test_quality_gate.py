"""The quality gate from end to end, on the stand-in. Each other checkpoint is faster than the baseline."""

import json
import shutil

import pytest
import yaml

from tests.support.lab import STAND_IN, make_model
from tests.support.results import result_of
from tests.support.studies import CHECKPOINT, definition, fails, result_so_far, works
from tests.support.traffic import write_lines
from tuner import load_spec
from tuner.core.accepted import Accepted
from tuner.core.launch import Outcome, fault
from tuner.core.quality_sample import QualitySample
from tuner.jobs.policy import Policy
from tuner.jobs.settings import Settings
from tuner.storage.definition import Predecessor
from tuner.study.experiments.study import Study

SUMS = [{"prompt": f"What is {n} + 7?", "answer": n + 7} for n in range(1, 61)]


def spec_with(lab, checkpoints, searched=None, **keys):
    for name, faults in checkpoints.items():
        (make_model(lab.folder / name, name=name) / "faults").write_text(json.dumps({"token-ms": 5} | faults))
    path = lab.spec(flags={"token-ms": 40}, budget={"stop_early": False}, **keys)
    content = yaml.safe_load(path.read_text())
    content["search"] = {"model": [f"./{name}" for name in checkpoints], "flags": searched or {}}
    path.write_text(yaml.safe_dump(content))
    return path


def by_checkpoint(lab):
    return {trial["flags"].get("model", "/").rpartition("/")[2]: trial for trial in lab.result()["trials"]}


def best_checkpoint(lab):
    return yaml.safe_load((lab.reports() / "best.yaml").read_text())["model"].rpartition("/")[2]


@pytest.mark.parametrize("more", [{}, {"no-logprobs": True}])
def test_garbage_from_token_20_is_refused_with_no_quality_key(lab, more):
    said = lab.tuner("run", spec_with(lab, {"broken": {"nonsense-from": 20, **more}})).stdout
    trial = by_checkpoint(lab)["broken"]
    assert (trial["failure"]["kind"], best_checkpoint(lab)) == ("low_quality", "tiny")
    assert trial["quality"][0]["value"] == pytest.approx(20 / 64, abs=0.02)
    assert (
        trial["points"][0]["metrics"]["throughput"]
        > lab.result()["trials"][0]["points"][0]["metrics"]["throughput"]
    )
    for text in (said, (lab.reports() / "report.html").read_text()):
        assert f"{trial['quality'][0]['value']:.1%}" in text
        assert "tok/s" in text[text.lower().index("refused") :]
    assert "can't be served" in lab.tuner("export", "job", "--trial", 1, expect=2).stderr


def test_drift_passes_and_another_limit_is_judged_without_a_launch(lab):
    spec = spec_with(lab, {"close": {"differs-every": 32, "token-ms": 18}, "far": {"differs-every": 5}})
    lab.tuner("run", spec)
    scores = {
        name: trial["quality"] and trial["quality"][0]["value"] for name, trial in by_checkpoint(lab).items()
    }
    assert scores == {
        "": None,
        "close": pytest.approx(62 / 64, abs=1e-3),
        "far": pytest.approx(52 / 64, abs=1e-3),
    }
    assert (best_checkpoint(lab), "96.9%" in (lab.reports() / "best.yaml").read_text()) == ("close", True)
    lab.tuner("run", spec, "--set", "quality.min_agreement=80%")
    assert (best_checkpoint(lab), len(lab.notes())) == ("far", 3)


def test_the_users_own_prompts_are_used_and_stay_out_of_the_result(lab):
    prompts = write_lines(lab.folder / "own.jsonl", [{"prompt": f"Secret plan {n}"} for n in range(30)])
    workload = {"prompts": prompts, "output_tokens": 4, "concurrency": 2, "duration": 0.15}
    lab.tuner("run", spec_with(lab, {"good": {}}, workload=workload))
    asked = [each["prompt"] for each in lab.notes("answers") if each["model"].endswith("good")]
    assert sum(prompt.startswith("Secret plan") for prompt in asked) >= 6
    assert all(each["is_public"] for each in lab.result()["quality_sample"]["text"])
    assert "Secret" not in (lab.reports() / "result.json").read_text()


def test_questions_are_asked_once_of_each_numerics_and_a_refused_one_is_not_launched_again(lab):
    quality = {"file": write_lines(lab.folder / "sums.jsonl", SUMS), "max_drop": "5%"}
    checkpoints = {"good": {"wrong-every": 30, "token-ms": 18}, "poor": {"wrong-every": 4}}
    lab.tuner("run", spec_with(lab, checkpoints, {"x": [1, 2, 3]}, quality=quality))
    trials = lab.result()["trials"]
    [poor] = [trial for trial in trials if trial["flags"].get("model", "").endswith("poor")]
    [score] = poor["quality"]
    assert (score["value"], score["baseline"], score["lost"], score["passed"]) == (0.75, 1, 15, False)
    assert score["interval"][0] < 0.25 < score["interval"][1]
    assert (len(trials), best_checkpoint(lab)) == (8, "good")
    assert sum(each["prompt"].startswith("What is") for each in lab.notes("answers")) == 3 * len(SUMS)
    assert "too small to rule out a drop of" in " ".join(lab.result()["warnings"])


def test_a_file_that_is_added_later_scores_the_baseline_and_the_front(lab):
    spec = spec_with(lab, {"poor": {"wrong-every": 4}})
    lab.tuner("run", spec)
    assert best_checkpoint(lab) == "poor"
    lab.tuner("run", spec, "--set", f"quality={write_lines(lab.folder / 'sums.jsonl', SUMS)}")
    assert (best_checkpoint(lab), lab.states()) == ("tiny", ["complete", "pruned"])
    assert [(each["purpose"], each["confirms"]) for each in lab.result()["confirmations"]] == [
        ("quality", 0),
        ("quality", 1),
    ]


def test_a_result_is_exported_sized_and_retuned_after_a_question_is_added(lab):
    spec = spec_with(lab, {"good": {}}, quality={"file": write_lines(lab.folder / "sums.jsonl", SUMS[:-1])})
    lab.tuner("run", spec)
    write_lines(lab.folder / "sums.jsonl", SUMS)
    lab.tuner("run", spec)
    path = lab.reports() / "result.json"
    assert "/good" in lab.tuner("export", path, "--format", "yaml").stdout
    assert json.loads(lab.tuner("size", path, "--rate", 1, "--json").stdout)["options"]
    found = json.loads(lab.tuner("retune", path, "--check", "--threshold", "90%", "--json").stdout)
    assert [(score["count"], score["passed"]) for score in found["quality"]] == [(len(SUMS), True)]


def test_a_config_is_not_exported_while_it_waits_for_a_new_score(lab):
    quality = {"file": write_lines(lab.folder / "sums.jsonl", SUMS)}
    spec = spec_with(lab, {"poor": {"wrong-every": 4}}, quality=quality)
    lab.tuner("run", spec)
    said = lab.tuner("run", spec, "--set", "quality.command=./typo.sh", expect=5).stdout
    assert (best_checkpoint(lab), "trial 1 can't be exported" in said) == ("tiny", True)
    assert "has not passed the quality gate" in lab.tuner("export", "job", "--trial", 1, expect=2).stderr


SCORER = """
import json, os, sys, urllib.request
def ask(n):
    body = json.dumps({"model": os.environ["TUNER_MODEL"], "prompt": f"What is {n} + 1?"}).encode()
    return json.load(urllib.request.urlopen(sys.argv[1] + "/v1/completions", body))["choices"][0]["text"]
print("scoring 20 sums")
print("accuracy:", 5 * sum(str(n + 1) in ask(n) for n in range(1, 21)))
print("score: 3", file=sys.stderr)
"""


def test_a_scorer_decides_and_one_that_fails_stops_the_run_until_it_is_mended(lab):
    spec = spec_with(
        lab, {"poor": {"wrong-every": 4}}, quality={"command": f"{STAND_IN[0]} score.py {{url}}"}
    )
    said = lab.tuner("run", spec, expect=5).stdout
    assert ("could not be scored" in said, "score.py" in said, len(lab.notes())) == (True, True, 1)
    (lab.folder / "score.py").write_text(SCORER)
    lab.tuner("run", spec)
    [score] = by_checkpoint(lab)["poor"]["quality"]
    assert (score["value"], score["baseline"], best_checkpoint(lab)) == (0.75, 1, "tiny")


@pytest.mark.slow
@pytest.mark.parametrize(("flaw", "has_file"), [({"nonsense-from": 20}, False), ({"wrong-every": 4}, True)])
def test_a_retune_finds_that_an_upgrade_lowered_quality(lab, flaw, has_file):
    quality = {"file": write_lines(lab.folder / "sums.jsonl", SUMS)} if has_file else {}
    old = {"command": lab.build("old", version="1.0.0")}
    lab.tuner("run", lab.spec(engine=old, flags={"token-ms": 40}, quality=quality, confirm=True))
    shutil.copytree(lab.reports(), lab.folder / "deploy")
    committed = (lab.folder / "deploy" / "result.json").read_bytes()
    check = ("retune", "deploy", "--json", "--threshold", "40%", "--command")
    same = json.loads(lab.tuner(*check, lab.build("same", version="1.1.0"), "--check").stdout)
    assert [score["passed"] for score in same["quality"]] == [True]
    worse = json.loads(lab.tuner(*check, lab.build("worse", version="2.0.0", **flaw), expect=4).stdout)
    assert (worse["verdict"], worse["reason"][:22]) == ("regressed", "Its quality has fallen")
    assert (worse["search"]["exported"], (lab.folder / "deploy" / "result.json").read_bytes()) == (
        False,
        committed,
    )
    lab.tuner(*check, lab.build("worse", version="2.0.0", **flaw), "--accept")
    after = json.loads(lab.tuner(*check, lab.build("worse", version="2.0.0", **flaw), "--check").stdout)
    assert [score["passed"] for score in after["quality"]] == [True]


@pytest.mark.slow
def test_small_drops_of_quality_do_not_add_up_over_retunes(lab):
    def retune(score, *options, expect):
        (lab.folder / "score").write_text(score)
        lab.tuner("retune", lab.reports(), "--threshold", "90%", *options, expect=expect)
        return json.loads((lab.reports() / "retune.json").read_text())["quality"][0]["baseline"]

    (lab.folder / "score").write_text("0.800")
    lab.tuner("run", lab.spec(flags={"token-ms": 40}, quality={"command": "cat score"}, confirm=True))
    assert [retune("0.791", expect=0), retune("0.782", expect=4), retune("0.782", expect=4)] == [0.8] * 3
    assert [retune("0.782", "--accept", expect=0), retune("0.9", expect=0)] == [0.8, 0.782]
    assert retune("0.85", "--check", expect=4) == 0.9


@pytest.mark.slow
def test_a_retunes_search_holds_agreement_to_the_accepted_answers_too(lab):
    """Each step is within 10% of the one before, but the two together are not."""
    lab.tuner("run", lab.spec(flags={"token-ms": 40}, confirm=True))
    (lab.model / "faults").write_text(json.dumps({"differs-every": 16}))
    (make_model(lab.folder / "further", name="further") / "faults").write_text(
        json.dumps({"differs-every": 8, "token-ms": 5})
    )
    lab.tuner("retune", lab.reports(), "--threshold", "90%", "--set", "search.model=[./further]")
    scores = by_checkpoint(lab)["further"]["quality"]
    assert [(each["is_against_accepted"], each["passed"]) for each in scores] == [
        (False, True),
        (True, False),
    ]
    assert best_checkpoint(lab) == "tiny"


def test_the_service_runs_only_the_scorers_that_its_operator_lists():
    def problems(quality, **allow):
        policy = Policy(Settings.model_validate({"allow": allow}))
        return [place for place, _ in policy.against_spec(load_spec({"model": "a/b", "quality": quality}))]

    assert problems({"command": "score {url}", "file": "/etc/passwd"}) == [
        ("quality", "file"),
        ("quality", "command"),
    ]
    assert problems({"command": "score {url}"}, quality_commands=["score {url}"]) == []
    assert problems({"command": "score {url}; id"}, quality_commands=["score *"]) == [("quality", "command")]


OTHERS = {
    "others": {"acme/awq": CHECKPOINT.model_copy(update={"revision": "def"})},
    "search": {"model": ["acme/awq"]},
}


def scored(store, engine, **keys):
    """`engine` gives a launch's score, an error, or a whole outcome. The other checkpoint is the faster."""
    study = Study(definition(gated=True, quality={"command": "score"}, **OTHERS, **keys), store)
    while not study.journal.stop:
        launches = list(iter(study.ask, None))  # as with several devices
        assert launches or study.journal.stop
        for launch in launches:
            task, is_other = study.assignment(launch).quality, "model" in launch.config.flags
            if not isinstance(found := engine(launch, is_other), Outcome):
                key = "error" if isinstance(found, str) else "number"
                sample = task and QualitySample(basis=task.basis, **{key: found})
                points = works(300 if is_other else 100).points * (launch.purpose != "quality")
                found = Outcome(points=points, quality_sample=sample)
            study.tell(launch, found)
    return result_so_far(study)


def test_a_config_whose_scoring_keeps_failing_is_not_exported_until_a_run_scores_it(store):
    result = scored(store, lambda launch, is_other: "it hung" if is_other else 0.8)
    assert (result.best.trial, result.trials[1].failure.cause) == (0, "it could not be scored: it hung")
    result = scored(store, lambda launch, is_other: 0.8)
    assert (result.best.trial, len(result.confirmations)) == (1, 2)


def test_a_baseline_that_was_unlucky_once_is_still_the_reference(store):
    def engine(launch, is_other):
        return fails("engine_crash") if launch.number == 0 else 0.5 if is_other else 0.8

    result = scored(store, engine, confirm=True)
    assert (result.trials[1].failure.kind, result.best and result.best.flags) == ("low_quality", {})


def test_a_rescue_that_has_nothing_to_be_compared_with_says_so(store):
    result = scored(store, lambda launch, is_other: 0.5 if is_other else fails("out_of_memory"))
    assert (result.verdict, result.trials[1].quality) == ("rescued", [])
    assert "has not passed the quality gate: the baseline has no score" in " ".join(result.warnings)


@pytest.mark.parametrize("baseline", [works(100), None, fault("unknown", "lost")])
def test_other_numerics_are_not_exported_unscored_unless_the_baseline_has_failed(baseline):
    study = definition(gated=True, search={"flags": {"dtype": [None, "float16"]}})
    result = result_of(study, [({}, baseline), ({"dtype": "float16"}, works(300))])
    assert (result.trials[1].awaits_score, [each.trial for each in result.front if each.trial]) == (True, [])


def test_without_a_baseline_the_others_wait_to_be_compared_with_its_stand_in():
    study = definition(
        gated=True,
        quality={"command": "score"},
        **OTHERS | {"search": {"model": ["acme/awq"], "flags": {"dtype": [None, "float16"]}}},
    )
    precise = works(100).model_copy(
        update={"quality_sample": QualitySample(basis=study.gate.basis, number=0.8)}
    )
    trials = [
        ({}, fails("out_of_memory")),
        ({"dtype": "float16"}, precise),
        ({"model": "acme/awq"}, works(300)),
    ]
    result = result_of(study, trials)
    assert (result.verdict, result.best.trial, result.trials[2].awaits_score) == ("rescued", 1, True)


def test_a_score_that_may_be_a_mark_out_of_ten_is_not_guessed_at(lab):
    spec = spec_with(lab, {"good": {}}, quality={"command": "echo 7.5"})
    assert "Print a share from 0 to 1" in " ".join(lab.tuner("run", spec, expect=5).stdout.split())
    lab.tuner("run", spec, "--set", "quality.command=echo 7.5%")
    assert by_checkpoint(lab)["good"]["quality"][0]["value"] == 0.075


@pytest.mark.parametrize(("score", "best"), [(0.791, 1), (0.782, 0)])
def test_a_retunes_search_counts_a_drop_from_the_accepted_score(store, score, best):
    study = definition(gated=True, quality={"command": "score"}, **OTHERS)
    first, baseline, other = (QualitySample(basis=study.gate.basis, number=n) for n in (0.8, 0.791, score))
    earlier = Predecessor(
        digest="d", fingerprint="f", engine_version="0", own=study.baseline, accepted=Accepted(quality=first)
    )
    study = Study(study.model_copy(update={"predecessor": earlier}), store)
    while launch := study.ask():
        speed, sample = (300, other) if "model" in launch.config.flags else (100, baseline)
        study.tell(launch, works(speed).model_copy(update={"quality_sample": sample}))
    assert (study.verdict().best.trial, study.verdict().accepted.quality) == (best, first)


def test_a_lossy_best_is_retuned_against_the_baselines_score(store):
    result = scored(store, lambda launch, is_other: 0.791 if is_other else 0.8)
    assert (result.quality_sample.number, result.accepted.quality.number) == (0.791, 0.8)
