"""What counts as dead or hung, by a clock that the test winds."""

import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tuner.execution import health
from tuner.execution.health import Health
from tuner.runtimes.runtime import Activity, Exit

STARTUP_S, STALL_S = 1000, 10


def idle(before):
    return before


def computing(before):
    return replace(before, cpu_s=before.cpu_s + 1)


def reading(before):
    return replace(before, bytes_read=before.bytes_read + 10**8)


def waiting_for_disk(before):
    return replace(before, is_waiting_for_disk=True)


def unknown(before):
    return None


class Watched:
    """A server and its health."""

    def __init__(self, monkeypatch, rank=None):
        self.now = 0
        monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.health = Health(STARTUP_S, STALL_S, rank)
        self.ending = None
        self.dead = None
        self._activity = Activity()

    def exit(self):
        return self.ending

    def dead_process(self):
        return self.dead

    def activity(self):
        return self._activity

    def failure_within(self, seconds, doing=idle):
        for _ in range(seconds):
            self.now += 1
            self._activity = doing(self._activity)
            if self.health.failed(self):
                return self.health.failure(self.ending or Exit(-signal.SIGTERM))
        return None


@pytest.fixture
def engine(monkeypatch):
    return Watched(monkeypatch)


def test_a_silent_and_idle_start_is_hung(engine):
    assert engine.failure_within(STALL_S) is None
    assert "printed nothing and sat idle for 10" in engine.failure_within(1).cause


def test_a_line_of_the_log_is_progress_only_until_it_serves(engine):
    for _ in range(3):
        assert engine.failure_within(STALL_S) is None
        engine.health.on_line("still loading")
    engine.health.on_ready()
    assert engine.failure_within(STALL_S) is None
    engine.health.on_line("0 requests running")
    assert "sent no token and sat idle" in engine.failure_within(1).cause


@pytest.mark.parametrize("doing", [computing, reading, waiting_for_disk, unknown])
def test_a_silent_start_that_works_has_until_its_startup_timeout(engine, doing):
    assert engine.failure_within(STARTUP_S, doing) is None
    assert "not ready after" in engine.failure_within(1, doing).cause


def test_a_wait_for_a_place_to_run_is_no_part_of_its_start(engine):
    engine.now = 2 * STARTUP_S
    engine.health.on_start()
    assert engine.failure_within(STALL_S) is None


def test_an_engine_that_spins_under_load_must_still_send_a_token(engine):
    engine.health.on_ready()
    assert engine.failure_within(5 * STALL_S, computing) is None
    engine.health.on_token(engine.now)
    assert engine.failure_within(5 * STALL_S, computing) is None
    failure = engine.failure_within(1, computing)
    assert failure.kind == "timeout"
    assert failure.cause.endswith("(5 x stall_timeout)")


def test_a_head_waits_longer_for_its_ranks_and_they_never_give_up(monkeypatch):
    head = Watched(monkeypatch, rank=0)
    assert head.failure_within(5 * STALL_S) is None
    assert head.failure_within(1).kind == "timeout"
    assert Watched(monkeypatch, rank=1).failure_within(2 * STARTUP_S) is None


@pytest.mark.parametrize(
    ("ending", "kind", "is_fault"),
    [
        (Exit(0), "engine_crash", True),
        (Exit(1), "engine_crash", False),
        (Exit(128 + signal.SIGTERM), "engine_crash", True),
        (Exit(-signal.SIGKILL), "engine_crash", True),
        (Exit(-signal.SIGSEGV), "engine_crash", False),
        (Exit(-signal.SIGKILL, host_ran_out_of_memory=True), "host_out_of_memory", False),
        (Exit(1, host_ran_out_of_memory=True), "engine_crash", False),
        (Exit(start_error="no such program"), "environment", False),
    ],
)
def test_an_exit_while_it_serves_is_a_fault_only_if_it_came_from_outside(engine, ending, kind, is_fault):
    engine.health.on_ready()
    engine.ending = ending
    failure = engine.failure_within(1)
    assert failure.kind == kind
    assert failure.fault == is_fault


def test_a_dead_worker_is_given_time_to_say_why(engine):
    engine.dead = "VLLM::Worker"
    assert engine.failure_within(1) is None
    engine.health.on_line("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
    failure = engine.failure_within(1)
    assert failure.kind == "out_of_memory"
    assert not failure.fault
