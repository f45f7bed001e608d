"""What stands before a program on its command line, such as `nohup`, `env A=1` or `systemd-run`."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# These leave how the server runs as it is.
_PLAIN = (
    "nohup exec time setsid stdbuf unbuffer env sudo timeout tini dumb-init gosu screen tmux python python3"
)
_WITH_AN_EFFECT = (
    "uv poetry pixi conda mamba micromamba numactl taskset nice ionice chrt prlimit systemd-run srun mpirun "
    "nsys ssh su runuser sbatch docker podman kubectl"
)
_KNOWN = frozenset(f"{_PLAIN} {_WITH_AN_EFFECT}".split())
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
        matter = ", ".join(f"`{name}`" for name in self.programs if name not in _PLAIN.split())
        return [f"It is started through {matter}, and trials are not."] if matter else []


def unwrapped(words: Sequence[str], env: Mapping[str, str]) -> Wrapped:
    found, before = Wrapped(dict(env)), ""
    for word in words:
        name = posixpath.basename(word)
        if name in _KNOWN or not found.programs:
            found.programs.append(name)
            found.is_known &= name in _KNOWN
        program = found.programs[-1]
        options = _SETS_A_VARIABLE.get(program, ())
        option, _, value = word.partition("=") if word.startswith("--") else (before, "", word)
        if program == "env" and (word in ("-i", "--ignore-environment") or option in ("-u", "--unset")):
            found.env = {n: v for n, v in found.env.items() if n != value and option in ("-u", "--unset")}
        elif option in options or ("" in options and not word.startswith("-")):
            pairs = value.split(",") if option == "--export" else [value]
            found.env |= {m[1]: m[2] for each in pairs if (m := re.fullmatch(r"(\w+)=(.*)", each, re.DOTALL))}
        before = word
    return found
