"""The shipped workflow and the Compose export, by the tools that read them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.programs import installed
from tests.support.results import searched
from tuner import export_point
from tuner.devices.names import imagined

pytestmark = pytest.mark.slow
WORKFLOW = Path(__file__).parents[2] / "docs" / "retune.yml"


def test_actionlint_accepts_the_workflow():
    found = subprocess.run(
        [installed("actionlint", "actionlint", "actionlint"), WORKFLOW], capture_output=True
    )
    assert (found.returncode, found.stdout) == (0, b"")


@pytest.mark.parametrize(
    ("line", "option"), [("vllm==0.32.0", "--install"), ("team/vllm:v0.32.0", "--image")]
)
def test_the_workflows_step_hands_the_pin_to_retune(lab, line, option):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    pin = lab.folder / workflow["env"]["PIN"]
    pin.parent.mkdir()
    pin.write_text(f"# the engine\r\n{line}  # pinned\r\n")
    (lab.folder / "tuner").write_text('#!/bin/sh\necho "$@"\n')
    (lab.folder / "tuner").chmod(0o755)
    lab.env |= workflow["env"] | {"PATH": f"{lab.folder}:{os.environ['PATH']}"}
    said = lab.tuner("-ec", workflow["jobs"]["retune"]["steps"][1]["run"], command=["bash"]).stdout
    assert said.startswith(f"retune deploy/result.json {option} {line} --")


@pytest.mark.parametrize("device", ["H100", "MI300X", "910B", "K100", "S60"])
def test_compose_reads_the_export(device):
    flags = {"api-key": "sk-1", "x": "a $b ${", "y": "1e9z", "tp": 2}
    text = export_point(
        searched(1, kind=imagined(device), engine={"flags": flags, "harmless": ["x", "y"]}), "compose"
    )
    words = [
        installed("docker-compose", "docker-compose", "docker-compose"),
        "-p",
        "t",
        "-f",
        "-",
        "config",
        "--format",
        "json",
    ]
    env = {"VLLM_API_KEY": "the key", "ENGINE_IMAGE": "mine", "HOME": "/home/x"}
    command = json.loads(subprocess.check_output(words, input=text.encode(), env=env))["services"]["vllm"][
        "command"
    ]
    assert command[:5] == ["acme/chat", "--api-key", "the key", "--x", "a $$b $${"]
