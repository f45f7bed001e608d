import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.lab import Lab
from tuner.storage.store import Store, database_url

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path, request):
    made = Lab(tmp_path, uses_real_cache="vllm" in request.fixturenames)
    yield made
    made.close()


@pytest.fixture
def store(tmp_path):
    made = Store(database_url(f"sqlite:///{tmp_path}/study.db"))
    made.set_up()
    yield made
    made.close()


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).parent / "support" / "nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder
