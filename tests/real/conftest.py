"""Real vLLM, llama.cpp and PostgreSQL. What is missing is installed, and what can't be is a failure."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.gguf_files import convert
from tests.support.lab import free_port
from tuner import load_spec
from tuner.channel import Channel
from tuner.engines.build import find_build
from tuner.models.fetch import Wanted, fetch

TOOLS = Path(__file__).parents[2] / ".tools"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real"):
            item.add_marker(pytest.mark.timeout(1500))


def installed(name, package, conda_package=None):
    """A program from PATH, else from Debian as root, else from conda-forge."""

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


@pytest.fixture(scope="session")
def vllm():
    """The example's engine, with it and the example's model in their caches."""
    spec, channel = load_spec("smollm2-cpu"), Channel(dict(os.environ))
    fetch(channel, Wanted(model=spec.model[0]), {})
    return find_build(channel, spec.engine, {})


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """llama-server, and the example's model as GGUF files of 16 and 8 bits."""
    server = Path(installed("llama-server", "llama.cpp", "llama.cpp=9222=cpu*"))
    checkpoint = fetch(Channel(dict(os.environ)), Wanted(model=load_spec("smollm2-cpu").model[0]), {})
    whole = convert(Path(checkpoint.path), tmp_path_factory.mktemp("gguf") / "smol-f16.gguf")
    quantized = whole.with_name("smol-Q8_0.gguf")
    subprocess.run(
        [server.with_name("llama-quantize"), whole, quantized, "Q8_0"], check=True, capture_output=True
    )
    return str(server), str(whole), str(quantized)


@pytest.fixture(scope="module")
def chromium():
    # Left alone, it looks up its makers' hosts at every start.
    options = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed("chromium", "chromium"), args=options)


@pytest.fixture(scope="session")
def postgres():
    programs, port = Path(installed("initdb", "postgresql")).resolve().parent, free_port()
    # PostgreSQL refuses to run as root.
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    as_user = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "password").write_text("pg-secret-word")
        if account:
            os.chown(folder, account.pw_uid, account.pw_gid)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, check=True, **as_user)

        run("initdb", "-U", "tuner", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        yield f"postgresql://tuner:pg-secret-word@127.0.0.1:{port}/postgres"
        run("pg_ctl", "-m", "immediate", "stop")
