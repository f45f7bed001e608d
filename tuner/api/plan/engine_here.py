"""The engine on this machine, as far as a plan can ask it without installing, pulling or serving anything."""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from tuner.core.channel import Channel
from tuner.core.errors import TunerError
from tuner.devices.vendors import VENDORS
from tuner.engines.build import Build
from tuner.engines.registry import ENGINES
from tuner.execution.builds import find_build, locate_program
from tuner.runtimes.native.environments import is_installed
from tuner.spec.schema import EngineSection


def build_here(
    channel: Channel, asked: EngineSection, referenced: dict[str, str], *, reads_help: bool = False
) -> Build | None:
    """None where there is none that can be asked. To read its help imports it once more."""
    with suppress(TunerError):
        if asked.check_flags and _may_answer(channel, asked):
            wanted = asked.model_copy(update={"check_flags": reads_help})
            return find_build(channel, wanted, referenced, VENDORS, may_pull=False)
    return None


def _may_answer(channel: Channel, asked: EngineSection) -> bool:
    """A wrapper is not run, since it may drop its arguments and start a server."""
    if asked.install:
        return is_installed(asked.install, channel.environ)
    if asked.image:
        return ENGINES[asked.kind].command_line.is_installable and not asked.container.is_pod
    command = locate_program(asked, (channel.environ | asked.env).get("PATH"))
    return ENGINES[asked.kind].command_line.interpreter(command, None) is not None


def as_specified(asked: EngineSection) -> Build:
    """Its version is the newest that a requirement or an image's tag allows, or empty for any."""
    tag = re.search(rf"{re.escape(asked.kind)}[\w-]*:v?(\d+\.[\d.]+)", asked.image or "")
    required = (_newest_allowed(item) for item in asked.install or () if item.lower().startswith(asked.kind))
    command = asked.command or list(ENGINES[asked.kind].command_line.program)
    return Build(kind=asked.kind, command=command, version=tag[1] if tag else next(required, ""))


def _newest_allowed(requirement: str) -> str:
    with suppress(InvalidRequirement, InvalidVersion):
        for bound in Requirement(requirement).specifier:
            version = Version(bound.version.removesuffix(".*"))
            if bound.operator == "<" and not version.micro:
                return f"{version.major}.{version.minor - 1}"
            if bound.operator in ("==", "<=", "<") or (bound.operator == "~=" and len(version.release) > 2):
                return version.base_version
    return ""
