"""The quality gate from end to end, on the stand-in. Each other checkpoint is faster than the baseline."""

import json
import shutil

import pytest
import yaml

from tests.support.lab import STAND_IN, make_model
from tests.support.traffic import write_lines

SUMS = [{"prompt": f"What is {n} + 7?", "answer": n + 7} for n in range(1, 61)]


def spec_with(lab, checkpoints, **keys):
    for name, faults in checkpoints.items():
        (make_model(lab.folder / name, name=name) / "faults").write_text(json.dumps({"token-ms": 5} | faults))
    path = lab.spec(flags={"token-ms": 40}, budget={"stop_early": False}, **keys)
    content = yaml.safe_load(path.read_text())
    content["search"] = {"model": [f"./{name}" for name in checkpoints], "flags": {}}
    path.write_text(yaml.safe_dump(content))
    return path


def by_checkpoint(lab):
    return {trial["flags"].get("model", "/").rpartition("/")[2]: trial for trial in lab.result()["trials"]}


def best_checkpoint(lab):
    return yaml.safe_load((lab.reports() / "best.yaml").read_text())["model"].rpartition("/")[2]


def test_garbage_from_token_20_is_refused_with_no_quality_key(lab):
    lab.tuner("run", spec_with(lab, {"broken": {"nonsense-from": 20}}))
    said = lab.tuner("status").stdout
    trial = by_checkpoint(lab)["broken"]
    assert trial["failure"]["kind"] == "low_quality"
    assert best_checkpoint(lab) == "tiny"
    assert trial["quality"][0]["value"] == pytest.approx(20 / 64, abs=0.02)
    assert (
        trial["points"][0]["metrics"]["throughput"]
        > lab.result()["trials"][0]["points"][0]["metrics"]["throughput"]
    )
    for text in (said, (lab.reports() / "report.html").read_text()):
        assert f"{trial['quality'][0]['value']:.1%}" in text
        assert "tok/s" in text[text.lower().index("refused") :]
    assert "can't be served" in lab.tuner("export", "job", "--trial", 1, expect=2).stderr


def test_a_config_that_is_far_behind_is_scored_only_on_request(lab):
    spec = lab.spec(flags={"token-ms": 5}, search={"dtype": ["float32"], "token-ms": [40]})
    lab.tuner("run", spec)
    _, slow = lab.result()["trials"]
    assert (slow["quality"], slow["awaits_score"]) == ([], True)
    assert not [warning for warning in lab.result()["warnings"] if "scor" in warning]
    assert "--try" in lab.tuner("export", "job", "--trial", 1, expect=2).stderr
    lab.tuner("run", spec, "--try", "dtype=float32 token-ms=40")
    assert "float32" in lab.tuner("export", "job", "--trial", 1).stdout


def test_drift_passes_on_the_users_own_prompts_which_stay_out_of_the_result(lab):
    prompts = write_lines(lab.folder / "own.jsonl", [{"prompt": f"Secret plan {n}"} for n in range(30)])
    workload = {"prompts": prompts, "output_tokens": 4, "concurrency": 2, "duration": 0.15}
    lab.tuner("run", spec_with(lab, {"good": {"differs-every": 32}}, workload=workload))
    assert best_checkpoint(lab) == "good"
    assert "96.9%" in (lab.reports() / "best.yaml").read_text()
    asked = [each["prompt"] for each in lab.notes("answers") if each["model"].endswith("good")]
    assert sum(prompt.startswith("Secret plan") for prompt in asked) >= 6
    assert all(each["is_public"] for each in lab.result()["quality_sample"]["text"])
    assert "Secret" not in (lab.reports() / "result.json").read_text()


def test_the_users_questions_refuse_a_checkpoint_that_answers_fewer(lab):
    quality = {"file": write_lines(lab.folder / "sums.jsonl", SUMS), "max_drop": "5%"}
    checkpoints = {"good": {"wrong-every": 30, "token-ms": 18}, "poor": {"wrong-every": 4}}
    lab.tuner("run", spec_with(lab, checkpoints, quality=quality))
    trials = lab.result()["trials"]
    [poor] = [trial for trial in trials if trial["flags"].get("model", "").endswith("poor")]
    [score] = poor["quality"]
    assert (score["value"], score["baseline"], score["lost"], score["passed"]) == (0.75, 1, 15, False)
    assert score["interval"][0] < 0.25 < score["interval"][1]
    assert best_checkpoint(lab) == "good"
    assert sum(each["prompt"].startswith("What is") for each in lab.notes("answers")) == 3 * len(SUMS)
    assert "too small to rule out a drop of" in " ".join(lab.result()["warnings"])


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
    assert "could not be scored" in said
    assert "score.py" in said
    assert len(lab.notes()) == 1
    (lab.folder / "score.py").write_text(SCORER)
    lab.tuner("run", spec)
    [score] = by_checkpoint(lab)["poor"]["quality"]
    assert score["value"] == 0.75
    assert score["baseline"] == 1
    assert best_checkpoint(lab) == "tiny"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "has_file"),
    [pytest.param({"nonsense-from": 20}, False, marks=pytest.mark.long), ({"wrong-every": 4}, True)],
)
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
    assert worse["verdict"] == "regressed"
    assert worse["reason"][:22] == "Its quality has fallen"
    assert not worse["search"]["exported"]
    assert (lab.folder / "deploy" / "result.json").read_bytes() == committed
    lab.tuner(*check, lab.build("worse", version="2.0.0", **flaw), "--accept")
    after = json.loads(lab.tuner(*check, lab.build("worse", version="2.0.0", **flaw), "--check").stdout)
    assert [score["passed"] for score in after["quality"]] == [True]


@pytest.mark.slow
@pytest.mark.long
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


def test_a_score_that_may_be_a_mark_out_of_ten_is_not_guessed_at(lab):
    spec = spec_with(lab, {"good": {}}, quality={"command": "echo 7.5"})
    assert "Print a share from 0 to 1" in " ".join(lab.tuner("run", spec, expect=5).stdout.split())
    lab.tuner("run", spec, "--set", "quality.command=echo 7.5%")
    assert by_checkpoint(lab)["good"]["quality"][0]["value"] == 0.075
