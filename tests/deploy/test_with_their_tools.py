"""The shipped workflow and the Compose export, by the tools that read them."""

import json
import subprocess

import pytest

from tests.support.programs import installed
from tests.support.results import searched
from tuner import export_point
from tuner.devices.names import imagined

pytestmark = pytest.mark.slow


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
