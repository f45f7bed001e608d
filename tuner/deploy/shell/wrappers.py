"""What stands before a program on its command line, such as `nohup`, `env A=1` or `systemd-run`."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# These leave how the server runs as it is.
_PLAIN = (
    *("nohup", "exec", "time", "setsid", "stdbuf", "unbuffer", "env", "sudo", "timeout", "tini", "dumb-init"),
    *("gosu", "screen", "tmux", "python", "python3"),
)
_WITH_AN_EFFECT = (
    *("uv", "poetry", "pixi", "conda", "mamba", "micromamba"),
    *("numactl", "taskset", "nice", "ionice", "chrt", "prlimit", "systemd-run", "nsys"),
    *("srun", "sbatch", "mpirun", "ssh", "su", "runuser", "docker", "podman", "kubectl"),
)
_KNOWN = frozenset(_PLAIN + _WITH_AN_EFFECT)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
# The options by which each passes a variable on. "" is a bare NAME=VALUE.
_SETS_A_VARIABLE = {
    "env": ("",),
    "sudo": ("",),
    "systemd-run": ("-E", "--setenv"),
    "srun": ("--export",),
    "sbatch": ("--export",),
    "mpirun": ("-x",),
    **dict.fromkeys(("docker", "podman"), ("-e", "--env")),
}
# These take a whole command line as one word.
TAKE_A_SCRIPT = ("tmux", "ssh", "su", "runuser", "sbatch")


@dataclass
class Wrapped:
    env: dict[str, str]
    programs: list[str] = field(default_factory=list)
    is_known: bool = True

    @property
    def notes(self) -> list[str]:
        matter = ", ".join(f"`{name}`" for name in self.programs if name not in _PLAIN)
        return [f"It is started through {matter}, and trials are not."] if matter else []


def unwrapped(words: Sequence[str], env: Mapping[str, str]) -> Wrapped:
    found, before = Wrapped(dict(env)), ""
    for word in words:
        name = posixpath.basename(word)
        if name in _KNOWN or not found.programs:
            found.programs.append(name)
            found.is_known &= name in _KNOWN
        _change_environment(found.env, found.programs[-1], before, word)
        before = word
    return found


def _change_environment(env: dict[str, str], program: str, before: str, word: str) -> None:
    """As this word of the program's does, after the word before it."""
    option, value = before, word
    if word.startswith("--"):
        option, _, value = word.partition("=")
    options = _SETS_A_VARIABLE.get(program, ())
    if program == "env" and option in ("-u", "--unset"):
        env.pop(value, None)
    elif program == "env" and word in ("-i", "--ignore-environment"):
        env.clear()
    elif option in options or ("" in options and not word.startswith("-")):
        for each in value.split(",") if option == "--export" else [value]:
            if assignment := _ASSIGNMENT.fullmatch(each):
                env[assignment[1]] = assignment[2]
