"""`python -m benchmarks.mocker [TIME [SCENE...]]` runs a study on each scene, and holds it against a grid.

The mocker opens ports on every interface, so this runs in a network namespace of its own.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.clients import install
from benchmarks.mocker.scenes import MODELS, SCENES, Flags
from benchmarks.search.kept import RESULTS, append, read
from tests.support.dummy_model import write_dummy_model
from tests.support.imagined_cards import CARDS
from tests.support.lab import Lab, build_nvml, pretend_gpus
from tuner.core.files import cache_folder, digest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = cache_folder(os.environ) / "mocker"
PYTHON = ENVIRONMENT / "bin" / "python"
GRIDS = RESULTS / "mocker-grids.jsonl"
# The release of aisimulate builds from source, and then downloads from elsewhere.
_PINS = ("--only-binary", ":all:", "aisimulate==0.13.0.dev202610130000000070")


def true_throughputs(name: str, model: Path, configs: list[Flags]) -> list[float]:
    command, asked = [PYTHON, "-m", "benchmarks.mocker.replay"], json.dumps([name, str(model), configs])
    done = subprocess.run(command, input=asked, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def grid_of(name: str, model: Path) -> dict:
    """It is computed once for each version of a scene."""
    scene = SCENES[name]
    key = digest([repr(scene), scene.grid()])
    if kept := [row for row in read(GRIDS) if row["key"] == key]:
        return kept[0]
    baseline, *found = true_throughputs(name, model, [scene.baseline, *scene.grid()])
    best = max(found)
    flags = scene.grid()[found.index(best)]
    row = {"scene": name, "key": key, "baseline": baseline, "best": best, "flags": flags}
    append(GRIDS, row)
    return row


def study(name: str, model: Path, time: str, lab: Lab) -> dict:
    """Its result.json. The space is the default one, of the flags that the mocker has."""
    scene = SCENES[name]
    pretend_gpus(lab, build_nvml(lab.folder), *[CARDS["H100"]] * scene.devices)
    lab.env["PYTHONPATH"] = str(ROOT)
    command = [str(PYTHON), "-m", "benchmarks.mocker.server", "serve"]
    engine = {"command": command, "flags": scene.baseline | {"load-format": "dummy"}}
    spec = {"model": str(model), "engine": engine, "workload": scene.workload, "slo": scene.slo}
    (lab.folder / "job.yaml").write_text(json.dumps(spec))
    lab.on_ray().start("run", "job.yaml", "--time", time, stdout=sys.stderr, stderr=None).wait()
    return lab.result()


def row(name: str, time: str, folder: Path) -> str:
    model = write_dummy_model(folder / "model", **MODELS[SCENES[name].model])
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")  # its front end needs one
    grid = grid_of(name, model)
    result = study(name, model, time, Lab(folder))
    flags = result["best"]["flags"] if result["best"] else SCENES[name].baseline
    [exported] = true_throughputs(name, model, [flags])
    figures = f"{grid['baseline']:.0f} | {grid['best']:.0f} | {exported / grid['best']:.0%}"
    return f"| {name} | {figures} | {len(result['trials'])} | {result['verdict']} | {flags} |"


def main(time: str = "8m", *names: str) -> None:
    if not PYTHON.exists():
        install("ai-dynamo==1.6.0", ENVIRONMENT, *_PINS)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.orig_argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print("| Scene | Baseline, tok/s | The grid's best | Exported | Trials | Verdict | Flags |", flush=True)
    for name in names or SCENES:
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, time, Path(folder)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
