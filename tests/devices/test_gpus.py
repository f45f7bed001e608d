"""Detection and placement, through the real NVML binding on a stand-in library."""

import itertools

import pytest

from tests.support.lab import pretend_gpus, wait_until
from tuner import BadInput, load_spec
from tuner.devices.device import DeviceKind
from tuner.study.preparation.devices import device_labels, select_kinds

H100, BUSY_H100, T4 = "81559 400 9 NVIDIA H100", "81559 60000 9 NVIDIA H100", "15360 0 7 Tesla T4"


def overlapping(lab, folder):
    """The device sets of each two launches that were under way together."""
    by_width = {
        (t["flags"].get("a"), t["flags"].get("tensor-parallel-size")): t
        for t in lab.result("job", folder)["trials"]
    }
    spans = []
    for launch in lab.notes():
        key = tuple(
            int(launch["flags"][n]) if n in launch["flags"] else None for n in ("a", "tensor-parallel-size")
        )
        if key in by_width:
            devices = set(launch["env"]["CUDA_VISIBLE_DEVICES"].split(","))
            spans.append((launch["at"], launch["at"] + by_width[key]["load_s"], devices))
    return [(a[2], b[2]) for a, b in itertools.combinations(spans, 2) if a[0] < b[1] and b[0] < a[1]]


def test_trials_run_side_by_side_on_idle_devices_of_their_own(lab, nvml):
    pretend_gpus(lab, nvml, H100, H100, BUSY_H100, H100, H100, T4)
    lab.env["CUDA_VISIBLE_DEVICES"] = "GPU-0003,1,2,4"
    workload = {"input_tokens": 8, "output_tokens": 4, "concurrency": 2, "duration": 4}
    search = {"a": [1, 2, 3], "tp": [1, 2]}
    lab.with_exact_figures()
    lab.tuner("run", lab.spec(device="auto", search=search, workload=workload, flags={"token-ms": 50}))
    used = [launch["env"]["CUDA_VISIBLE_DEVICES"] for launch in lab.notes()]
    assert set(",".join(used).split(",")) <= {"1", "3", "4"}
    assert sorted(len(each.split(",")) for each in used) == [1, 1, 1, 1, 2, 2, 2]
    together = overlapping(lab, "tiny--NVIDIA-H100")
    assert together
    assert not any(one & other for one, other in together)
    rates = {
        t["flags"].get("tensor-parallel-size"): t["points"][0]["metrics"]["throughput"]
        for t in lab.result()["trials"]
    }
    assert rates[2] == pytest.approx(rates[1] / 2)


def test_each_kind_gets_a_study_and_a_busy_one_is_no_verdict(lab, nvml):
    pretend_gpus(lab, nvml, T4, BUSY_H100)
    lab.tuner("run", lab.spec(device="auto", engine={"stall_timeout": 2}), expect=5)
    assert lab.result("job", "*T4")["verdict"] == "keep_baseline"
    assert [t["state"] for t in lab.result("job", "*H100")["trials"]] == ["fail"] * 3
    assert [launch["env"]["CUDA_VISIBLE_DEVICES"] for launch in lab.notes()] == ["0"]


@pytest.mark.slow
def test_it_joins_a_cluster_and_uses_the_devices_that_ray_gives(lab, nvml):
    pretend_gpus(lab, nvml, H100, H100, H100)
    lab.env["CUDA_VISIBLE_DEVICES"] = "2,1"
    with lab.cluster({"num_cpus": 0, "num_gpus": 0}, {"num_cpus": 1, "num_gpus": 2}) as cluster:
        spec = lab.spec(device="H100", search={"tp": [2, 4]})
        said = lab.tuner("run", spec, "--ray-address", cluster.address).stderr
    assert "declares no GPU to Ray" in said
    assert "searched only up to 2" in said
    narrow, wide = lab.notes()
    assert narrow["env"]["CUDA_VISIBLE_DEVICES"] in ("1", "2")
    assert (wide["env"]["CUDA_VISIBLE_DEVICES"], wide["env"]["HOME"]) == ("1,2", cluster.home)
    assert "Application startup" in (lab.folder / lab.result()["trials"][1]["log"]).read_text()
    wait_until(lambda: not lab.processes(), 15)


def test_a_cluster_that_is_not_there_is_no_verdict(lab):
    assert (
        "no Ray cluster answers"
        in lab.tuner("run", lab.spec(), "--ray-address", "127.0.0.1:1", expect=5).stderr
    )


KINDS = [
    DeviceKind(vendor="nvidia", name="NVIDIA A100-SXM4-80GB", memory_gib=80),
    DeviceKind(vendor="nvidia", name="NVIDIA GeForce RTX 4090", memory_gib=24),
    DeviceKind(vendor="nvidia", name="NVIDIA GeForce RTX 4090", memory_gib=48),
    DeviceKind(vendor="cpu", name="Xeon", memory_gib=64, cores=8),
]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("auto", [0, 1, 2]),
        ("a100", [0]),
        ("A100-80GB", [0]),
        ("RTX4090", [1, 2]),
        ("4090 48GB", [2]),
        ("cpu", [3]),
    ],
)
def test_devices_are_chosen_by_name(name, chosen):
    assert select_kinds(load_spec({"model": "m", "device": name}), KINDS) == [
        KINDS[index] for index in chosen
    ]


def test_a_name_must_match_whole_words_and_kinds_never_share_a_folder():
    with pytest.raises(BadInput, match="no node has a 'A10'"):
        select_kinds(load_spec({"model": "m", "device": "A10"}), KINDS)
    assert len(set(device_labels(KINDS))) == 4
