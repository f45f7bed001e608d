"""Real vLLM, llama.cpp and PostgreSQL. What is missing is installed, and what can't be is a failure."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.gguf_files import convert
from tests.support.images import container_runtime, write_root
from tests.support.programs import Postgres, browser, installed
from tuner import load_spec
from tuner.core.channel import Channel
from tuner.execution.builds import find_build
from tuner.execution.fetching import fetch
from tuner.models.wanted import Wanted


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real"):
            item.add_marker(pytest.mark.timeout(1500))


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
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("docker", "podman")],
)
def containers(request, image_root):
    with container_runtime(request.param, image_root) as runtime:
        yield runtime
