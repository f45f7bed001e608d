"""A private Ray that does not come up in time is started again."""

import os
import sys
import threading

import pytest

from tests.support.lab import wait_until
from tuner.core.errors import Interrupted, MachineFault
from tuner.execution.ray import session

# Ray's first start is given no time for its GCS, which it has by then started.
IMPATIENT_ONCE = """
import os, sys
from tuner.execution.ray import session
from tuner.__main__ import main

connect, waits = session._connect, ["0", "30"]

def connect_in_a_hurry(*arguments, **options):
    os.environ["RAY_gcs_server_port_wait_time_s"] = waits.pop(0)
    connect(*arguments, **options)

session._connect, session._RETRY_AFTER_S = connect_in_a_hurry, [0]
main()
"""


@pytest.fixture
def failed_starts(monkeypatch):
    """The folder of each."""
    folders = []

    def time_out(stack, failure, **options):
        folders.append(options["_temp_dir"])
        raise MachineFault(f"{failure}: the node timed out")

    monkeypatch.setattr(session, "_connect", time_out)
    monkeypatch.setattr(session, "_reread_settings", lambda stack: None)
    return folders


def test_a_run_goes_on_after_a_start_that_timed_out(lab):
    done = lab.on_ray().tuner("-c", IMPATIENT_ONCE, "run", lab.spec(), command=[sys.executable])
    assert "trying again in 0 s, since Ray did not start" in done.stderr
    assert lab.states() == ["complete"]
    wait_until(lambda: not lab.processes())


def test_it_gives_up_in_the_end_and_leaves_nothing_behind(failed_starts, monkeypatch):
    monkeypatch.setattr(session, "_RETRY_AFTER_S", [0, 0])
    before = dict(os.environ)
    with pytest.raises(MachineFault, match="Ray did not start: the node timed out"):
        session.ray_session(None, print, threading.Event()).__enter__()
    assert [os.path.exists(folder) for folder in failed_starts] == [False] * 3
    assert os.environ == before


def test_an_interruption_ends_the_waiting(failed_starts):
    interrupt = threading.Event()
    with pytest.raises(Interrupted):
        session.ray_session(None, lambda text: interrupt.set(), interrupt).__enter__()
    assert len(failed_starts) == 1
