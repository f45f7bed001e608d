"""`tuner retune` from end to end, on stand-ins for two versions."""

import json
import shutil
import signal
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.lab import Lab, wait_until

FLAGS = [
    "host",
    "port",
    "served-model-name",
    "token-ms",
    "max-model-len",
    "api-key",
    "tensor-parallel-size",
    "max-num-seqs",
]
OLD_FLAGS = [*FLAGS, "swap-space", "old-knob"]
# A stand-in on a busy machine is noisy.
LENIENT = ("--threshold", "25%")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("retune")]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("tuned"))
    (lab.folder / "prompts.jsonl").write_text("".join(f'{{"prompt": "say {n}"}}\n' for n in range(50)))
    lab.tuner(
        "run",
        lab.spec(
            engine={"command": lab.build("old", version="1.0.0", flags=OLD_FLAGS)},
            flags={"token-ms": 90, "swap-space": 4, "old-knob": 1, "port": 9000},
            search={"token-ms": [25, 40]},
            workload={"prompts": "prompts.jsonl", "output_tokens": 4, "concurrency": 2, "duration": 0.3},
            confirm=True,
        ),
    )
    assert lab.result()["best"]["flags"]["token-ms"] == 25
    return lab


@pytest.fixture
def deploy(lab, tuned):
    """Another checkout, with only the committed files."""
    (lab.folder / "deploy").mkdir()
    for name in ("result.json", "best.yaml"):
        shutil.copy(tuned.reports() / name, lab.folder / "deploy")
    return lab.folder / "deploy"


def retune(lab, *options, expect, **traits):
    command = lab.build("new", **{"version": "2.0.0", "flags": OLD_FLAGS} | traits)
    done = lab.tuner(
        "retune", "deploy/result.json", "--command", command, *LENIENT, "--json", *options, expect=expect
    )
    found = json.loads(done.stdout)
    assert found == json.loads((lab.reports() / "retune.json").read_text())
    return found


def contents(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file()
    }


def versions(lab):
    return [json.loads(launch["env"]["STAND_IN_BUILD"])["version"] for launch in lab.notes()]


def test_an_upgrade_that_changes_nothing_leaves_best_yaml_untouched(lab, deploy, tuned):
    shutil.copytree(tuned.model, deploy / "weights")
    for path in (deploy / "result.json", deploy / "best.yaml"):
        path.write_text(path.read_text().replace(str(tuned.model), "/gone/weights"))
    before = contents(deploy)
    lab.env["GITHUB_STEP_SUMMARY"] = str(lab.folder / "step.md")
    (lab.folder / "step.md").write_text("earlier\n")
    found = retune(lab, "--trials", 2, "--junit", "ci/junit.xml", expect=0)
    assert (found["verdict"], found["basis"]) == ("unchanged", "alternating")
    assert found["changes"] == [{"what": "engine version", "old": "1.0.0", "new": "2.0.0"}]
    assert versions(lab)[:4] == ["2.0.0", "1.0.0"] * 2
    assert (found["search"]["verdict"], found["search"]["best_yaml_changed"]) == ("keep_baseline", False)
    assert contents(deploy)["best.yaml"] == before["best.yaml"]
    new = json.loads((deploy / "result.json").read_text())
    assert (new["engine"]["version"], new["spec"]["engine"]["flags"]["token-ms"]) == ("2.0.0", 90)
    assert (deploy / new["retuned_from"]["fingerprint"] / "result.json").read_bytes() == before[
        "result.json"
    ][0]
    assert not (deploy / new["fingerprint"]).exists()
    assert (lab.folder / "step.md").read_text().startswith("earlier\n## ")
    assert ElementTree.parse(lab.folder / "ci" / "junit.xml").getroot().get("failures") == "0"
    again = json.loads(lab.tuner("retune", deploy, "--check", *LENIENT, "--json").stdout)
    assert (again["changes"], again["basis"], again["verdict"]) == ([], "stored", "unchanged")
    assert not lab.processes()


def test_a_regression_exits_4_though_a_replacement_is_found(lab, deploy):
    (deploy / "best.yaml").write_text((deploy / "best.yaml").read_text() + "max-num-seqs: 1\n")
    before = contents(deploy)
    found = retune(lab, "--out", ".", "--stored", expect=4, slow_with={"25": 4})
    assert (found["verdict"], found["basis"], set(versions(lab))) == ("regressed", "stored", {"2.0.0"})
    assert found["search"]["changes"] == [{"what": "token-ms", "old": "25", "new": "40"}]
    best = yaml.safe_load((lab.reports() / "best.yaml").read_text())
    assert (best["token-ms"], best["port"], contents(deploy)) == (40, 9000, before)
    assert "differs from result.json in max-num-seqs" in found["notes"][0]
    assert found["search"]["against_stored"]["ratio"] < 1 < found["search"]["gain"]["ratio"]
    assert "Here it is regressed" in (lab.reports() / "report.html").read_text()
    lab.tuner("retune", deploy, "--command", "/no/such/vllm", expect=2)
    assert not list(lab.reports().glob("retune.*"))


def test_removed_flags_are_listed_and_left_out_and_the_committed_file_is_broken(lab, deploy):
    found = retune(lab, "--trials", 1, "--set", "confirm=false", expect=4, flags=FLAGS)
    assert [line.split()[0] for line in found["translations"]] == ["--swap-space", "--old-knob"]
    assert (found["verdict"], found["launches"][0]["failure"]["kind"]) == ("broken", "invalid_flags")
    assert "translated, it is unchanged" in found["reason"]
    assert yaml.safe_load((deploy / "best.yaml").read_text()).keys() == {"model", "token-ms", "port"}


@pytest.mark.parametrize(
    ("traits", "verdict"), [({"behave": "no-library"}, "broken"), ({"garbles": True}, "regressed")]
)
def test_where_nothing_works_the_committed_files_stand(lab, deploy, traits, verdict):
    before = contents(deploy)
    found = retune(lab, expect=4, **traits)
    assert (found["verdict"], found["search"]["exported"], contents(deploy)) == (verdict, False, before)
    assert (lab.folder / found["search"]["folder"] / "report.html").exists()


def test_an_engine_upgraded_in_place_is_compared_with_the_stored_figures(lab, deploy):
    stored = json.loads((deploy / "result.json").read_text())
    stored["engine"]["command"] = stored["spec"]["engine"]["command"] = lab.build(
        "new", version="1.0.0"
    ).split()
    stored["device"]["driver"] = "550"
    stored["spec"]["workload"]["prompts"] = "/gone/checkout/data/prompts.jsonl"
    shutil.copy(stored["workload"]["prompts"], deploy)
    (deploy / "result.json").write_text(json.dumps(stored))
    before = contents(deploy)
    found = retune(lab, "--check", "--set", "workload.output_tokens=6", expect=0)
    assert [change["what"] for change in found["changes"]] == [
        "engine version",
        "driver",
        "workload.output_tokens",
    ]
    assert (found["verdict"], found["basis"], found["search"]) == ("unchanged", "stored", None)
    assert "now starts 2.0.0, not 1.0.0" in found["notes"][0]
    assert (found["launches"][-1]["side"], contents(deploy)) == ("new_spec", before)


def test_a_failing_machine_is_no_verdict(lab, deploy):
    assert retune(lab, "--check", expect=5, behave="port-taken")["verdict"] == "inconclusive"


def test_ctrl_c_stops_the_engine_and_changes_nothing(lab, deploy):
    before = contents(deploy)
    run = lab.start("retune", deploy, "--command", lab.build("new", version="2.0.0", behave="stall"))
    wait_until(lambda: lab.notes("held"))
    run.send_signal(signal.SIGINT)
    assert (run.wait(60), contents(deploy)) == (130, before)
    wait_until(lambda: not lab.processes(), 15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--threshold", "5"], "Write 0.05 or 5%"),
        (["--install", "vllm", "--command", "vllm"], "Keep one of the two"),
        (["--command", "/no/such/vllm"], "was not found"),
        (["--trials", "0"], "1 or more"),
    ],
)
def test_bad_options_are_refused_before_any_launch(lab, deploy, options, words):
    assert words in lab.tuner("retune", deploy, *options, expect=2).stderr
    assert not lab.notes()
