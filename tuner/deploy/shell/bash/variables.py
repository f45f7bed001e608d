"""A shell's variables and arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tuner.deploy.shell.bash.unknown import unknown

Array = Mapping[int | str, str]
Value = str | Array | None  # None where the script has unset it


@dataclass
class Variables:
    """A name that is not among `values` may still be set from outside."""

    values: dict[str, Value] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)
    arguments: list[str] | None = None  # None where they are not known
    exports_all: bool = False

    def copy(self) -> "Variables":
        return replace(
            self, values=dict(self.values), exported=set(self.exported), associative=set(self.associative)
        )

    def set(self, name: str, value: Value) -> None:
        old = self.values.get(name)
        if isinstance(old, Mapping) and isinstance(value, str):
            value = {**old, 0: value}
        self.values[name] = value
        if self.exports_all:
            self.exported.add(name)

    def unset(self, name: str) -> None:
        self.values[name] = None
        self.exported.discard(name)

    def array(self, name: str) -> Array:
        value = self.values.get(name)
        return {0: value} if isinstance(value, str) else value or {}

    def text(self, name: str) -> str:
        return self.array(name).get(0, "") if name in self.values else from_outside(name)

    @property
    def environment(self) -> dict[str, str]:
        return {n: value for n, value in self.values.items() if n in self.exported and isinstance(value, str)}


def from_outside(name: str) -> str:
    if name.isdigit():
        name = f"ARGUMENT_{name}"
    return unknown(f"${{{name}}}")
