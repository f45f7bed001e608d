"""The container that a command line of Docker, Podman or Apptainer starts."""

import re
from collections.abc import Iterable, Mapping

from tuner.spec.docker_run import DockerRun, read_docker_run

_LONG = {"-B": "--bind", "-e": "--cleanenv", "-C": "--containall", "-H": "--home", "-o": "--overlay"}
_LONG |= {"-W": "--workdir", "-S": "--scratch", "-c": "--contain", "-f": "--fakeroot", "-w": "--writable"}
_TAKES_A_VALUE = re.compile(
    r"--(bind|mount|env(-file)?|pwd|cwd|home|overlay|workdir|scratch|hostname|network(-args)?|app|dns|no-mount"
    r"|cpus|cpuset-\w+|memory(-\w+)?|security|(add|drop)-caps)"
)
_PASSED_IN = re.compile(r"(?:APPTAINER|SINGULARITY)ENV_(\w+)")
_OF_APPTAINER = ("APPTAINER", "SINGULARITY")


def container_of(
    program: re.Match[str], words: Iterable[str], known: Mapping[str, str], env: Mapping[str, str]
) -> DockerRun:
    """`known` has all of the calling shell's variables, and `env` those that it exports."""
    if program["apptainer"]:
        return _read_apptainer(words, env, has_instance="instance" in program[0])
    container = read_docker_run(words)
    # `-e NAME` passes the shell's own.
    container.env |= {
        n: known[n] for n, value in container.env.items() if value == f"${{{n}}}" and n in known
    }
    container.container |= {"runtime": "podman"} if "podman " in program[0] else {}
    return container


def _read_apptainer(words: Iterable[str], outer: Mapping[str, str], *, has_instance: bool) -> DockerRun:
    found, rest = DockerRun(container={"runtime": "apptainer"}), iter(words)
    options = [("--bind", value) for name, value in outer.items() if re.fullmatch(r"\w+_BIND(PATH)?", name)]
    for word in rest:
        if not word.startswith("-"):
            found.image, found.arguments = word.removeprefix("docker://"), list(rest)[has_instance:]
            break
        option, equals, value = word.partition("=")
        option = _LONG.get(option, option)
        options.append(
            (option, value if equals else next(rest, "") if _TAKES_A_VALUE.fullmatch(option) else "")
        )
    is_clean = any(option in ("--cleanenv", "--containall") for option, _ in options)
    found.env = {} if is_clean else {n: v for n, v in outer.items() if not n.startswith(_OF_APPTAINER)}
    found.env |= {inside[1]: value for name, value in outer.items() if (inside := _PASSED_IN.fullmatch(name))}
    for option, value in options:
        if option == "--bind":
            found.add(
                ("--volume", each if ":" in each else f"{each}:{each}") for each in value.split(",") if each
            )
        elif option == "--env":
            found.add(("--env", each) for each in re.split(r",(?=\w+=)", value))
        elif option not in ("--nv", "--rocm", "--cleanenv"):  # a trial gets these anyway
            found.add([(option, value or None)])
    return found
