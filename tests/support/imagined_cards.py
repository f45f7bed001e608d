"""Lets vLLM's CUDA wheel find cards that are not there. It can then resolve configs, but not serve."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

from uv import find_uv_bin

from tests.support.dummy_model import QWEN3_8B
from tests.support.lab import build_library, build_nvml
from tuner.core.channel import Channel
from tuner.core.config import Config
from tuner.devices.device import Device
from tuner.devices.names import imagined
from tuner.engines.specs import load_spec
from tuner.execution.builds import HelperRunner, find_build
from tuner.execution.device_pools import DevicePool
from tuner.execution.in_process import InProcessExecutor
from tuner.execution.nodes import Node
from tuner.models.checkpoint import describe
from tuner.runtimes.native.environments import pip_settings
from tuner.study.plan import Downloads, Site
from tuner.study.preparation.asking import Resolvers, defaults_of
from tuner.study.preparation.definition import Inventory, define, users_config
from tuner.workload.plan import own_traffic

# As tests/support/nvml.c reads them.
CARDS = {
    "A100": "81920 0 8 NVIDIA A100-SXM4-80GB",
    "H100": "81559 0 9 NVIDIA H100 80GB HBM3",
    "B200": "183359 0 10 NVIDIA B200",
}
_NO_DEVICE = 100  # what the real driver answers where its cards are hidden


def install(requirement, folder):
    """The makers' own wheel, in an environment that may be edited. Returns its `vllm`."""
    env = os.environ | {name: v for name, v in pip_settings(os.environ).items() if "INDEX" in name}
    uv = [find_uv_bin(), "--quiet", "--no-config"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True, env=env)
    options = ["--python", folder / "bin" / "python", "--only-binary", "vllm", "--refresh-package", "vllm"]
    subprocess.run([*uv, "pip", "install", *options, requirement], check=True, env=env)
    return folder / "bin" / "vllm"


def environment_with(card, program, folder, count=8):
    """Variables under which the tuner and that vLLM both find such cards."""
    folder.mkdir(parents=True, exist_ok=True)
    libraries = list(map(str, program.parents[1].glob("lib/*/site-packages/vllm/**/*.so")))
    wanted = subprocess.run(["nm", "-D", "--undefined-only", *libraries], capture_output=True, text=True)
    calls = sorted(set(re.findall(r" (cu[A-Z]\w+)", wanted.stdout)))
    (folder / "cuda.c").write_text(
        "".join(f"int {name}(void) {{ return {_NO_DEVICE}; }}\n" for name in calls)
    )
    build_nvml(folder)
    build_library(folder / "cuda.c", folder / "libcuda.so.1")
    (folder / "cards").write_text(f"{CARDS[card]}\n" * count)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONDONTWRITEBYTECODE": "",  # without bytecode, each import takes three times as long
        "VLLM_HAS_FLASHINFER_CUBIN": "1",  # as in its makers' image; else it would look for them online
        "STAND_IN_GPUS": str(folder / "cards"),
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
    }


class ImaginedHost:
    """One vLLM on one kind of card, asked as a run asks it."""

    def __init__(self, program, card, folder):
        self.folder, self.card, self.kind = folder, card, imagined(card)
        self._variables = environment_with(card, program, folder)
        with mock.patch.dict(os.environ, self._variables):
            self._channel, self._executor = Channel(dict(os.environ)), InProcessExecutor()
        engine = {"command": [str(program), "serve"], "check_flags": False}
        self.build = find_build(self._channel, load_spec({"model": "m", "engine": engine}).engine, {})
        self._resolvers = Resolvers(self._executor)

    def close(self):
        self._executor.close()

    def answers(self, checkpoint, baseline):
        pool = DevicePool([Device(kind=self.kind, index=0, uid="GPU-0")], 8, [], None, True)
        site = Site(self.build, pool, Downloads(checkpoint))
        return self._resolvers.answers(Node("", "", None), site, baseline, {}, 8)

    def defaults(self):
        """For a dense model of a usual size."""
        (self.folder / "config.json").write_text(json.dumps(QWEN3_8B))
        answers = self.answers(describe(self.folder, "folder"), Config())
        return defaults_of(self.build, self.kind, answers)

    def study(self, spec):
        """Its definition on eight such cards, and the engine's answers about it."""
        checkpoint, baseline = describe(Path(spec.model[0]), "folder"), users_config(spec, {}, {})
        answers = self.answers(checkpoint, baseline)
        defaults = defaults_of(self.build, self.kind, answers)
        device = Device(kind=self.kind, index=0, uid="GPU-0")
        found = Inventory(device, [8], 64, self.build, checkpoint, shared_gib=512, defaults=defaults)
        keys = {"folder": "f", "model": spec.model[0], "config": baseline, "referenced": {}}
        return define(spec, found, **keys, own=own_traffic(spec.workload)), answers

    def help(self):
        lines = []
        HelperRunner(self._channel)([*self.build.command, "--help=all"], lines.append)
        return lines
