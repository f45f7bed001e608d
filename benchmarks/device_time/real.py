"""One study with default settings on real vLLM on the CPU: its device time and its answer."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.clients import example_engine
from benchmarks.search.recording import TABLES


def real_spec(**workload: object) -> dict:
    """The space of the recorded table, with levels of the default length."""
    (program, model), spec = example_engine(), TABLES["table-vllm"].spec
    workload = {name: value for name, value in spec["workload"].items() if name != "duration"} | workload
    engine = spec["engine"] | {"command": [program, "serve"]}
    return spec | {"name": "real", "model": model, "device": "cpu", "engine": engine, "workload": workload}


def tuned(spec: dict) -> dict:
    """Its result.json."""
    with tempfile.TemporaryDirectory() as name:
        Path(name, "spec.json").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "tuner", "run", "spec.json"]
        subprocess.run(command, cwd=name, check=True, stdout=sys.stderr)
        return json.loads(next(Path(name).glob("reports/*/*/result.json")).read_text())


def row(result: dict) -> str:
    trials, relaunches, best = result["trials"], result["confirmations"], result["best"]
    spent = result["device_time"]
    minutes = [f"{spent[part] / 60:.1f}" for part in ("total_s", "startup_s", "load_s", "confirmation_s")]
    answer = f"{result['verdict']}, {best['metrics']['throughput']:.0f} tok/s"
    return f"| {len(trials)} + {len(relaunches)} | {' | '.join(minutes)} | {answer} | {best['flags']} |"


def main() -> None:
    print("| Trials + relaunches | Minutes | Start-up | Load | Confirmation | Answer | Flags |")
    print(row(tuned(real_spec())))


if __name__ == "__main__":
    main()
