"""What the command line and the Python API make of bad disks, lost readers and errors."""

import fcntl
import json
import os
import pickle
import pty
import shutil
import signal
import sqlite3
import subprocess
import sys
import termios
import time
from contextlib import closing
from pathlib import Path

import pytest

import tuner
from tests.support.lab import is_alive, mount_read_only, wait_until
from tests.support.results import curve, result_of
from tests.support.studies import definition, fails
from tuner.core.errors import BadDocument, Mistake
from tuner.core.launch import Stop
from tuner.report.terminal import print_results
from tuner.spec.document import parse_document

STORED = (Path(__file__).parents[1] / "stored") / "format-1"
WORKS = ({}, curve((1, 100, 100)))


@pytest.fixture
def database(lab):
    """That of a finished study, whose files are exported."""
    folder = lab.folder / "trials" / "chat"
    folder.mkdir(parents=True)
    (folder / "run.lock").touch()
    shutil.copy(STORED / "study.db", folder)
    tuner.export(out=lab.folder)
    return folder / "study.db"


@pytest.fixture
def read_only(lab):
    probe = ["unshare", "-rm", "mount", "--bind", lab.folder, lab.folder]
    if not shutil.which("unshare") or subprocess.run(probe).returncode:
        pytest.skip("needs a mount namespace")
    return mount_read_only


def test_a_read_only_folder_can_be_read_and_says_that_it_cannot_be_written(lab, database, read_only):
    spec = lab.spec("chat")
    assert "Verdict:" in lab.tuner("status", preexec_fn=read_only).stdout
    assert "max-num-seqs: 64" in lab.tuner("export", "--format", "yaml", preexec_fn=read_only).stdout
    for arguments, status in (
        (["export"], 5),
        (["report"], 5),
        (["export", "-o", "a.sh"], 2),
        (["run", spec], 2),
    ):
        said = lab.tuner(*arguments, preexec_fn=read_only, expect=status).stderr
        assert ("can't write to" in said, "Read-only file system" in said) == (True, True)


@pytest.mark.parametrize("lost", [1, 100, 512, 4096, 20_000])
def test_a_database_that_lacks_its_end_is_called_damaged(lab, database, lost):
    os.truncate(database, database.stat().st_size - lost)
    for read in (tuner.status, tuner.export, tuner.report):
        with pytest.raises(tuner.MachineFault, match=f"{database} is damaged.*Restore it"):
            read(out=lab.folder)


@pytest.mark.parametrize(
    "place", ["tuner_launches SET record", "tuner_studies SET definition", "tuner_studies SET stop"]
)
def test_a_record_that_cannot_be_read_is_called_damaged(lab, database, place):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute(f"UPDATE {place} = '{{'")
    with pytest.raises(tuner.MachineFault, match=f"{database} is damaged"):
        tuner.status(out=lab.folder)


def test_neither_a_run_nor_a_service_starts_on_a_damaged_database(lab, database):
    (lab.folder / "service").mkdir()
    for path in (database, shutil.copy(STORED / "queue.db", lab.folder / "service")):
        os.truncate(path, os.path.getsize(path) - 100)
    assert "study.db is damaged" in lab.tuner("run", lab.spec("chat"), expect=5).stderr
    assert "queue.db is damaged" in lab.tuner("serve", "--port", 0, expect=5).stderr


def test_a_run_outlasts_the_reader_of_its_output(lab):
    reader, writer = os.pipe()
    os.close(reader)
    run = lab.start("run", lab.spec(), stdout=writer, stderr=writer)
    listing = lab.start("schema", stdout=writer)
    os.close(writer)
    assert (run.wait(), lab.states(), (lab.reports() / "report.html").exists()) == (0, ["complete"], True)
    assert (listing.stderr.read(), listing.wait()) == ("", 0)


def test_output_that_is_lost_to_a_full_disk_is_an_error(lab):
    with open("/dev/full", "w") as full:
        listing = lab.start("specs", stdout=full)
    said = "error: can't write to standard output: No space left on device.\n"
    assert (listing.stderr.read(), listing.wait()) == (said, 5)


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
    assert (lab.states(), lab.result()["stop"]["reason"]) == (["complete", "fail"], "interrupted")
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


def test_a_mistake_keeps_its_place_apart_from_its_cause():
    with pytest.raises(BadDocument) as caught:
        tuner.load_spec(parse_document("model: m\nbudget: {trials: 0}", "chat.yaml"))
    error = pickle.loads(pickle.dumps(caught.value))  # as from a worker
    [mistake] = error.mistakes
    assert mistake == Mistake("chat.yaml", 2, mistake.cause, "budget.trials")
    assert (
        str(error)
        == f"chat.yaml, line 2: {error.cause}"
        == f"chat.yaml, line 2: budget.trials: {mistake.cause}"
    )
    fault = pickle.loads(pickle.dumps(tuner.MachineFault("it broke.", "Mend it.")))
    assert (str(fault), fault.cause) == ("it broke. Mend it.", "it broke.")


def summary(capsys, result, **options):
    print_results([result], as_json=False, **options)
    return capsys.readouterr().out


def test_a_summary_names_the_trials_that_were_pruned(capsys):
    kinds = enumerate(["out_of_memory", "engine_crash", "out_of_memory"], 1)
    study = definition(search={"flags": {"x": [1, 2, 3]}})
    said = summary(capsys, result_of(study, [WORKS, *(({"x": x}, fails(kind)) for x, kind in kinds)]))
    assert "Pruned:   2 x out_of_memory (trials 1, 3), 1 x engine_crash (trial 2);" in said
    assert "Pruned" not in summary(capsys, result_of(study, [WORKS]))


@pytest.mark.parametrize("message", ["it was interrupted", "it was interrupted; the same command resumes it"])
def test_advice_on_resuming_is_given_once_and_only_where_it_applies(capsys, message):
    result = result_of(definition(), [WORKS], Stop(reason="interrupted", message=message))
    assert [summary(capsys, result, can_resume=can).count("resumes") for can in (True, False)] == [1, 0]


@pytest.mark.parametrize("stop_early", [True, False])
def test_a_search_that_converged_says_how_to_go_on(capsys, stop_early):
    study = definition(budget={"stop_early": stop_early})
    result = result_of(study, [WORKS], Stop(reason="converged", message="in any words"))
    assert ("stop_early=false" in summary(capsys, result)) == stop_early


def test_python_is_told_of_progress_and_has_a_doctor(lab):
    script = """
import json, tuner

class Endings(tuner.Progress):
    def trial_changed(self, result, launch):
        if launch.outcome:
            print(launch.number, launch.state)

tuner.run("job.yaml", progress=Endings())
print(json.dumps(tuner.doctor("job.yaml")))
"""
    lab.spec()
    ending, report = lab.tuner("-c", script, command=[sys.executable]).stdout.splitlines()
    assert (ending, json.loads(report)["problems"]) == ("0 complete", [])


def test_reading_a_log_imports_nothing_heavy():
    heavy = "{'ray', 'optuna', 'httpx', 'numpy', 'sqlalchemy'}"
    script = "import sys, tuner.__main__, tuner.api.diagnose, tuner.report.diagnosis"
    script += f"; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
