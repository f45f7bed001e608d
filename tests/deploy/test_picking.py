"""`tuner export` of any point, in each format."""

import json
import os
import subprocess

import pytest
import yaml

import tuner
from tests.support.confirmations import scripted
from tests.support.results import curve, result_of
from tests.support.studies import GPU, NoStore, definition, drive, fails, point
from tuner import BadInput, TunerError, export_point
from tuner.api.point import pick
from tuner.core.launch import Outcome
from tuner.core.own_files import write_chosen
from tuner.devices.names import imagined
from tuner.study.experiments.study import Study

TRIALS = [
    ({}, curve((1, 50, 100), (8, 200, 400))),
    ({"x": 1}, curve((1, 60, 95), (8, 300, 300), (32, 500, 900))),
    ({"x": 2}, curve((1, 70, 60), (8, 306, 290))),
    ({"x": 3}, fails("out_of_memory", "no room")),
    ({"x": 4}, curve((1, 90, 10), (8, 900, 100))),
    ({"x": 9}, curve((8, 999, 1))),
]


def made(**keys):
    study = definition(search={"flags": {"x": [1, 2, 3, 4]}}, slo={"e2e_p95_ms": 500}, **keys)
    return result_of(study, TRIALS, confirmations=[(4, fails("engine_crash"))])


RESULT = made()


@pytest.mark.parametrize(
    ("asked", "trial", "users"),
    [
        ({}, 2, 8),
        ({"prefer": "latency"}, 2, 1),
        ({"slo": {"e2e_p95_ms": "1s"}}, 1, 32),
        ({"slo": {"e2e-p95-ms": None}}, 1, 32),
        ({"slo": {"e2e_p95_ms": 100}}, 2, 1),
        ({"trial": 1}, 1, 8),
        ({"trial": 0, "load": 1}, 0, 1),
    ],
)
def test_a_point_is_picked_from_what_was_measured(asked, trial, users):
    best = pick(RESULT, **asked).best
    assert (best.trial, best.concurrency) == (trial, users)
    assert best.metrics in [point.metrics for point in TRIALS[trial][1].points]
    assert yaml.safe_load(export_point(RESULT, **asked)).get("x") == (trial or None)


@pytest.mark.parametrize(
    ("asked", "words", "status"),
    [
        ({"trial": 3}, "failed with out_of_memory: no room", 2),
        ({"trial": 4}, "failed with engine_crash", 2),
        ({"trial": 5}, "outside the search space", 2),
        ({"trial": 77}, "were measured are: 0, 1, 2", 2),
        ({"trial": 1, "load": 3}, "Choose from: 1, 8, 32", 2),
        ({"trial": 1, "load": 32}, "e2e p95 900 ms", 3),
        ({"slo": {"e2e_p95_ms": 5}}, "nearest is trial 2 at 1 user", 3),
        ({"slo": {"ttft": 5}}, "is not a metric", 2),
        ({"prefer": "fast"}, "prefer", 2),
        ({"prefer": "context"}, "no trial measured context", 3),
        ({"format": "helm"}, "kubernetes", 2),
    ],
)
def test_what_cannot_be_picked_says_why(asked, words, status):
    with pytest.raises(TunerError, match=words) as raised:
        export_point(RESULT, **asked)
    assert raised.value.exit_status == status


def test_confirmed_means_replace_a_lucky_figure():
    again = [(1, curve((8, 280, 310))), (1, curve((8, 260, 330)))]
    result = result_of(definition(search={"flags": {"x": [1, 2]}}), TRIALS[:3], confirmations=again)
    best = pick(result, trial=1).best
    assert (best.metrics["throughput"], best.launches, "throughput" in best.intervals) == (270, 2, True)


FLAGS = {
    "tp": 2,
    "host": "127.0.0.1",
    "port": 9000,
    "api-key": "sk-1",
    "chat-template": "1e9x $HOME $(B)",
    "enable-prefix-caching": False,
}
ENGINE = {"flags": FLAGS, "env": {"CUDA_VISIBLE_DEVICES": "4,5", "VLLM_X_MODE": "y"}}


def test_compose_holds_the_config_its_devices_and_no_secret():
    text = export_point(made(engine=ENGINE, version="0.32.0"), "compose")
    service = yaml.safe_load(text)["services"]["vllm"]
    assert (service["image"], service["ports"]) == ("vllm/vllm-openai:v0.32.0", ["127.0.0.1:9000:9000"])
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 2
    assert {"0.0.0.0", "1e9x $$HOME $$(B)", "--no-enable-prefix-caching"} <= set(service["command"])
    assert service["environment"] == {"VLLM_X_MODE": "y", "HF_TOKEN": None}
    assert ("sk-1" in text, '"y"' in text) == (False, True)


@pytest.mark.parametrize(
    ("kind", "resource"),
    [
        (GPU, "nvidia.com/gpu"),
        (imagined("MI300X"), "amd.com/gpu"),
        (imagined("310P"), "huawei.com/Ascend310P"),
        (imagined("910B"), "huawei.com/Ascend910"),
        (imagined("K100"), "hygon.com/dcu"),
        (imagined("S60"), "enflame.com/gcu"),
    ],
)
def test_kubernetes_asks_for_the_vendors_devices(kind, resource):
    container = yaml.safe_load(export_point(made(engine=ENGINE, kind=kind), "k8s", image="mine:1"))
    assert (container["resources"], container["image"]) == ({"limits": {resource: 2}}, "mine:1")
    assert container["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "vllm", "key": "VLLM_API_KEY"}}
    assert "$(VLLM_API_KEY)" in container["args"]


@pytest.mark.parametrize("form", ["compose", "kubernetes", "shell"])
def test_an_export_imports_as_the_same_config(form):
    text = export_point(made(engine={"flags": {"tp": 2, "hf-overrides": {"a": "b c"}}}), form)
    flags = tuner.load_spec(yaml.safe_load(tuner.import_spec(text))).engine.flags
    assert flags.items() >= {"tensor-parallel-size": 2, "hf-overrides": {"a": "b c"}, "x": 2}.items()


def test_the_command_works_from_result_json_alone(lab):
    (lab.folder / "result.json").write_text(RESULT.model_dump_json())
    assert yaml.safe_load(lab.tuner("export", "result.json", "--slo", "e2e_p95_ms=none").stdout)["x"] == 1
    lab.tuner("export", "result.json", "--trial", 1, "-o", "new/serve.sh")
    assert os.access(lab.folder / "new/serve.sh", os.X_OK)
    subprocess.run(["sh", "-n", lab.folder / "new/serve.sh"], check=True)
    assert "chosen by hand" in (lab.folder / "new/serve.sh").read_text()
    lab.tuner("export", ".", "-o", "compose.yaml")
    assert "services" in yaml.safe_load((lab.folder / "compose.yaml").read_text())
    assert (
        "is read from" in lab.tuner("export", ".", "--format", "yaml", "-o", "result.json", expect=2).stderr
    )
    picked = json.loads(
        lab.tuner("export", "result.json", "--prefer", "latency", "--format", "result").stdout
    )
    assert (picked["best"]["concurrency"], picked["spec"]["prefer"]) == (1, "latency")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "best.yaml").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BadInput, match="No space left"):
        write_chosen(tmp_path / "best.yaml", "new", may_replace=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"best.yaml": "old"}


def test_a_point_picked_by_hand_is_set_beside_the_baseline_with_both_loads():
    said = "This one measured e2e p95 60 ms at 1 user, and the baseline e2e p95 100 ms at 1 user."
    assert said in export_point(RESULT, prefer="latency")


def test_another_preference_keeps_the_confirmed_means_of_a_config():
    """Its two launches agree on throughput, and not on latency."""

    def launch(*levels):
        return Outcome(
            points=[
                point(rate, latency, users, requests_per_s=rate / 4, e2e_mean_ms=0.9 * latency)
                for users, rate, latency in levels
            ]
        )

    engine = scripted(
        x0=[launch((1, 55, 75), (4, 230, 80)), launch((4, 228, 80))],
        x1=[launch((1, 170, 25), (4, 680, 27)), launch((4, 640, 36))],
    )
    study = definition(confirm=True, search={"flags": {"x": [1]}}, workload={"concurrency": [1, 4]})
    result = drive(Study(study, NoStore()), engine).verdict()
    assert (result.best.launches, result.best.metrics["throughput"]) == (2, 660)
    own, picked = (
        [line for line in export_point(result, prefer=prefer).splitlines() if "Scale out" in line]
        for prefer in (None, "latency")
    )
    assert picked == own != []


def test_a_result_may_be_given_by_its_path_or_its_name(tmp_path):
    path = tmp_path / "result.json"
    path.write_text(export_point(RESULT, "result"))
    for given in (path, str(path)):
        assert yaml.safe_load(export_point(given, trial=1))["x"] == 1
    with pytest.raises(BadInput, match=r"nameless|no stud"):
        export_point("nameless", out=tmp_path)
