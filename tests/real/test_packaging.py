"""The package as users get it, with the newest dependencies that it allows."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.real
CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_of_the_package_and_the_shipped_specs(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, CHECKOUT], check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    files = (path for folder in ("tuner", "search_spaces") for path in (CHECKOUT / folder).rglob("*.*"))
    names = {
        str(path.relative_to(CHECKOUT)).removeprefix("tuner/") for path in files if path.suffix != ".pyc"
    }
    assert {f"tuner/{name}" for name in names} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_shipped_spec_by_name(lab, vllm, source):
    subprocess.run([sys.executable, "-m", "venv", lab.folder / "env"], check=True)
    pip = [lab.folder / "env/bin/pip", "--quiet"]
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", lab.folder, CHECKOUT], check=True)
        [requirement] = lab.folder.glob("*.whl")
    subprocess.run([*pip, "install", requirement], check=True)
    brief = ["--trials", "1", "--set", "workload.concurrency=1", "--set", "soak=5s"]
    lab.tuner("run", "smollm2-cpu", *brief, command=[lab.folder / "env/bin/tuner"], expect=5)
    assert lab.result("smollm2-cpu")["best"]["metrics"]["throughput"] > 0
