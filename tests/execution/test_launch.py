"""One launch of the stand-in server, without Ray."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.lab import free_port, is_alive, wait_until
from tests.support.launch_requests import GOAL, launch_request
from tests.support.studies import point
from tuner.core.channel import Channel
from tuner.core.errors import Cancelled
from tuner.core.point import Load
from tuner.devices import cpu, topology
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build
from tuner.engines.ranks import Rank
from tuner.execution.health import Health
from tuner.execution.launch import run_launch


@pytest.fixture
def launch(lab):
    channels = []

    def start(flags, **changes):
        channels.append(Channel(lab.env, str(lab.folder)))
        trial = pool.submit(run_launch, channels[-1], launch_request(lab.model, flags, **changes))
        trial.channel = channels[-1]
        return trial

    with ThreadPoolExecutor() as pool:
        yield start
        for channel in channels:
            channel.cancelled.set()
    wait_until(lambda: not lab.processes())


def test_it_measures_what_the_server_does(launch):
    flags = {"ttft-ms": 100, "token-ms": 50, "max-num-seqs": 2}
    alone, queued = launch(flags, levels=(1, 4), duration_s=1).result().points
    # A request takes 250 ms for 4 tokens, and two are served at a time. A busy machine can only add to that.
    for level in (alone, queued):
        assert level.metrics["ttft_p50_ms"] >= 99
        assert level.metrics["e2e_p50_ms"] >= 249
        assert level.metrics["tpot_p50_ms"] > 0
    assert 0 < alone.metrics["throughput"] <= 1.25 * 16
    assert 0 < queued.metrics["throughput"] <= 1.25 * 32


@pytest.mark.parametrize(
    ("behaviour", "kind", "cause"),
    [
        ("oom", "out_of_memory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
        ("give-up", "out_of_memory", "torch.OutOfMemoryError"),
        ("crash-under-load", "engine_crash", "RuntimeError: CUDA error: an illegal memory access"),
        ("busy", "device_busy", "ValueError: Free memory"),
        ("reject", "invalid_flags", "HTTP 400"),
    ],
)
def test_a_failure_has_its_kind_and_cause_and_leaves_no_child(launch, lab, behaviour, kind, cause):
    failure = launch({"behave": behaviour, "children": "some"}).result().failure
    assert failure.kind == kind
    assert not failure.fault
    assert failure.cause.startswith(cause)
    assert not any(map(is_alive, lab.notes()[0]["children"]))


def test_a_taken_port_is_a_fault(launch):
    assert launch({"behave": "port-taken"}).result().failure.fault


def test_an_engine_that_cannot_be_run_is_an_environment_failure(launch):
    failure = launch({}, build=Build(command=["/no/such/vllm"], version="0")).result().failure
    assert failure.kind == "environment"
    assert not failure.flags_can_help


@pytest.mark.parametrize(
    ("flags", "limits", "words"),
    [
        ({"behave": "hang"}, {"stall_timeout_s": 1}, "printed nothing and sat idle"),
        ({"compile-s": 60}, {"startup_timeout_s": 1.5}, "not ready after"),
    ],
)
def test_an_engine_that_hangs_as_it_starts_times_out(launch, flags, limits, words):
    failure = launch(flags, **limits).result().failure
    assert failure.kind == "timeout"
    assert words in failure.cause


@pytest.mark.parametrize("behaviour", ["stall", "spin-under-load"])
def test_an_engine_that_hangs_under_load_times_out(launch, monkeypatch, behaviour):
    class ImpatientOnceReady(Health):
        def on_ready(self):
            super().on_ready()
            self._stall_timeout_s = 0.6

    monkeypatch.setattr("tuner.execution.local_engine.Health", ImpatientOnceReady)
    failure = launch({"behave": behaviour}).result().failure
    assert failure.kind == "timeout"
    assert "sent no token" in failure.cause


def test_the_death_of_a_worker_is_noticed_while_the_server_lives(launch, lab):
    trial = launch({"behave": "stall", "children": "some"})
    wait_until(lambda: lab.notes("held"))
    os.kill(lab.notes()[0]["children"][0], signal.SIGKILL)
    failure = trial.result().failure
    assert failure.cause == "its process VLLM::Worker died"
    assert failure.fault


def test_failed_requests_count_against_a_level(launch):
    [batch] = launch({"behave": "flaky"}, levels=[Load(concurrency=16, is_batch=True)]).result().points
    assert batch.metrics["error_rate"] == 0.25


@pytest.mark.parametrize("number", [1, 5])
def test_one_failed_request_is_retried_and_named(launch, number):
    outcome = launch({"fail-request": number}, duration_s=0.5).result()
    assert outcome.failure is None
    assert [each.metrics["error_rate"] for each in outcome.points] == [0, 0]
    assert "HTTP 500" in outcome.points[0].caveats["stray_error"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_from_outside_is_a_fault(launch, lab, number):
    trial = launch({"behave": "stall"})
    wait_until(lambda: lab.notes("held"))
    os.kill(lab.notes()[0]["pid"], number)
    failure = trial.result().failure
    assert failure.cause == f"the engine was killed by {number.name}"
    assert failure.fault


def test_cancelling_ends_even_an_engine_that_ignores_sigterm(launch, lab):
    trial = launch({"behave": "stall", "children": "stubborn"})
    wait_until(lambda: lab.notes("held"))
    trial.channel.cancelled.set()
    with pytest.raises(Cancelled):
        trial.result()
    assert not any(map(is_alive, [lab.notes()[0]["pid"], *lab.notes()[0]["children"]]))


def test_the_engine_does_not_outlive_a_killed_watchdog(launch, lab):
    trial = launch({"behave": "stall", "children": "some"})
    wait_until(lambda: lab.notes("held"))
    psutil.Process(lab.notes()[0]["pid"]).parent().kill()
    assert trial.result().failure.fault
    wait_until(lambda: not any(map(is_alive, lab.notes()[0]["children"])))


def test_two_trials_never_share_the_cores(launch, lab):
    (lab.folder / "hold").touch()
    first = launch({"behave": "hold"}, holder="launch 3 of 'chat'")
    wait_until(lambda: lab.notes("held"))
    second = launch({})
    _, phase = second.channel.messages.get()
    assert phase == "waiting for devices that are held by launch 3 of 'chat'"
    time.sleep(0.5)
    assert len(lab.notes()) == 1
    (lab.folder / "hold").unlink()
    assert first.result().failure is second.result().failure is None


def test_the_head_is_measured_and_another_rank_runs_until_the_head_is_gone(launch, lab):
    flags = {"nnodes": 2, "tensor-parallel-size": 2}
    port = free_port()
    head = launch(flags, rank=Rank(0, "127.0.0.1", port), address="127.0.0.1")
    wait_until(lab.notes)
    follower = launch(flags, rank=Rank(1, "127.0.0.1", port), address="127.0.0.2")
    assert head.result().failure is None
    assert follower.result().failure.kind == "communication"
    assert [each["env"]["VLLM_HOST_IP"] for each in lab.notes()] == ["127.0.0.1", "127.0.0.2"]


def test_the_engines_own_signals_are_kept(launch, monkeypatch):
    monkeypatch.setattr("tuner.execution.gauges._FIRST_READING_S", 0.001)
    outcome = launch({"gauges": True}, duration_s=0.8).result()
    assert outcome.kv_cache_tokens == 12345
    assert outcome.memory == {"kv_gib": 1.5}
    assert len(outcome.points) == 2
    for level in outcome.points:
        assert level.most_running == 6
        assert level.most_waiting == 4
        assert level.cache_usage == 0.25
        assert level.preemptions >= level.requests
        assert level.prefix_hit_rate == 0.25


def test_a_launch_far_behind_the_front_stops_early(launch):
    slow = {"token-ms": 30, "max-num-seqs": 1}
    outcome = launch(slow, levels=(1, 2, 4, 8), assignment={"rivals": [point(5000, 10)]}).result()
    assert outcome.failure is None
    assert outcome.stopped_early
    assert len(outcome.points) == 2


def test_drift_passes_the_output_check_and_garbage_is_pruned_before_any_load(launch):
    reference = launch({}, assignment={"asks_probes": True}).result().answers
    check = {"asks_probes": True, "reference": reference}
    assert launch({"dtype": "float32"}, assignment=check).result().failure is None
    broken = launch({"kv-cache-dtype": "broken"}, assignment=check).result()
    assert broken.points == []
    assert broken.failure.kind == "bad_output"
    assert broken.failure.cause.startswith("8 of 8 answers")


def test_the_stress_fills_the_context_at_the_batch_limit(launch):
    flags = {"max-model-len": 500, "max-num-seqs": 6}
    stress = launch(flags, assignment={"stress_s": 600}).result().stress
    assert stress.users == stress.answered == 6
    assert stress.input_tokens == 483
    too_much = launch(flags | {"oom-beyond": 400}, assignment={"stress_s": 600}).result()
    assert too_much.failure.kind == "out_of_memory"


def test_a_context_counts_only_once_a_request_of_that_length_is_served(launch):
    goal = GOAL.model_copy(update={"slo": {"context": 100}})
    assert launch({"max-model-len": 500}, goal=goal).result().points[0].metrics["context"] == 500
    failure = launch({"max-model-len": 500, "refuse-beyond": 400}, goal=goal).result().failure
    assert failure.kind == "kv_cache_too_small"
    assert failure.cause.startswith("a request of 500 tokens failed")


@pytest.mark.skipif(len(cpu.cores()) < 2, reason="needs a core each")
def test_the_engine_gets_cores_and_a_compile_cache_of_its_own(launch, lab):
    lab.env["VLLM_CACHE_ROOT"] = "/the/users/own"
    kind = DeviceKind(vendor="described", name="X", memory_gib=8, variable="X_DEVICES")
    device = Device(kind=kind, index=3, uid="x", host_cores=cpu.cores()[:2])
    outcome = launch({"block-size": 16, "forced-block-size": 128}, candidates=[device]).result()
    [seen] = lab.notes()
    assert seen["cores"] == cpu.cores()[:1]
    assert seen["env"]["X_DEVICES"] == "3"
    assert seen["env"]["VLLM_CACHE_ROOT"].startswith(lab.env["TUNER_CACHE"])
    assert outcome.effective["block-size"] == 128


@pytest.mark.skipif(len(cpu.cores()) < 2, reason="needs a core each")
@pytest.mark.parametrize("numa_nodes", [1, 2])
def test_an_engine_that_binds_numa_nodes_gets_all_cores_where_there_are_several(
    launch, lab, monkeypatch, numa_nodes
):
    monkeypatch.setattr(topology, "numa_nodes", lambda: numa_nodes)
    (lab.folder / "numactl").touch(0o755)
    lab.env["PATH"] += f":{lab.folder}"
    kind = DeviceKind(vendor="described", name="X", memory_gib=8, variable="X_DEVICES")
    device = Device(kind=kind, index=3, uid="x", host_cores=cpu.cores()[:2])
    launch({}, candidates=[device], binds_numa_nodes=True).result()
    assert lab.notes()[0]["cores"] == (cpu.cores() if numa_nodes > 1 else cpu.cores()[:1])
