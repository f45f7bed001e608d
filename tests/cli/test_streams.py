"""What the command line makes of a reader or a terminal that has gone."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import pytest

from tests.support.lab import is_alive, wait_until


def test_a_run_outlasts_the_reader_of_its_output(lab):
    reader, writer = os.pipe()
    os.close(reader)
    run = lab.start("run", lab.spec(), stdout=writer, stderr=writer)
    listing = lab.start("schema", stdout=writer)
    os.close(writer)
    assert run.wait() == 0
    assert lab.states() == ["complete"]
    assert (lab.reports() / "report.html").exists()
    assert listing.stderr.read() == ""
    assert listing.wait() == 0


def test_output_that_is_lost_to_a_full_disk_is_an_error(lab):
    with open("/dev/full", "w") as full:
        listing = lab.start("specs", stdout=full)
    said = "error: can't write to standard output: No space left on device.\n"
    assert listing.stderr.read() == said
    assert listing.wait() == 5


def take_the_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may themselves run under nohup
    fcntl.ioctl(0, termios.TIOCSCTTY)


@pytest.mark.parametrize("executor", ["in-process", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_hang_up_stops_a_run_with_its_files_written(lab, executor):
    (lab.folder / "hold").touch()
    (lab.on_ray() if executor == "ray" else lab).env["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    spec = lab.spec(search={"behave": ["hold"]})
    run = lab.fork("run", spec, preexec_fn=take_the_terminal, **streams)
    os.close(terminal)
    shown = b""
    while not (b"best so far" in shown and lab.notes("held")):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.killpg(run.pid, signal.SIGHUP)  # as the shell does
    assert run.wait() == 130
    assert lab.states() == ["complete", "fail"]
    assert lab.result()["stop"]["reason"] == "interrupted"
    assert (lab.reports() / "report.html").exists()
    wait_until(lambda: not any(is_alive(launch["pid"]) for launch in lab.notes()), 15)


def test_a_second_hang_up_is_not_taken_for_impatience(lab):
    script = "import sys; from tuner.core.interrupts import interrupt_on_signals; interrupt_on_signals()"
    script += "; print(flush=True); sys.stdin.read()"
    waiting = lab.start("-c", script, command=[sys.executable], stdin=subprocess.PIPE)
    waiting.stdout.readline()
    for pause_s in (1.2, 0.1):
        waiting.send_signal(signal.SIGHUP)
        time.sleep(pause_s)
    assert waiting.poll() is None
