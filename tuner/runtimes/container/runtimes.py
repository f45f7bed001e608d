"""Which runtime starts an image."""

from collections.abc import Callable

from tuner.core.channel import Channel
from tuner.core.errors import BadInput, TunerError
from tuner.runtimes.container.apptainer import ApptainerRuntime, is_file_image
from tuner.runtimes.container.docker import DockerRuntime
from tuner.runtimes.kubernetes.runtime import KubernetesRuntime
from tuner.runtimes.runtime import ContainerRuntime
from tuner.spec.container import ContainerSection

# By `engine.container.runtime`. Each is made from that name, the image and the section.
CONTAINER_RUNTIMES: dict[str, Callable[[str, str, ContainerSection], ContainerRuntime]] = {
    "docker": DockerRuntime,
    "podman": DockerRuntime,
    "apptainer": ApptainerRuntime,
    "kubernetes": KubernetesRuntime,
}


def runtime_named(program: str, image: str, container: ContainerSection) -> ContainerRuntime:
    return CONTAINER_RUNTIMES[program](program, image, container)


def installed_runtimes(
    image: str, container: ContainerSection, search_path: str | None
) -> list[ContainerRuntime]:
    wanted = _wanted_programs(image, container)
    runtimes = [runtime_named(program, image, container) for program in wanted]
    if found := [runtime for runtime in runtimes if runtime.is_installed(search_path)]:
        return found
    raise BadInput(f"engine.image needs {' or '.join(wanted)}, and there is none on PATH. Install one.")


def _wanted_programs(image: str, container: ContainerSection) -> list[str]:
    if container.runtime:
        return [container.runtime]
    return ["apptainer"] if is_file_image(image) else ["docker", "podman", "apptainer"]


def working_runtime(channel: Channel, image: str, container: ContainerSection) -> ContainerRuntime:
    """The first that answers. Podman's hosts often have a Docker client with no daemon."""
    problems: list[TunerError] = []
    for runtime in installed_runtimes(image, container, channel.environ.get("PATH")):
        try:
            runtime.check(channel)
        except TunerError as problem:
            problems.append(problem)
        else:
            return runtime
    raise problems[0]
