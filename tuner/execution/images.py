"""Gets an image onto a node, and finds how the engine is started inside it."""

import os
import re
from collections.abc import Mapping, Sequence

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.secrets import resolve
from tuner.devices.device import Device
from tuner.engines.build import Image
from tuner.engines.command_line import CommandLine, Run
from tuner.engines.named_files import files_named
from tuner.runtimes.container.runtimes import runtime_named, working_runtime
from tuner.runtimes.native.runtime import NativeRuntime
from tuner.runtimes.runtime import FoundImage, Runtime
from tuner.spec.container import ContainerSection
from tuner.spec.schema import EngineSection

# Vendors' images set their toolkit up in .bashrc, which only an interactive shell reads.
_AFTER_BASHRC = ["bash", "-ic", 'exec "$@"', "bash"]
_FOUND, _STARTED = "tuner-found", "tuner-started"


def runtime_of(image: Image | None) -> Runtime:
    if image is None:
        return NativeRuntime()
    found = FoundImage(image.digest, image.in_registry, place=image.place)
    return runtime_named(image.runtime, image.name, image.container).pinned_to(found)


def resolved_container(asked: EngineSection, referenced: Mapping[str, str]) -> ContainerSection:
    """Only exports read the ports, so references in them stay."""
    given = resolve(asked.container.model_dump(exclude={"ports"}), referenced)
    return ContainerSection.model_validate(given | {"ports": asked.container.ports})


def prepare_image(
    channel: Channel,
    asked: EngineSection,
    referenced: dict[str, str],
    card: Device | None = None,
    *,
    may_pull: bool = True,
) -> tuple[Image, FoundImage]:
    name, container = resolve(asked.image, referenced), resolved_container(asked, referenced)
    runtime = working_runtime(channel, name, container)
    found = runtime.get_image(channel, card, may_pull=may_pull)
    named_files = [] if container.is_pod else files_named(asked.flags)
    image = Image(
        name=name,
        digest=found.digest,
        in_registry=found.in_registry,
        runtime=runtime.program,
        container=container,
        host_files=[path for path in named_files if os.path.exists(path)],
        place=found.place,
    )
    return image, found


def start_inside(
    asked: EngineSection, found: FoundImage, command_line: CommandLine, run: Run
) -> tuple[list[str], list[str]]:
    """What sets the image's environment up and then runs its arguments, and the engine's command."""
    entrypoint = list(found.entrypoint)
    own = _engine_in(entrypoint, command_line)
    program = asked.command or own or list(command_line.program)
    setups: list[list[str]] = [[]] if own else _setups(found)
    check = f'echo {_STARTED}; command -v "$0" && echo {_FOUND}'
    for setup in setups:
        _, said = run([*setup, "sh", "-c", check, program[0]])
        if _FOUND in said:
            return setup, program
        keeps_its_arguments = setup and setup == entrypoint and _STARTED not in said
        if keeps_its_arguments and not asked.command and _succeeds(run, ["sh", "-c", "true"]):
            return [], entrypoint  # a script around the engine
    if _STARTED in said:
        advice = "Name the program that starts the engine in it under engine.command."
        raise BadInput(f"there is no `{program[0]}` in the image {asked.image}.", advice)
    if own and _succeeds(run, [own[0], "--version"]):
        return [], program  # an image with no shell
    advice = "Check engine.container, and that the image is for this processor."
    raise BadInput(f"the image {asked.image} does not start: {' '.join(said[-3:]).rstrip('.')}.", advice)


def _succeeds(run: Run, argv: list[str]) -> bool:
    succeeded, _ = run(argv)
    return succeeded


def _engine_in(entrypoint: list[str], command_line: CommandLine) -> list[str] | None:
    """Its first words, where they are the engine's own command."""
    pattern = command_line.in_script.replace("{SPACE}", " ")
    for length in range(1, len(entrypoint) + 1):
        if re.fullmatch(rf"\S*?(?:{pattern})", " ".join(entrypoint[:length])):
            return entrypoint[:length]
    return None


def _setups(found: FoundImage) -> list[list[str]]:
    """What may set the image's environment up, the likeliest first."""
    if _is_bare_shell(found.entrypoint or found.command):
        return [_AFTER_BASHRC, []]
    if found.entrypoint:
        return [list(found.entrypoint), [], _AFTER_BASHRC]
    return [[], _AFTER_BASHRC]


def _is_bare_shell(words: Sequence[str]) -> bool:
    if not words:
        return False
    program, *arguments = words
    return os.path.basename(program) in ("sh", "bash") and all(word.startswith("-") for word in arguments)
