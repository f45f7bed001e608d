"""Looks one node over: its devices, its engines, and what would get in a run's way."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import GIB, cache_folder, free_bytes
from tuner.devices.vendors import VENDORS
from tuner.engines.build import Build
from tuner.execution.builds import find_build
from tuner.execution.cluster_survey import survey_cluster
from tuner.execution.nodes import Survey, survey_node
from tuner.runtimes.native.environments import is_installed
from tuner.spec.schema import EngineSection, Spec
from tuner.study.preparation.devices import select_kinds

# 3D controllers, other display controllers and accelerators. Servers' own VGA chips are none of these.
_ACCELERATOR_CLASSES = ("0x0302", "0x0380", "0x1200")
_NVIDIA, _VGA_CLASS = "0x10de", "0x0300"
_LEAST_SHARED_GIB, _LEAST_CACHE_GIB = 1.0, 2.0


class Checkup(NamedTuple):
    survey: Survey
    builds: list[Build]
    problems: list[str]


def check_node(
    channel: Channel, engines: Sequence[EngineSection], referenced: dict[str, str], variables: Sequence[str]
) -> Checkup:
    survey = survey_node(channel, variables)
    problems = [*survey.problems, *_unseen_cards(survey), *_full_folders(channel)]
    builds, missing = [], []
    for engine in engines:
        try:
            if engine.install and not is_installed(engine.install, channel.environ):
                raise BadInput(f"{' '.join(engine.install)} is not installed yet; the first run does that")
            builds.append(find_build(channel, engine, referenced, VENDORS, may_pull=False))
        except (BadInput, MachineFault) as error:
            missing.append(str(error))
    if not builds:
        problems.append(missing[0])
    has_accelerators = any(not device.kind.is_cpu for device in survey.devices)
    for build in builds:
        if build.is_for_cpu and has_accelerators:
            problems.append(f"{build.kind} {build.version} is built for the CPU, and uses no accelerator")
        if not build.flags and all(engine.check_flags for engine in engines):
            problems.append(f"`{' '.join(build.command)} --help` lists no flags. Does it start at all?")
    return Checkup(survey, builds, problems)


def check_cluster(channel: Channel, spec: Spec, referenced: dict[str, str]) -> Checkup:
    """It starts the Pods that a run would before its first trial."""
    survey = survey_cluster(channel, spec.engine, spec.device, referenced)
    devices = {offer.device.kind: offer.device for offer in survey.offers}
    try:
        card = devices[select_kinds(spec, list(devices))[0]]
        return Checkup(survey, [find_build(channel, spec.engine, referenced, pod_card=card)], survey.problems)
    except (BadInput, MachineFault) as error:
        return Checkup(survey, [], [*survey.problems, str(error)])


def _unseen_cards(survey: Survey) -> Iterator[str]:
    on_the_bus = set()
    for card in Path("/sys/bus/pci/devices").glob("*"):
        with contextlib.suppress(OSError):
            maker, purpose = ((card / name).read_text().strip() for name in ("vendor", "class"))
            is_nvidia_display = maker == _NVIDIA and purpose.startswith(_VGA_CLASS)
            if purpose.startswith(_ACCELERATOR_CLASSES) or is_nvidia_display:
                on_the_bus.add(maker)
    seen = {device.kind.vendor for device in survey.devices}
    for vendor in VENDORS.values():
        if vendor.pci_id in on_the_bus and vendor.name not in seen:
            problem = f"a card of {vendor.name} is on the PCI bus, and {vendor.tool} shows none"
            yield f"{problem}. Install its driver and tool; a container must be given both, and the devices"


def _full_folders(channel: Channel) -> Iterator[str]:
    if os.path.isdir("/dev/shm") and (shared := free_bytes(Path("/dev/shm")) / GIB) < _LEAST_SHARED_GIB:
        yield f"/dev/shm has {shared:.2f} GiB free, too little for vLLM. In Docker, add --shm-size 16g"
    cache = cache_folder(channel.environ)
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    is_writable = existing.is_dir() and os.access(existing, os.W_OK)
    if not is_writable or free_bytes(cache) < _LEAST_CACHE_GIB * GIB:
        yield f"{cache} is read-only or nearly full. Set TUNER_CACHE to another folder"
