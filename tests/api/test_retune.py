"""`tuner retune` from end to end, on stand-ins for two versions."""

import json
import shutil
import signal
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.lab import Lab, wait_until
from tuner.core.metrics import figure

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
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("retune")]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("tuned")).with_exact_figures()
    (lab.folder / "prompts.jsonl").write_text("".join(f'{{"prompt": "say {n}"}}\n' for n in range(50)))
    lab.tuner(
        "run",
        lab.spec(
            engine={"command": lab.build("old", version="1.0.0", flags=OLD_FLAGS)},
            flags={"token-ms": 90, "swap-space": 4, "old-knob": 1, "port": 9000},
            search={"token-ms": [25, 40]},
            workload={"prompts": "prompts.jsonl", "output_tokens": 4, "concurrency": 2, "duration": 0.15},
            confirm=True,
        ),
    )
    assert lab.result()["best"]["flags"]["token-ms"] == 25
    return lab


@pytest.fixture
def deploy(lab, tuned):
    """Another checkout, with only the committed files."""
    lab.with_exact_figures()
    (lab.folder / "deploy").mkdir()
    for name in ("result.json", "best.yaml"):
        shutil.copy(tuned.reports() / name, lab.folder / "deploy")
    return lab.folder / "deploy"


def retune(lab, *options, expect, **traits):
    command = lab.build("new", **{"version": "2.0.0", "flags": OLD_FLAGS} | traits)
    done = lab.tuner("retune", "deploy/result.json", "--command", command, "--json", *options, expect=expect)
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
    again = json.loads(lab.tuner("retune", deploy, "--check", "--json").stdout)
    assert (again["changes"], again["basis"], again["verdict"]) == ([], "stored", "unchanged")
    assert not lab.processes()


def test_a_regression_replaces_nothing_until_it_is_accepted(lab, deploy):
    before = contents(deploy)
    for _ in range(2):  # as a CI job is retried
        found = retune(lab, "--stored", expect=4, slow_with={"25": 4})
        assert (found["verdict"], found["search"]["exported"], contents(deploy)) == (
            "regressed",
            False,
            before,
        )
    assert (found["basis"], set(versions(lab))) == ("stored", {"2.0.0"})
    assert found["search"]["changes"] == [{"what": "token-ms", "old": "25", "new": "40"}]
    assert found["search"]["against_stored"]["ratio"] < 1 < found["search"]["gain"]["ratio"]
    draft = lab.folder / found["search"]["folder"]
    assert "Here it is regressed" in (draft / "report.html").read_text()
    assert "--accept replaces them" in (lab.reports() / "retune.md").read_text()
    assert "is no reference" in lab.tuner("retune", draft, expect=2).stderr

    found = retune(lab, "--stored", "--accept", expect=0, slow_with={"25": 4})
    assert (found["verdict"], found["accepted"], draft.exists()) == ("regressed", True, False)
    assert ElementTree.parse(lab.reports() / "retune.xml").getroot().get("failures") == "0"
    best = yaml.safe_load((deploy / "best.yaml").read_text())
    assert (best["token-ms"], best["port"]) == (40, 9000)
    assert retune(lab, "--check", expect=0, slow_with={"25": 4})["verdict"] == "unchanged"
    lab.tuner("retune", deploy, "--command", "/no/such/vllm", expect=2)
    assert not list(lab.reports().glob("retune.*"))


@pytest.mark.parametrize(("slowness", "status"), [(1, 0), (4, 4)])
@pytest.mark.long
def test_another_folder_gets_its_config_only_after_a_pass(lab, deploy, slowness, status):
    before = contents(deploy)
    retune(lab, "--out", ".", "--stored", "--trials", 2, expect=status, slowness=slowness)
    assert ((lab.reports() / "best.yaml").exists(), contents(deploy)) == (not status, before)


@pytest.mark.long
def test_a_loss_under_the_threshold_is_handed_to_the_next_retune(lab, deploy):
    options = ("--stored", "--trials", 2, "--threshold", "40%")
    first = retune(lab, *options, expect=0, slowness=1.45)
    assert (
        json.loads((deploy / "result.json").read_text())["accepted"]["capacity_ratio"]
        == first["capacity_ratio"]
    )
    second = retune(lab, *options, "--check", expect=4, slowness=1.45**2, version="3.0.0")
    assert second["capacity_ratio"] < 0.6 < second["comparison"]["ratio"]


@pytest.mark.long
def test_a_newer_workload_leads_and_its_slo_decides(lab, deploy):
    newer = ("--check", "--stored", "--set", "workload.output_tokens=16")
    found = retune(lab, *newer, expect=0, slowness=0.5)
    assert (found["verdict"], found["comparison"]["ratio"] > 1) == ("unchanged", True)
    lead = f"{figure(found['new_spec']['metrics']['throughput'])} tok/s"
    assert found["reason"].startswith(f"Under the new spec it gives {lead}")
    assert f"### Measured\n\n- Under the new spec: {lead}" in (lab.reports() / "retune.md").read_text()
    found = retune(lab, *newer, "--set", "slo.e2e_p95_ms=250", expect=4)
    assert (found["verdict"], found["new_spec"]["broken_limits"]) == ("broken", ["e2e_p95_ms"])


@pytest.mark.long
def test_an_edit_of_best_yaml_is_refused_until_it_is_given_and_then_it_is_what_is_checked(lab, deploy):
    (deploy / "best.yaml").write_text((deploy / "best.yaml").read_text() + "max-num-seqs: 1\n")
    said = lab.tuner("retune", deploy, expect=2).stderr
    assert ("differs from result.json in max-num-seqs" in said, lab.notes()) == (True, [])
    found = retune(lab, "--check", "--stored", "--set", "engine.flags.max-num-seqs=1", expect=4)
    assert (found["verdict"], found["changes"][-1]["what"]) == ("regressed", "max-num-seqs")


@pytest.mark.long
def test_removed_flags_are_listed_and_left_out_and_the_committed_file_is_broken(lab, deploy):
    before, options = contents(deploy), ("--trials", 2, "--set", "confirm=false")
    found = retune(lab, *options, expect=4, flags=FLAGS)
    assert [line.split()[0] for line in found["translations"]] == ["--swap-space", "--old-knob"]
    assert (found["verdict"], found["launches"][0]["failure"]["kind"]) == ("broken", "invalid_flags")
    assert ("translated, it is unchanged" in found["reason"], contents(deploy)) == (True, before)
    retune(lab, *options, "--accept", expect=0, flags=FLAGS)
    assert yaml.safe_load((deploy / "best.yaml").read_text()).keys() == {"model", "token-ms", "port"}


@pytest.mark.parametrize(
    ("traits", "verdict"), [({"behave": "no-library"}, "broken"), ({"garbles": True}, "regressed")]
)
@pytest.mark.long
def test_where_nothing_works_the_committed_files_stand(lab, deploy, traits, verdict):
    before = contents(deploy)
    found = retune(lab, "--accept", expect=4, **traits)
    assert (found["verdict"], found["search"]["exported"], contents(deploy)) == (verdict, False, before)
    assert (lab.folder / found["search"]["folder"] / "report.html").exists()


@pytest.mark.long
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
        (["--accept", "--check"], "only checking writes none"),
        (["--trials", "0"], "1 or more"),
    ],
)
def test_bad_options_are_refused_before_any_launch(lab, deploy, options, words):
    assert words in lab.tuner("retune", deploy, *options, expect=2).stderr
    assert not lab.notes()


@pytest.mark.long
def test_a_config_that_was_soaked_is_soaked_again(lab):
    lab.with_exact_figures().tuner("run", lab.spec(flags={"token-ms": 20}, confirm=True, soak=4))
    (lab.model / "faults").write_text(json.dumps({"slows-after": 2.5}))
    done = lab.tuner("retune", lab.reports(), "--check", "--json", expect=4)
    assert json.loads(done.stdout)["reason"].startswith("It now slows down over time")
