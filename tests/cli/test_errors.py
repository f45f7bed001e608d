"""What the command line and the Python API make of bad disks and damaged files."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import tuner
from tests.support.lab import mount_read_only

STORED = (Path(__file__).parents[1] / "stored") / "format-1"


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
        assert "can't write to" in said
        assert "Read-only file system" in said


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
    assert ending == "0 complete"
    assert json.loads(report)["problems"] == []
