"""A host whose vendors' tools print what a test tells them to."""

import json
import os
from pathlib import Path

from tuner import load_spec
from tuner.core.channel import Channel
from tuner.devices.vendors import detect_all
from tuner.execution.device_pools import pools_on
from tuner.execution.nodes import Node, survey_node

RECORDED = Path(__file__).parents[1] / "recorded"


def recorded(name):
    return (RECORDED / name).read_text()


def hygon_memory(*used):
    return "".join(
        f"HCU[{n}] : vram Total Memory (MiB): 65520\nHCU[{n}] : vram Total Used Memory (MiB): {mib}\n"
        for n, mib in enumerate(used)
    )


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}:{os.defpath}", "TUNER_LOCK_DIR": str(folder / "locks")}

    def tool(self, name, answers):
        """`answers` maps a pattern of arguments to the output. Any others fail."""
        cases = ""
        for number, (pattern, text) in enumerate(answers.items()):
            (self.folder / f"{name}-{number}").write_text(text if isinstance(text, str) else json.dumps(text))
            cases += f'{pattern}) cat "{self.folder}/{name}-{number}";;\n'
        (self.folder / name).write_text(
            f'#!/bin/sh\ncase "$*" in\n{cases}*) echo no driver; exit 1;;\nesac\n'
        )
        (self.folder / name).chmod(0o755)
        return self

    def hygon(self, *used):
        names = {f"card{n}": {"Card Series": "K100_AI"} for n in range(len(used))}
        return self.tool(
            "hy-smi", {"*meminfo*": hygon_memory(*used), "*product*": f"banner\n{json.dumps(names)}"}
        )

    def devices(self, **variables):
        return [d for d in detect_all(self.env | variables).devices if d.kind.vendor not in ("cpu", "nvidia")]

    def offers(self, resources=None, **keys):
        node = Node("id", "", resources)
        node.survey = survey_node(Channel(self.env), ["X_DEVICES"])
        offers = pools_on(node, load_spec({"model": "m", **keys}))
        return node, [offer for offer in offers if offer.kind.vendor not in ("cpu", "nvidia")]
