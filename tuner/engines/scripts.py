"""Configs as shell text. Everything is quoted, and only `${NAME}` references expand."""

import os
import shlex

from tuner.core.config import Config
from tuner.core.secrets import REFERENCE
from tuner.engines.build import Build
from tuner.engines.command import command_groups


def home_relative(text: str) -> str:
    home = os.path.expanduser("~")
    return "~" + text.removeprefix(home) if home != "/" and text.startswith(home + "/") else text


def home_expanded(text: str) -> str:
    return os.path.expanduser(text) if text.startswith("~/") else text


def shell_word(text: str) -> str:
    pieces = enumerate(REFERENCE.split(text))  # plain text and the names of references, in turn
    quoted = (f'"${{{p}:?export it first}}"' if n % 2 else shlex.quote(p) for n, p in pieces if p)
    return "".join(quoted) or "''"


def shell_path(path: str) -> str:
    """From the home folder where it lies there, so that it holds for another user too."""
    relative = home_relative(path)
    return shell_word(path) if relative == path else "~/" + shell_word(relative.removeprefix("~/"))


def assignments(config: Config) -> list[str]:
    return [f"{name}={shell_word(value)}" for name, value in config.env.items()]


def shell_groups(build: Build, model: str, config: Config) -> list[str]:
    """The program with its model, then each flag."""
    words = command_groups(build.kind, build.command, model, config.flags)
    groups = [[shell_word(word) for word in group] for group in words]
    groups[0][0] = shell_path(build.command[0])
    return [" ".join(group) for group in groups]
