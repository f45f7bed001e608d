import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.forked import fork_server
from tests.support.gguf_files import convert
from tests.support.images import container_runtime, write_root
from tests.support.kubernetes import kubernetes_cluster
from tests.support.lab import STAND_IN, Lab, build_nvml, free_port
from tests.support.programs import Postgres, browser, installed
from tuner import load_spec
from tuner.core.channel import Channel
from tuner.execution.builds import find_build
from tuner.execution.checkpoints import fetch
from tuner.models.wanted import Wanted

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
    for item in items:
        if item.get_closest_marker("real"):
            item.add_marker(pytest.mark.timeout(1500))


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

    from tuner.storage.database import database_url
    from tuner.storage.store import Store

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
    return build_nvml(tmp_path_factory.mktemp("nvml"))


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
    with browser() as launched:
        yield launched


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server.url


@pytest.fixture(scope="session")
def image_root(tmp_path_factory):
    return write_root(tmp_path_factory.mktemp("image") / "root.tar")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("docker", marks=pytest.mark.xdist_group("docker")),
        pytest.param("podman", marks=[pytest.mark.xdist_group("podman"), pytest.mark.long]),
    ],
)
def containers(request, image_root):
    with container_runtime(request.param, image_root) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def kubernetes(image_root):
    with kubernetes_cluster(image_root) as started:
        yield started


@pytest.fixture
def cluster(kubernetes, lab):
    """A namespace of the test's own, which the lab's commands use. Its node has two cards that are faked."""
    with kubernetes.new_namespace():
        kubernetes.pretend_cards(2)
        lab.env |= kubernetes.env
        yield kubernetes
