"""Carries one setting over to the build that is installed: its name for it, or none if it is gone."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.engines.catalog import Catalog, Option, long_name, nearest, switch_turned_off_by
from tuner.engines.command_line import Setting
from tuner.engines.engine import Engine
from tuner.spec.document import Bare
from tuner.spec.settings import flag_value


class UnknownFlag(ValueError):
    pass


@dataclass(frozen=True)
class Translator:
    engine: Engine
    catalog: Catalog  # empty where the engine did not list its flags, and then nothing changes
    rope_theta: float | None = None

    def variable(self, name: str, value: Any) -> Setting:
        for flag in self.engine.flags:
            if name == flag.former_variable and flag.name in self.catalog:
                return Setting(flag.name, value, note=f"{name} is passed as --{flag.name}, which replaced it")
            if name == flag.variable:
                meant = self.flag(
                    flag.name,
                    None if value is None else flag_value(self.engine.flags, flag.name, Bare(value)),
                )
                return replace(meant, note=f"{name} is passed as --{meant.name}, which it stands for")
        return Setting(name, value, is_variable=True)

    def flag(self, typed: str, value: Any) -> Setting:
        head, dot, keys = typed.partition(".")
        if not self.catalog:
            return Setting(typed, value)
        switch = switch_turned_off_by(typed, self.catalog)
        if switch and self.catalog[switch].has_negative and not self.engine.flags[typed].removed:
            return self.flag(switch, None if value is None else not value)
        if head not in self.catalog and (replaced := self._replaced(typed, value)):
            return replaced
        abbreviates = self.engine.command_line.abbreviates
        name = long_name(head, self.catalog, abbreviates=abbreviates) or self._other_name(head)
        if name is None:
            suggestion = nearest(head, self.catalog, self.engine.flags)
            raise UnknownFlag(f"has no flag --{head}. {suggestion}".rstrip())
        if dot:
            return Setting(f"{name}.{keys}", value)
        meant = _in_its_form(value, self.catalog[name])
        note = f"--{typed} is passed as --{name}"
        if value is not None and meant is not None and type(meant) is not type(value):
            note += f"{'' if meant is True else f' {meant}'}, as this build wants it"
        elif typed in (name, *self.catalog[name].aliases):
            note = ""
        return Setting(name, meant, note=note)

    def _other_name(self, name: str) -> str | None:
        spellings = ((flag.name, *flag.synonyms) for flag in self.engine.flags)
        others = (other for same in spellings if name in same for other in same)
        return next((other for other in others if other in self.catalog), None)

    def _replaced(self, name: str, value: Any) -> Setting | None:
        flag = self.engine.flags[name]
        if flag.removed:
            note = f"--{name} is left out, since this build lacks it: {flag.removed}"
            return Setting(name, None, note=note)
        if flag.former_variable:
            note = f"--{name} is passed as {flag.former_variable}, since this build is older than the flag"
            return Setting(flag.former_variable, value, is_variable=True, note=note)
        return self.engine.command_line.replacement(name, value, self.catalog, self.rope_theta)


def _in_its_form(value: Any, flag: Option) -> Any:
    if isinstance(value, bool) and flag.takes_on_off:
        return "on" if value else "off"
    if flag.values != "none":
        return value
    value = {"on": True, "off": False, "auto": None}.get(value, value) if isinstance(value, str) else value
    # A switch that has only one form is the other way by default.
    is_default = (value is True and not flag.has_positive) or (value is False and not flag.has_negative)
    return None if is_default else value


def distinct(values: list[Any]) -> list[Any]:
    """In their order. They may be lists or mappings, which a set can't hold."""
    return [value for index, value in enumerate(values) if value not in values[:index]]
