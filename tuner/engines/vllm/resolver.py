"""Asks vLLM what a config means, and else remembers what its releases have said."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from tuner.devices.device import DeviceKind
from tuner.devices.vendors import capabilities_of
from tuner.engines.build import Build
from tuner.engines.defaults import Defaults
from tuner.engines.resolver import Resolver
from tuner.engines.vllm.devices import UPSTREAM_GPUS, support_of
from tuner.engines.vllm.versions import is_at_least, release_of

# A file holds from its release up to the next one's. scripts/remember_vllm.py writes them.
RELEASES = Path(__file__).with_name("releases")
_PROGRAM = Path(__file__).with_name("resolver_program.py")
_LARGE_GIB, _LARGEST_GIB = 70, 160  # from which vLLM raises its batch limits
_BATCH_LIMITS = ("max-num-seqs", "max-num-batched-tokens")
# Where the cache is sized by an estimate, this much of a device is the most that vLLM takes by default.
ESTIMATED_UTILIZATION = 0.92


class VllmResolver(Resolver):
    def program(self, build: Build) -> list[str] | None:
        return [build.python, "-c", _PROGRAM.read_text()] if build.python else None

    def remembered(self, version: str, kind: DeviceKind) -> Defaults:
        return remembered(version, kind)


@cache
def remembered(version: str, kind: DeviceKind) -> Defaults:
    """Only NVIDIA's cards were asked. Of a vendor's own build, no more is assumed than its limits."""
    known = sorted((file.stem for file in RELEASES.glob("*.json")), key=release_of)
    release = next((each for each in reversed(known) if is_at_least(version, release_of(each))), known[0])
    values = on_card(release, "B200" if capabilities_of(kind).generation == "blackwell" else "H100")
    if kind.vendor not in UPSTREAM_GPUS:
        utilization = min(values["gpu-memory-utilization"], ESTIMATED_UTILIZATION)
        values = dict.fromkeys(values) | {"gpu-memory-utilization": utilization}
        values["block-size"] = support_of(kind).block_size
    of_its_size = on_card(release, _card_of_its_size(kind))
    values |= {name: of_its_size[name] for name in _BATCH_LIMITS}
    is_outdated = release_of(version) > release_of(known[-1])
    return Defaults(source="remembered", release=release, is_outdated=is_outdated, values=values)


def on_card(release: str, card: str) -> dict[str, Any]:
    written = json.loads((RELEASES / f"{release}.json").read_text())
    return {**written["on every card"], **written[card]}


def _card_of_its_size(kind: DeviceKind) -> str:
    if kind.is_cpu or kind.memory_gib < _LARGE_GIB or "A100" in kind.name.upper():
        return "A100"
    return "B200" if kind.memory_gib >= _LARGEST_GIB else "H100"
