"""The package as users get it, with the newest dependencies that it allows."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real
CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_copy_runs_a_shipped_spec_by_name(lab, vllm, source):
    subprocess.run([sys.executable, "-m", "venv", lab.folder / "env"], check=True)
    pip = [lab.folder / "env/bin/pip", "--quiet"]
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", lab.folder, CHECKOUT], check=True)
        [requirement] = lab.folder.glob("*.whl")
    subprocess.run([*pip, "install", requirement], check=True)
    brief = ["--trials", "1", "--set", "workload.concurrency=1"]
    lab.tuner("run", "smollm2-cpu", *brief, command=[lab.folder / "env/bin/tuner"])
    assert lab.result("smollm2-cpu")["best"]["metrics"]["throughput"] > 0
