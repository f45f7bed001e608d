"""One study with default settings on real vLLM on the CPU, by today's code and by the last release."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.clients import example_engine, install
from benchmarks.device_time.__main__ import RELEASE, checked_out
from benchmarks.search.recording import TABLES

_MOST_TIME = 0.7


def real_spec(**workload: object) -> dict:
    """The space of the recorded table, with levels of the default length."""
    (program, model), spec = example_engine(), TABLES["table-vllm"].spec
    workload = {name: value for name, value in spec["workload"].items() if name != "duration"} | workload
    engine = spec["engine"] | {"command": [program, "serve"]}
    return spec | {"name": "real", "model": model, "device": "cpu", "engine": engine, "workload": workload}


def released(folder: Path) -> Path:
    """The Python of an environment that holds the release, with the dependencies that it pinned."""
    tree = checked_out(folder)
    install(str(tree), folder / "env", "--constraint", str(tree / "constraints.txt"))
    return folder / "env/bin/python"


def tuned(spec: dict, python: Path | str = sys.executable) -> dict:
    """Its result.json."""
    with tempfile.TemporaryDirectory() as name:
        Path(name, "spec.json").write_text(json.dumps(spec))
        subprocess.run([python, "-m", "tuner", "run", "spec.json"], cwd=name, check=True, stdout=sys.stderr)
        return json.loads(next(Path(name).glob("reports/*/*/result.json")).read_text())


def described(name: str, result: dict) -> float:
    """Prints a row, and gives the seconds for which its launches held the device."""
    trials, relaunches = result["trials"], result["confirmations"]
    parts = [sum(each[key] or 0 for each in trials) for key in ("startup_s", "load_s")]
    parts.append(sum(each["seconds"] for each in relaunches))
    total = sum(each["seconds"] for each in (*trials, *relaunches))
    figures = " | ".join(f"{seconds / 60:.1f}" for seconds in (total, *parts))
    answer = f"{result['verdict']}, {result['best']['metrics']['throughput']:.0f} tok/s"
    print(
        f"| {name} | {len(trials)} + {len(relaunches)} | {figures} | {answer} | {result['best']['flags']}",
        flush=True,
    )
    return total


def main() -> int:
    print("| Version | Trials + relaunches | Minutes | Start-up | Load | Confirmation | Answer |")
    with tempfile.TemporaryDirectory() as folder:
        python = released(Path(folder))
        new = described("today", tuned(real_spec()))
        old = described(RELEASE, tuned(real_spec(), python))
    print(f"The ratio is {new / old:.2f}.")
    return new / old > _MOST_TIME


if __name__ == "__main__":
    sys.exit(main())
