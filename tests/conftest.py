import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.forked import fork_server
from tests.support.lab import NVML, STAND_IN, Lab, free_port

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Where this is set, as in many containers, each worker and command would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, on cores that workers need
        fork_server()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """Tests that start processes wait the most, so they go first, and the quick ones fill the end."""
    items.sort(key=lambda item: "lab" not in item.fixturenames)


@pytest.fixture
def lab(tmp_path, request):
    made = Lab(tmp_path, uses_real_cache="vllm" in request.fixturenames)
    if any(map(request.node.get_closest_marker, ("real", "gpu"))):
        made.on_ray()
    yield made
    made.close()


@pytest.fixture
def serve(lab):
    """Starts a stand-in server with these flags, and gives its URL."""

    def start(*flags):
        port = free_port()
        server = lab.start(
            "m", "--host", "127.0.0.1", "--port", port, "--served-model-name", "m", *flags, command=STAND_IN
        )
        next(line for line in server.stdout if "startup complete" in line)
        return f"http://127.0.0.1:{port}"

    return start


@pytest.fixture
def store(tmp_path):
    """Optuna's view of it is kept in memory, unless the test also asks for `optuna_tables`."""
    from optuna.storages import InMemoryStorage

    from tuner.storage.store import Store, database_url

    made = Store(database_url(f"sqlite:///{tmp_path}/study.db"))
    made.set_up()
    made.optuna = InMemoryStorage()
    yield made
    if isinstance(made.optuna, InMemoryStorage):
        del made.optuna
    made.close()


@pytest.fixture
def optuna_tables(store):
    del store.optuna


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).parent / "support" / "nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{NVML}", "-o", folder / NVML, source], check=True)
    return folder
