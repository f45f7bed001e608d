"""The container that a command line of Docker, Podman or Apptainer starts."""

import re
from collections.abc import Iterable, Mapping

from tuner.deploy.shell.programs import Program, ProgramKind
from tuner.spec.docker_run import DockerRun, read_docker_run

_LONG_OPTIONS = {
    "-B": "--bind",
    "-C": "--containall",
    "-H": "--home",
    "-S": "--scratch",
    "-W": "--workdir",
    "-c": "--contain",
    "-e": "--cleanenv",
    "-f": "--fakeroot",
    "-o": "--overlay",
    "-w": "--writable",
}
_TAKES_A_VALUE = re.compile(
    r"--(bind|mount|env(-file)?|pwd|cwd|home|overlay|workdir|scratch|hostname|network(-args)?|app|dns|no-mount"
    r"|cpus|cpuset-\w+|memory(-\w+)?|security|(add|drop)-caps)"
)
_OF_APPTAINER = ("APPTAINER", "SINGULARITY")
_PASSED_IN = re.compile(r"(?:APPTAINER|SINGULARITY)ENV_(\w+)")
_OF_BINDS = re.compile(r"\w+_BIND(PATH)?")


def container_of(
    program: Program, words: Iterable[str], known: Mapping[str, str], env: Mapping[str, str]
) -> DockerRun:
    """`known` has all of the calling shell's variables, and `env` those that it exports."""
    if program.kind is ProgramKind.APPTAINER:
        return _read_apptainer(words, env, has_instance="instance" in program.text)
    container = read_docker_run(words)
    for name, value in container.env.items():
        if value == f"${{{name}}}" and name in known:  # `-e NAME` passes the shell's own
            container.env[name] = known[name]
    if "podman " in program.text:
        container.container["runtime"] = "podman"
    return container


def _read_apptainer(words: Iterable[str], outer: Mapping[str, str], *, has_instance: bool) -> DockerRun:
    found = DockerRun(container={"runtime": "apptainer"})
    options, rest = _apptainer_options(words)
    if rest:
        found.image = rest[0].removeprefix("docker://")
        found.arguments = rest[2:] if has_instance else rest[1:]
    is_clean = any(option in ("--cleanenv", "--containall") for option, _ in options)
    found.env = _inherited(outer, is_clean)
    binds = [("--bind", value) for name, value in outer.items() if _OF_BINDS.fullmatch(name)]
    for option, value in [*binds, *options]:
        if option == "--bind":
            paths = filter(None, value.split(","))
            found.add(("--volume", each if ":" in each else f"{each}:{each}") for each in paths)
        elif option == "--env":
            found.add(("--env", each) for each in re.split(r",(?=\w+=)", value))
        elif option not in ("--nv", "--rocm", "--cleanenv"):  # a trial gets these anyway
            found.add([(option, value or None)])
    return found


def _apptainer_options(words: Iterable[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each with its value, and then the words from the image on."""
    options: list[tuple[str, str]] = []
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            return options, [word, *rest]
        option, equals, value = word.partition("=")
        option = _LONG_OPTIONS.get(option, option)
        if not equals and _TAKES_A_VALUE.fullmatch(option):
            value = next(rest, "")
        options.append((option, value))
    return options, []


def _inherited(outer: Mapping[str, str], is_clean: bool) -> dict[str, str]:
    passed_in = {inside[1]: value for name, value in outer.items() if (inside := _PASSED_IN.fullmatch(name))}
    if is_clean:
        return passed_in
    return {name: value for name, value in outer.items() if not name.startswith(_OF_APPTAINER)} | passed_in
