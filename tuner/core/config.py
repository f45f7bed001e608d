"""A config, and how two of them differ."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tuner.core.record import Record


class Difference(NamedTuple):
    """None stands for a setting that is left out."""

    name: str
    old: Any
    new: Any


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Difference]:
    """Each setting that is not the same in both, those of `new` first."""
    names = dict.fromkeys([*new, *old])
    return [
        Difference(name, old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)
    ]


class Config(Record):
    """What one launch is given. A secret stands in it as `${NAME}`."""

    flags: dict[str, Any] = {}
    env: dict[str, str] = {}

    @property
    def settings(self) -> dict[str, Any]:
        """Its flags and its variables, by name."""
        return self.flags | self.env

    def changes_from(self, old: "Config") -> list[Difference]:
        """As they are written. `FlagTable.changes` knows too that a default is no change."""
        return differences(old.settings, self.settings)
