"""Each vendor's module, against its tool's output. None of this has touched that vendor's hardware."""

import json

import pytest

from tests.support.studies import definition
from tests.support.vendor_tools import Host, recorded
from tuner import BadInput, load_spec
from tuner.core.channel import Channel
from tuner.devices.device import Device, DeviceKind
from tuner.devices.names import imagined, is_called
from tuner.devices.vendors import confinement, detect_all, is_idle, with_host_cores
from tuner.execution.device_pools import undeclared
from tuner.execution.nodes import survey_node
from tuner.runtimes.host.cores import split_cores
from tuner.runtimes.host.device_claim import claim_devices, memory_is_freed


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def facts(devices):
    return [(d.index, d.kind.name, round(d.kind.memory_gib), is_idle(d)) for d in devices]


def test_ascend_counts_chips_and_not_cards_and_an_idle_one_is_not_empty(host):
    found = host.tool("npu-smi", {"info": recorded("npu-smi-310p.txt")}).devices()
    assert facts(found) == [(n, "Ascend 310P3", 43, n > 1) for n in range(4)]
    assert len({device.kind.identity for device in found}) == 1
    assert confinement([found[3], found[2]]) == {"ASCEND_RT_VISIBLE_DEVICES": "2,3"}
    assert [(d.index, d.slot) for d in host.devices(ASCEND_RT_VISIBLE_DEVICES="3,1")] == [(1, 1), (3, 0)]
    found = host.tool("npu-smi", {"info": recorded("npu-smi-910b.txt")}).devices()
    assert facts(found) == [(0, "Ascend 910B3", 64, False)]


def test_amd_is_read_by_either_tool_and_an_integrated_gpu_is_no_device(host):
    cards = json.loads(recorded("rocm-smi.json"))
    cards["card1"] = cards["card0"] | {"VRAM Total Memory (B)": str(64 * 2**20)}
    assert facts(host.tool("rocm-smi", {"*json": cards}).devices()) == [(0, "Radeon RX 7900 XT", 20, True)]
    static = [{"gpu": n, "board": {"product_name": "Instinct MI300X"}, "asic": "N/A"} for n in range(3)]
    memory = {"total_vram": {"value": 196592, "unit": "MB"}, "used_vram": {"value": 283, "unit": "MB"}}
    usage = {"gpu_data": [{"gpu": n, "mem_usage": memory} for n in range(3)]}
    host.tool("amd-smi", {"static*": static, "metric*": usage})
    assert facts(host.devices()) == [(n, "Instinct MI300X", 192, True) for n in range(3)]
    [nested] = host.devices(ROCR_VISIBLE_DEVICES="1,2", HIP_VISIBLE_DEVICES="1")
    assert confinement([nested]) == {"HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}


def test_hygon_is_not_taken_for_amd(host):
    found = host.hygon(2, 55000).tool("rocm-smi", {"*json": recorded("rocm-smi.json")}).devices()
    assert facts(found) == [(0, "K100_AI", 64, True), (1, "K100_AI", 64, False)]


def test_enflame_is_read_with_or_without_json(host):
    host.tool("efsmi", {"*MEMORY": recorded("efsmi-memory.txt"), '""': recorded("efsmi.txt")})
    assert facts(host.devices()) == [(0, "Enflame S60", 42, True)]
    card = {
        "id": 5,
        "Device Info": {"Dev Name": "S60"},
        "Device Mem Info": {"Total Size": 49120, "Used Size": 0},
    }
    [device] = host.tool("efsmi", {"*json*": {"devices": [card]}}).devices()
    assert (facts([device]), confinement([device])) == (
        [(5, "Enflame S60", 48, True)],
        {"TOPS_VISIBLE_DEVICES": "5"},
    )


@pytest.mark.parametrize("tool", ["npu-smi", "hy-smi", "efsmi", "amd-smi", "rocm-smi"])
@pytest.mark.parametrize("answers", [{}, {"*": "nonsense"}, {"*": '[{"gpu": []}]'}])
def test_a_tool_that_fails_is_a_problem_and_hides_no_other_device(host, tool, answers):
    found = detect_all(host.tool(tool, answers).env)
    assert tool in found.problems[-1]
    assert found.devices[-1].kind.is_cpu


def test_a_trial_takes_idle_devices_within_rays_slots_and_waits_for_its_memory(host):
    devices = host.hygon(2, 2, 55000, 2).devices()
    channel = Channel(host.env, assigned_slots={"GPU": [1, 2, 3]})
    claim = claim_devices(channel, devices, 2, patience_s=0)
    assert [device.index for device in claim.devices] == [1, 3]
    host.hygon(2, 2, 55000, 5000)
    assert not memory_is_freed(channel, claim.devices, 0.1)
    assert [device.index for device in survey_node(channel).busy] == [2]
    host.hygon(2, 2, 55000, 2)
    assert memory_is_freed(channel, claim.devices, 0.1)
    claim.release()
    short = claim_devices(channel, devices, 3, patience_s=0)
    assert ([device.index for device in short.busy], len(short.devices)) == ([2], 2)
    short.release()


def test_what_is_reserved_follows_what_the_node_declares(host):
    host.hygon(2, 2, 2, 2)
    _, [offer] = host.offers({"GPU": 4})
    assert (offer.reservation(2, choose=False), offer.reservation(2, choose=True)) == ({"GPU": 2}, {"GPU": 4})
    _, [offer] = host.offers({"GPU": 3}, engine={"env": {"HIP_VISIBLE_DEVICES": "3,1"}})
    assert ([device.index for device in offer.devices], offer.reservation(1, choose=False)) == (
        [1],
        {"GPU": 3},
    )
    node, offers = host.offers({"CPU": 1})
    assert (offers, "--num-gpus" in next(undeclared(node))) == ([], True)


def test_a_described_device_stays_inside_its_variable_and_off_known_cards(host):
    described = {"name": "X1", "memory_gib": 24, "variable": "X_DEVICES"}
    host.env["X_DEVICES"] = "7,4"
    _, [offer] = host.offers(device=described)
    assert confinement(offer.devices) == {"X_DEVICES": "4,7"}
    assert [offer.kind.vendor for offer in host.hygon(2).offers({"GPU": 1}, device=described)[1]] == ["hygon"]
    with pytest.raises(BadInput, match="needs 'variable'"):
        load_spec({"model": "m", "device": {"name": "X1", "memory_gib": 24}})


def test_host_cores_are_shared_out_unless_they_are_too_few():
    devices = [Device(kind=imagined("H100"), index=n, uid=str(n)) for n in range(4)]
    shared = with_host_cores(devices, range(16))
    assert split_cores(shared[1:3]) == ([4, 5, 6, 7, 8, 9], [10, 11])
    assert split_cores(with_host_cores(devices, range(8))) == ([], [])


@pytest.mark.parametrize(
    ("name", "is_it"),
    [("910B", True), ("ascend910b3", True), ("npu", True), ("310P", False), ("910B 32GB", False)],
)
def test_a_device_answers_to_its_family(name, is_it):
    assert is_called(DeviceKind(vendor="ascend", name="Ascend 910B3", memory_gib=64), name) == is_it


def test_default_spaces_follow_the_vendor():
    def space(name):
        return definition(kind=imagined(name), capacity=8, allow_lossy=True).search

    assert (space("H100").flags["kv-cache-dtype"], "kv-cache-dtype" in space("910B").flags) == (
        [None, "fp8"],
        False,
    )
    assert space("310P").flags["tensor-parallel-size"] == [None, 2, 4]
    assert "VLLM_ROCM_USE_AITER" in space("MI300X").env
    assert "VLLM_HCU_USE_CUSTOM_OPS" in space("K100").env
    assert ("block-size" in space("S60").flags, "num-scheduler-steps" in space("S60").flags) == (True, False)


def test_doctor_and_a_run_use_a_vendors_devices(lab):
    host = Host(lab.folder).hygon(2, 55000, 2)
    lab.env["PATH"] = host.env["PATH"]
    spec = lab.spec(device="K100", flags={"tp": 2}, search={"tp": [3]})
    said = lab.tuner("doctor", spec).stdout
    assert all(words in said for words in ("3 x K100_AI", "HIP_VISIBLE_DEVICES", "1: busy", "lists no flags"))
    assert "needs 4 x K100_AI" in lab.tuner("doctor", lab.spec("wide", device="dcu", flags={"tp": 4})).stdout
    assert "other processes use device 1" in lab.tuner("run", spec).stderr
    assert [launch["env"]["HIP_VISIBLE_DEVICES"] for launch in lab.notes()] == ["0,2"]
