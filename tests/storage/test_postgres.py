import signal

import pytest

from tests.support.dashboard import dashboard_trials
from tests.support.lab import wait_until

pytestmark = pytest.mark.slow


def test_a_study_in_postgresql_is_locked_resumed_and_shown(lab, postgres):
    (lab.folder / "hold").touch()
    spec = lab.spec(search={"behave": ["hold"]})
    run = lab.start("run", spec, "--storage", postgres)
    wait_until(lambda: lab.notes("held"))
    elsewhere = ("--storage", postgres, "--out", "elsewhere")
    assert "already running on this database" in lab.tuner("run", spec, *elsewhere, expect=2).stderr
    assert "running: measuring" in lab.tuner("status", *elsewhere).stdout
    run.send_signal(signal.SIGKILL)
    run.wait()
    (lab.folder / "hold").unlink()
    lab.env["PGPASSWORD"] = "pg-secret-word"
    lab.tuner("run", spec)  # the folder remembers its database
    assert lab.states() == ["complete", "fail", "complete"]
    assert dashboard_trials(postgres.replace("://", "+psycopg://")) == ["Complete", "Fail", "Complete"]
    files = [path for path in (lab.folder / "trials").rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".db" or b"pg-secret-word" in path.read_bytes()]


def test_a_wrong_password_is_reported_and_not_shown(lab, postgres):
    said = lab.tuner("run", lab.spec(), "--storage", postgres.replace("secret", "wrong"), expect=5).stderr
    assert "authentication failed" in said
    assert "pg-wrong-word" not in said
