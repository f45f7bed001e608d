"""How an engine is asked what a config means, without a launch. By default it can't be.

Its program reads a question from each line of its input, `{"topic", "arguments", "env"}`, where `env` holds
the variables to set or, with null, to unset. It prints `{"reply": ...}`, which holds a `Reply`.

    topic     arguments                          answer
    refusals  the words of single settings       for each, why its parser refuses them, or null
    config    the model and flags; the devices   a `Resolution`
    kernels   the same                           the kernels that it picks, by the flag that could name them
"""

from typing import Any, Protocol

from tuner.core.config import Config
from tuner.core.record import Record
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.engines.defaults import Defaults


class Reply(Record):
    answer: Any = None
    refusal: str | None = None  # the config would not start
    error: str | None = None  # why the engine can't tell, which says nothing against the config
    is_last: bool = False  # the program has ended


class Resolution(Record):
    settings: dict[str, Any]  # as in `Defaults.values`
    digest: str  # equal for configs that differ in nothing but variables and the flags that name kernels
    named_kernels: dict[str, Any] = {}  # the values of those flags
    compile_key: str  # equal for configs that share their compiled graphs


class Answers(Protocol):
    """An engine's, about the configs of one study. None is where it can't tell."""

    def refusal(self, config: Config) -> str | None: ...

    def resolution(self, config: Config) -> Resolution | None: ...

    def kernels(self, config: Config) -> dict[str, str] | None: ...

    def give_up(self, why: str) -> None:
        """From now on it can't tell anything."""


class Resolver:
    def program(self, build: Build) -> list[str] | None:
        return None

    def remembered(self, version: str, kind: DeviceKind) -> Defaults:
        """For when it does not answer, or is not there. An unknown version is taken for the newest."""
        return Defaults()
