"""What an engine does with the flags that a config leaves out."""

from collections.abc import Mapping
from typing import Any, Literal

from tuner.core.record import Record

# `help` is what is remembered, but for the values that the engine's help states.
DefaultsSource = Literal["engine", "help", "remembered", "none"]


class Defaults(Record):
    source: DefaultsSource = "none"
    release: str = ""  # that is remembered
    is_outdated: bool = False  # the engine is newer than any release that is
    why_no_answer: str = ""  # where the engine was asked
    # Each flag, and each key of a JSON flag, that the build has. None where it is unset or not known.
    values: dict[str, Any] = {}

    def has(self, name: str) -> bool:
        return name in self.values

    def of(self, name: str) -> Any:
        return self.values.get(name)

    def updated(self, values: Mapping[str, Any]) -> "Defaults":
        return self.model_copy(update={"values": self.values | dict(values)})

    def only_known(self) -> "Defaults":
        return self.model_copy(update={"values": {n: v for n, v in self.values.items() if v is not None}})
