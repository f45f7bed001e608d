"""Gets an image onto a node, and finds how the engine is started inside it."""

import os
import re
from collections.abc import Iterator

from tuner.core.channel import Channel
from tuner.core.errors import BadInput
from tuner.core.secrets import resolve
from tuner.engines.build import Image
from tuner.engines.command_line import CommandLine, Run
from tuner.engines.named_files import files_named
from tuner.runtimes.container.image import FoundImage
from tuner.runtimes.container.runtimes import ensure_image, runtime_named, working_runtime
from tuner.runtimes.native.runtime import NativeRuntime
from tuner.runtimes.runtime import Runtime
from tuner.spec.container import ContainerSection, Volume
from tuner.spec.schema import EngineSection

# Vendors' images set their toolkit up in .bashrc, which only an interactive shell reads.
_AFTER_BASHRC = ["bash", "-ic", 'exec "$@"', "bash"]
_FOUND, _STARTED = "tuner-found", "tuner-started"


def runtime_of(image: Image | None) -> Runtime:
    if image is None:
        return NativeRuntime()
    # By its digest, since a tag may move to another image in mid-run.
    exact = image.name if image.runtime == "apptainer" else image.digest
    return runtime_named(image.runtime, exact, image.container)


def prepare_image(
    channel: Channel, asked: EngineSection, referenced: dict[str, str], *, may_pull: bool = True
) -> tuple[Image, FoundImage]:
    name, given = resolve([asked.image, asked.container.model_dump()], referenced)
    # Only exports read the ports, so references in them stay unresolved.
    container = ContainerSection.model_validate(given | {"ports": asked.container.ports})
    for volume in map(Volume.read, container.volumes):
        # Docker would make an empty folder there, owned by root.
        if volume.source.startswith(("/", ".", "~")) and not os.path.exists(volume.source):
            raise BadInput(f"engine.container.volumes: there is no {volume.source} on this host.")
        if os.path.isdir(os.path.join(channel.cwd or ".", volume.source)) and not os.path.isabs(
            volume.source
        ):
            raise BadInput(
                f"engine.container.volumes: {volume.source} would name a volume. Write ./{volume.source}."
            )
    runtime = working_runtime(channel, name, container)
    found = ensure_image(channel, runtime, may_pull=may_pull)
    known = {"digest": found.digest, "in_registry": found.in_registry, "runtime": runtime.program}
    files = [path for path in files_named(asked.flags) if os.path.exists(path)]
    return Image(name=name, container=container, host_files=files, **known), found


def start_inside(
    asked: EngineSection, found: FoundImage, command_line: CommandLine, run: Run
) -> tuple[list[str], list[str]]:
    """What sets the image's environment up and then runs its arguments, and the engine's command."""
    pattern = command_line.in_script.replace("{SPACE}", " ")
    entrypoint, usual = found.entrypoint, asked.command or list(command_line.program)
    starts = (entrypoint[:length] for length in range(1, len(entrypoint) + 1))
    own = next((words for words in starts if re.fullmatch(rf"\S*?(?:{pattern})", " ".join(words))), None)
    program, said = asked.command or own or usual, list[str]()
    for setup in [[]] if own else _setups(found):
        check = f'echo {_STARTED}; command -v "$0" && echo {_FOUND}'
        said = run([*setup, "sh", "-c", check, program[0]])[1]
        if _FOUND in said:
            return setup, program
        keeps_its_arguments = setup and setup == entrypoint and _STARTED not in said
        if keeps_its_arguments and not asked.command and run(["sh", "-c", "true"])[0]:
            return [], entrypoint  # a script around the engine
    if _STARTED in said:
        advice = "Name the program that starts the engine in it under engine.command."
        raise BadInput(f"there is no `{program[0]}` in the image {asked.image}.", advice)
    if own and run([own[0], "--version"])[0]:
        return [], program  # an image with no shell
    advice = "Check engine.container, and that the image is for this processor."
    raise BadInput(f"the image {asked.image} does not start: {' '.join(said[-3:]).rstrip('.')}.", advice)


def _setups(found: FoundImage) -> Iterator[list[str]]:
    default = found.entrypoint or found.command
    is_shell = (bool(default) and default[0].endswith(("/sh", "/bash"))) or default[:1] in (["sh"], ["bash"])
    is_bare_shell = is_shell and all(word.startswith("-") for word in default[1:])
    if found.entrypoint and not is_bare_shell:
        yield found.entrypoint
    yield from (_AFTER_BASHRC, []) if is_bare_shell else ([], _AFTER_BASHRC)
