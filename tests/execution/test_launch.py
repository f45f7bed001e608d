"""One launch of the stand-in server, without Ray."""

import dataclasses
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.lab import STAND_IN, is_alive, wait_until
from tests.support.studies import point
from tuner.core.channel import Channel
from tuner.core.config import Config
from tuner.core.errors import Cancelled
from tuner.core.goal import Goal
from tuner.core.point import Load
from tuner.devices import cpu
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build
from tuner.execution.assignment import Assignment
from tuner.execution.launch import run_launch
from tuner.execution.request import LaunchRequest
from tuner.load.curve import FINE, LoadSearch
from tuner.models.checkpoint import describe
from tuner.workload.prompts import PromptPlan

GOAL = Goal(slo={}, objectives=["throughput", "e2e_p95_ms"], prefer="throughput")


@pytest.fixture
def launch(lab):
    channels = []

    def start(flags, *, levels=(1, 2), assignment=None, goal=GOAL, **changes):
        request = LaunchRequest(
            config=Config(flags=flags),
            referenced={},
            model="tiny",
            checkpoint=describe(lab.model, "folder"),
            other_models={},
            build=Build(command=STAND_IN, version="0"),
            candidates=cpu.VENDOR.read({}),
            device_count=1,
            prompts=PromptPlan((8, 8), (4, 4)),
            duration_s=0.2,
            assignment=Assignment(
                goal, [Load(concurrency=users) for users in levels], probe_tokens=100, **(assignment or {})
            ),
            startup_timeout_s=60,
            stall_timeout_s=30,
            seed=0,
        )
        channels.append(Channel(lab.env, str(lab.folder)))
        trial = pool.submit(run_launch, channels[-1], dataclasses.replace(request, **changes))
        trial.channel = channels[-1]
        return trial

    with ThreadPoolExecutor() as pool:
        yield start
        for channel in channels:
            channel.cancelled.set()
    wait_until(lambda: not lab.processes(), 15)


def test_it_measures_what_the_server_does(launch):
    flags = {"ttft-ms": 100, "token-ms": 50, "max-num-seqs": 2}
    alone, queued = launch(flags, levels=(1, 4), duration_s=1).result().points
    # A request takes 250 ms for 4 tokens, and two are served at a time.
    assert alone.metrics["throughput"] == pytest.approx(16, rel=0.25)
    assert alone.metrics["tpot_p50_ms"] == pytest.approx(50, rel=0.25)
    assert queued.metrics["throughput"] == pytest.approx(32, rel=0.25)
    assert queued.metrics["ttft_p50_ms"] == pytest.approx(350, rel=0.25)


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
    assert (failure.kind, failure.fault) == (kind, False)
    assert failure.cause.startswith(cause)
    assert not any(map(is_alive, lab.notes()[0]["children"]))


def test_a_taken_port_is_a_fault(launch):
    assert launch({"behave": "port-taken"}).result().failure.fault


def test_an_engine_that_cannot_be_run_is_an_environment_failure(launch):
    failure = launch({}, build=Build(command=["/no/such/vllm"], version="0")).result().failure
    assert (failure.kind, failure.flags_can_help) == ("environment", False)


@pytest.mark.parametrize(
    ("flags", "limits", "words"),
    [
        ({"behave": "hang"}, {"stall_timeout_s": 1}, "printed nothing and sat idle"),
        ({"compile-s": 60}, {"startup_timeout_s": 1.5}, "not ready after"),
        ({"behave": "stall"}, {"stall_timeout_s": 2}, "sent no token and sat idle"),
        ({"behave": "spin-under-load"}, {"stall_timeout_s": 2}, "sent no token for"),
    ],
)
def test_a_hung_engine_times_out(launch, monkeypatch, flags, limits, words):
    # A limit must outlast a start on a busy machine, and the engine spins for a multiple of it.
    monkeypatch.setattr("tuner.execution.health._BUSY_STALL_FACTOR", 2)
    failure = launch(flags, **limits).result().failure
    assert failure.kind == "timeout"
    assert words in failure.cause


def test_an_engine_that_compiles_in_silence_is_not_hung(launch):
    assert launch({"compile-s": 3.5}, stall_timeout_s=2).result().failure is None


def test_the_death_of_a_worker_is_noticed_while_the_server_lives(launch, lab):
    trial = launch({"behave": "stall", "children": "some", "compile-s": 1})
    wait_until(lambda: lab.notes("held"))
    os.kill(lab.notes()[0]["children"][0], signal.SIGKILL)
    failure = trial.result().failure
    assert (failure.cause, failure.fault) == ("its process VLLM::Worker died", True)


def test_failed_requests_count_against_a_level(launch):
    assert launch({"behave": "flaky"}, duration_s=1).result().points[1].metrics["error_rate"] > 0.15


@pytest.mark.parametrize("number", [1, 5])
def test_one_failed_request_is_retried_and_named(launch, number):
    outcome = launch({"fail-request": number}, duration_s=0.5).result()
    assert (outcome.failure, [each.metrics["error_rate"] for each in outcome.points]) == (None, [0, 0])
    assert "HTTP 500" in outcome.points[0].caveats["stray_error"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_from_outside_is_a_fault(launch, lab, number):
    trial = launch({"behave": "stall"})
    wait_until(lambda: lab.notes("held"))
    os.kill(lab.notes()[0]["pid"], number)
    failure = trial.result().failure
    assert (failure.fault, failure.cause) == (True, f"the engine was killed by {number.name}")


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
    wait_until(lambda: not any(map(is_alive, lab.notes()[0]["children"])), 5)


def test_two_trials_never_share_the_cores(launch, lab):
    (lab.folder / "hold").touch()
    first = launch({"behave": "hold"}, holder="launch 3 of 'chat'")
    wait_until(lambda: lab.notes("held"))
    second = launch({})
    assert second.channel.messages.get(timeout=10) == (
        "phase",
        "waiting for devices that are held by launch 3 of 'chat'",
    )
    time.sleep(0.5)
    assert len(lab.notes()) == 1
    (lab.folder / "hold").unlink()
    assert first.result().failure is second.result().failure is None


def test_the_engines_own_signals_are_kept(launch):
    outcome = launch({"gauges": True}, duration_s=0.8).result()
    assert (outcome.kv_cache_tokens, outcome.memory) == (12345, {"kv_gib": 1.5})
    assert {(each.most_running, each.most_waiting, each.cache_usage) for each in outcome.points} == {
        (6, 4, 0.25)
    }
    assert all(each.preemptions >= each.requests and each.prefix_hit_rate == 0.25 for each in outcome.points)


def test_a_launch_far_behind_the_front_stops_early(launch):
    slow = {"token-ms": 30, "max-num-seqs": 1}
    outcome = launch(slow, levels=(1, 2, 4, 8), assignment={"rivals": [point(5000, 10)]}).result()
    assert (len(outcome.points), outcome.stopped_early, outcome.failure) == (2, True, None)


def test_a_confirmation_searches_for_the_edge_and_then_measures_afresh(launch):
    # Each user beyond the first waits 200 ms more, so three fit.
    search = LoadSearch({"e2e_p50_ms": 720}, start=2, precision=FINE, with_single_user=False)
    flags = {"ttft-ms": 200, "token-ms": 0, "max-num-seqs": 1}
    outcome = launch(flags, levels=(), assignment={"search": search, "confirms": True}).result()
    assert {3, 4} <= {probe.concurrency for probe in outcome.probes}
    assert [each.concurrency for each in outcome.points] == [2, 3]


def test_drift_passes_the_output_check_and_garbage_is_pruned_before_any_load(launch):
    reference = launch({}, assignment={"asks_probes": True}).result().answers
    check = {"asks_probes": True, "reference": reference}
    assert launch({"dtype": "float32"}, assignment=check).result().failure is None
    broken = launch({"kv-cache-dtype": "broken"}, assignment=check).result()
    assert (broken.failure.kind, broken.points) == ("bad_output", [])
    assert broken.failure.cause.startswith("8 of 8 answers")


def test_the_stress_fills_the_context_at_the_batch_limit(launch):
    flags = {"max-model-len": 500, "max-num-seqs": 6}
    stress = launch(flags, assignment={"stress_s": 10}).result().stress
    assert (stress.users, stress.input_tokens, stress.answered) == (6, 483, 6)
    assert (
        launch(flags | {"oom-beyond": 400}, assignment={"stress_s": 10}).result().failure.kind
        == "out_of_memory"
    )


def test_a_context_counts_only_once_a_request_of_that_length_is_served(launch):
    goal = GOAL.model_copy(update={"slo": {"context": 100}})
    assert launch({"max-model-len": 500}, goal=goal).result().points[0].metrics["context"] == 500
    failure = launch({"max-model-len": 500, "refuse-beyond": 400}, goal=goal).result().failure
    assert (failure.kind, failure.cause[:30]) == ("kv_cache_too_small", "a request of 500 tokens failed")


@pytest.mark.skipif(len(cpu.cores()) < 2, reason="needs a core each")
def test_the_engine_gets_cores_and_a_compile_cache_of_its_own(launch, lab):
    lab.env["VLLM_CACHE_ROOT"] = "/the/users/own"
    kind = DeviceKind(vendor="described", name="X", memory_gib=8, variable="X_DEVICES")
    device = Device(kind=kind, index=3, uid="x", host_cores=cpu.cores()[:2])
    outcome = launch({"block-size": 16, "forced-block-size": 128}, candidates=[device]).result()
    [seen] = lab.notes()
    assert (seen["cores"], seen["env"]["X_DEVICES"]) == (cpu.cores()[:1], "3")
    assert seen["env"]["VLLM_CACHE_ROOT"].startswith(lab.env["TUNER_CACHE"])
    assert outcome.effective["block-size"] == 128
