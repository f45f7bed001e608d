"""Programs that tests and benchmarks need. What is missing is installed, and what can't be is a failure."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.lab import free_port
from tuner.core.files import locked

TOOLS = Path(__file__).parents[2] / ".tools"


def installed(name, package, conda_package=None):
    """A program from PATH, else from Debian as root, else from conda-forge."""
    TOOLS.mkdir(exist_ok=True)
    with locked(TOOLS):  # tests run side by side, and installers can't
        return _installed(name, package, conda_package)


def _installed(name, package, conda_package):
    def find():
        folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
        return shutil.which(name, path=os.pathsep.join([*folders, str(TOOLS / package / "bin")]))

    if not find() and os.geteuid() == 0 and shutil.which("apt-get") and not conda_package:
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "install", "-qqy", package], env=quiet, check=True)
    if not find() and shutil.which("micromamba"):
        subprocess.run(
            [
                "micromamba",
                "create",
                "-qy",
                "-p",
                TOOLS / package,
                "-c",
                "conda-forge",
                conda_package or package,
            ],
            check=True,
        )
    return find() or pytest.fail(f"{name} is needed. Install {package}, or micromamba to have it installed.")


@contextlib.contextmanager
def browser():
    # Left alone, it looks up its makers' hosts at every start.
    options = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed("chromium", "chromium"), args=options)


class Postgres:
    def __enter__(self):
        self._programs, self._port = Path(installed("initdb", "postgresql")).resolve().parent, free_port()
        self._folder = tempfile.mkdtemp(dir="/tmp")
        # PostgreSQL refuses to run as root.
        account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._as_user = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
        Path(self._folder, "password").write_text("pg-secret-word")
        if account:
            os.chown(self._folder, account.pw_uid, account.pw_gid)
        self._run(
            "initdb", "-U", "tuner", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"
        )
        self.url = f"postgresql://tuner:pg-secret-word@127.0.0.1:{self._port}/postgres"
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k {self._folder}", "start")

    def crash(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def _run(self, program, *arguments):
        words = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(words, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._as_user)
