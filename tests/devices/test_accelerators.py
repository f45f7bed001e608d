"""Where a trial must agree with what vLLM, Ray and the vendors' drivers really do. No card is touched."""

import os

import numpy as np
import pytest

from tests.support.lab import pretend_gpus
from tests.support.results import curve, result_of
from tests.support.studies import definition
from tests.support.vendor_tools import Host, recorded
from tuner import diagnose, export_point, plan
from tuner.core.launch import Launch, Outcome
from tuner.devices import ascend, topology
from tuner.devices.device import Device, DeviceKind
from tuner.devices.names import imagined, is_called
from tuner.devices.vendors import with_host_cores
from tuner.engines.default_space import default_space
from tuner.engines.named_files import other_models, with_paths
from tuner.engines.vllm import packages_program
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.models.checkpoint import from_config
from tuner.search.informed.memory_model import MemoryModel, MemoryTerms

H100 = "81559 400 9 NVIDIA H100"
WINDOWED = {
    "model_type": "gemma3_text",
    "hidden_size": 3840,
    "intermediate_size": 15360,
    "num_hidden_layers": 48,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "sliding_window": 1024,
    "sliding_window_pattern": 6,
}


def checkpoint_of(config):
    return from_config(config, 0, source="folder", path="/m", revision="r")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """Two NUMA nodes of 16 cores."""
    monkeypatch.setattr(topology, "SYS", tmp_path / "sys")
    nodes = {f"devices/system/node/node{n}/cpulist": cores for n, cores in enumerate(("0-15", "16-31"))}
    return write(tmp_path / "sys", nodes)


def test_a_setting_that_is_not_known_to_change_numerics_is_probed_too(lab):
    lab.tuner("run", lab.spec(search={"garble": [1]}))
    assert lab.result()["trials"][1]["failure"]["kind"] == "bad_output"


def test_cores_are_those_near_each_card_or_else_none(sysfs):
    def shares(name, *near):
        cards = [Device(kind=imagined(name), index=n, uid=str(n), near_cores=c) for n, c in enumerate(near)]
        return [card.host_cores for card in with_host_cores(cards, range(32))]

    write(sysfs, {"bus/pci/devices/0000:3d:00.0/local_cpulist": "16-23,24-31\n"})
    first, second = list(range(16)), topology.cores_near_bus("00000000:3D:00.0")
    assert shares("H100", second, first, second) == [second[:8], first, second[8:]]
    assert shares("S60", [], []) == [[], []]
    assert shares("910B", first, second) == [[], []]


def test_amds_cards_are_numbered_as_hip_numbers_them(tmp_path, sysfs):
    kfd = {
        f"class/kfd/kfd/topology/nodes/{n}/properties": f"drm_render_minor {m}\n"
        for n, m in ((0, 0), (2, 136), (10, 128))
    }
    write(sysfs, kfd | {"class/drm/renderD136/device/local_cpulist": "16-31"})
    static = [{"gpu": n, "board": {"product_name": "Instinct MI300X"}} for n in range(2)]
    usage = [
        {"gpu": n, "mem_usage": {"total_vram": 196592, "used_vram": used}}
        for n, used in enumerate((102400, 0))
    ]
    listed = [{"gpu": 0, "node_id": 10}, {"gpu": 1, "node_id": 2}]
    found = Host(tmp_path).tool("amd-smi", {"static*": static, "metric*": usage, "list*": listed}).devices()
    assert [(d.index, d.used_gib, d.file, d.near_cores[:1]) for d in found] == [
        (0, 0, "/dev/dri/renderD136", [16]),
        (1, 100, "/dev/dri/renderD128", []),
    ]


def test_ascends_files_may_have_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(
        ascend, "DEV", write(tmp_path / "dev", {f"davinci{n}": "" for n in (2, 3, 10, 11, "_manager")})
    )
    found = Host(tmp_path).tool("npu-smi", {"info": recorded("npu-smi-310p.txt")}).devices()
    assert [device.file.removeprefix("/dev/davinci") for device in found] == ["2", "3", "10", "11"]


def test_the_shells_collective_settings_reach_the_export_and_a_start_has_no_hidden_limit(lab):
    tuning = {
        "NCCL_P2P_DISABLE": "1",
        "HCCL_BUFFSIZE": "512",
        "HIP_FORCE_DEV_KERNARG": "1",
        "PYTORCH_TUNABLEOP_ENABLED": "1",
    }
    (kernels := lab.folder / "home" / ".cache/flashinfer/cubins").mkdir(parents=True)
    lab.env |= tuning | {"NCCL_VERSION": "2", "HIP_PATH": "/opt", "HOME": str(lab.folder / "home")}
    lab.tuner("run", lab.spec(engine={"startup_timeout": "2h"}))
    assert lab.result()["best"]["env"] == tuning
    env = lab.notes()[0]["env"]
    assert int(env["VLLM_ENGINE_READY_TIMEOUT_S"]) >= 7200 and env["HIP_PATH"] == "/opt"
    assert env["FLASHINFER_WORKSPACE_BASE"].startswith(os.path.dirname(env["VLLM_CACHE_ROOT"]))
    assert env["FLASHINFER_CUBIN_DIR"] == str(kernels)


@pytest.mark.parametrize(("startup_s", "line"), [(700, "VLLM_ENGINE_READY_TIMEOUT_S=1400"), (90, "")])
def test_an_export_is_given_the_time_that_its_start_took(startup_s, line):
    outcome = curve((1, 100, 50)).model_copy(update={"startup_s": startup_s})
    script = export_point(result_of(definition(), [({}, outcome)]), "shell")
    assert [each.strip() for each in script.splitlines() if "READY" in each] == [line] * bool(line)


@pytest.mark.slow
def test_ray_starts_where_slurm_has_set_rocrs_variable(lab):
    lab.on_ray().env["ROCR_VISIBLE_DEVICES"] = "0"
    lab.tuner("run", lab.spec())
    assert lab.states() == ["complete"]


def test_adapters_and_drafts_are_fetched_and_served_from_their_folders():
    flags = {
        "lora-modules": ["sql=acme/sql-lora", '{"name": "a/b", "path": "acme/json-lora"}', "own=/loras/own"],
        "speculative-config": {"model": "acme/draft", "method": "a/b"},
        "served-model-name": "acme/draft",
    }
    assert other_models(VLLM_FLAGS, flags) == ["acme/sql-lora", "acme/json-lora", "acme/draft"]
    local = with_paths(flags, lambda name: name.replace("acme/", "/hub/"))
    assert local["lora-modules"] == [
        "sql=/hub/sql-lora",
        '{"name": "a/b", "path": "/hub/json-lora"}',
        "own=/loras/own",
    ]
    assert (local["speculative-config"]["model"], local["served-model-name"]) == ("/hub/draft", "acme/draft")


@pytest.mark.parametrize(("version", "is_by_concurrency"), [("0.19.0", False), ("0.32.0", True)])
def test_a_sliding_windows_logged_tokens_teach_the_sampler_the_right_size(version, is_by_concurrency):
    study = definition(
        checkpoint=checkpoint_of(WINDOWED), version=version, engine={"flags": {"max-model-len": 131072}}
    )
    full, windowed = (layers * 2 * 8 * 256 * 2 / 2**30 for layers in (8, 40))
    request_gib = full * 131072 + windowed * (1024 + 2 * 8192)
    tokens = round(40 / request_gib * 131072 if is_by_concurrency else 40 / (full + windowed))
    outcome = Outcome(kv_cache_tokens=tokens, memory={"kv_gib": 40})
    launch = Launch(number=0, purpose="baseline", config=study.baseline, started_at=0, outcome=outcome)
    learned = MemoryModel(MemoryTerms(study), [launch], np.random.default_rng(0))
    assert learned.correction.cache == pytest.approx(1, abs=0.01)
    planned = study.engine.memory.estimate(study, study.baseline)
    assert planned.kv_tokens / planned.kv_gib == pytest.approx(tokens / 40, rel=0.01)


def test_a_cache_that_grows_once_the_graphs_are_compiled_is_named():
    cold, warm = (curve((1, 100, 50)).model_copy(update={"kv_cache_tokens": n}) for n in (90_000, 100_000))
    result = result_of(definition(), [({}, cold)], confirmations=[(0, warm), (0, warm)])
    assert "held 90,000 tokens at its first start, and 100,000" in " ".join(result.warnings)


def test_flashinfer_is_searched_only_where_it_has_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(write(tmp_path / "bin", {"ninja": ""})))
    assert not packages_program.flashinfer_has_kernels()
    write(tmp_path / "bin", {"nvcc": ""})
    assert packages_program.flashinfer_has_kernels()

    def backends(*unusable):
        study = definition()
        build = study.build.model_copy(update={"packages": {"flashinfer-python": "1"}, "unusable": unusable})
        return default_space(study.model_copy(update={"build": build}), []).flags["attention-backend"]

    assert ("FLASHINFER" in backends(), "FLASHINFER" in backends("flashinfer-python")) == (True, False)


def test_mig_slices_are_devices_and_a_launch_gets_one(lab, nvml):
    pretend_gpus(lab, nvml, "81559 0 9 NVIDIA H100 split", *["9984 0 9 NVIDIA H100 MIG 1g.10gb"] * 2)
    lab.tuner("run", lab.spec(device="1g.10gb", search={"a": [1, 2], "tp": [1, 2]}))
    assert {launch["env"]["CUDA_VISIBLE_DEVICES"] for launch in lab.notes()} == {
        "MIG-0001-abcd",
        "MIG-0002-abcd",
    }
    assert not [launch for launch in lab.notes() if launch["flags"].get("tensor-parallel-size") == "2"]
    assert (
        "MIG slices can use only 1"
        in lab.tuner("run", lab.spec(device="auto", flags={"tp": 2}), expect=2).stderr
    )
    slice_ = DeviceKind(vendor="nvidia", name="NVIDIA H100 80GB HBM3 MIG 1g.10gb", memory_gib=9.75)
    assert (is_called(slice_, slice_.name), is_called(slice_, "3g.40gb")) == (True, False)


@pytest.mark.parametrize(("flags", "used"), [({}, {"1"}), ({"gpu-memory-utilization": 0.8}, {"0", "1"})])
def test_a_card_without_room_for_the_baseline_is_left_alone(lab, nvml, flags, used):
    pretend_gpus(lab, nvml, "81559 9000 9 NVIDIA H100", H100)
    lab.tuner("run", lab.spec(device="auto", flags=flags, search={"a": [1, 2]}))
    assert {launch["env"]["CUDA_VISIBLE_DEVICES"] for launch in lab.notes()} == used


@pytest.mark.parametrize(
    ("name", "version", "tokens"), [("B200", "0.32.0", 16384), ("B200", "0.27.1", 8192), ("H200", "", 8192)]
)
def test_the_largest_cards_have_a_larger_default_batch(name, version, tokens):
    study = definition(kind=imagined(name), version=version)
    assert study.engine.space.usual_values(study)["max-num-batched-tokens"] == tokens


def test_a_batch_must_hold_an_image(tmp_path):
    vision = {"hidden_size": 1152, "num_hidden_layers": 27, "intermediate_size": 4304}
    study = definition(checkpoint=checkpoint_of({"text_config": WINDOWED, "vision_config": vision}))
    assert min(filter(None, study.search.flags["max-num-batched-tokens"])) == 4096
    error = "ValueError: max_tokens_per_mm_item (8192) is larger than max_num_batched_tokens (4096)."
    found = diagnose(write(tmp_path, {"log": error}) / "log")
    assert (found["kind"], found["bounds"]) == ("invalid_flags", {"max-num-batched-tokens": {"min": 8192}})


@pytest.mark.parametrize(("rank", "kind"), [(0, "environment"), (1, "invalid_flags")])
def test_a_first_rank_without_a_card_is_not_the_flags_fault(tmp_path, rank, kind):
    log = write(tmp_path, {"log": f"AssertionError: DP adjusted local rank {rank} is out of bounds."}) / "log"
    assert diagnose(log)["kind"] == kind


@pytest.mark.parametrize(
    ("name", "vendor", "choice"),
    [
        *((name, "nvidia", "attention-backend") for name in ("B200", "B300", "GB200", "H20", "A6000 48GB")),
        ("MI355X", "amd", "VLLM_ROCM_USE_AITER"),
        ("910C", "ascend", "HCCL_OP_EXPANSION_MODE"),
        ("Z9 48GB", "described", "max-num-seqs"),
    ],
)
def test_plan_knows_a_cards_vendor_or_says_that_it_does_not(lab, name, vendor, choice):
    [study] = plan({"model": str(lab.model)}, device=name)
    assert (study["device"]["vendor"], study["device"]["memory_gib"] > 40) == (vendor, True)
    assert choice in study["searched"]["flags"] | study["searched"]["env"]
    assert ("is not known, so no vendor's" in " ".join(study["warnings"])) == (vendor == "described")
