"""The flag records of one engine, and what they say of a whole config."""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.core.config import Config, Difference, differences
from tuner.core.flags import Flag, Role
from tuner.core.json_keys import nested


class FlagTable:
    def __init__(
        self, *flags: Flag, serving: str = "(?!)", tuning: str = "(?!)", neutral: str = "(?!)"
    ) -> None:
        """The patterns match families of names.

        `serving` settings say where to listen or what to log: trials override them, and exports restore them.
        `tuning` variables change what is measured, so those of the user's shell join the baseline.
        `neutral` settings don't bear on what is measured, so a deployment may differ in them.
        """
        self._flags = {flag.name: flag for flag in flags}
        if twice := [flag.name for flag in flags if self._flags[flag.name] is not flag]:
            raise ValueError(f"two records are named {twice[0]}")
        self._serving, self._tuning, self._neutral = serving, tuning, neutral

    def __iter__(self) -> Iterator[Flag]:
        return iter(self._flags.values())

    def __getitem__(self, name: str) -> Flag:
        """Of a name that has no record, only the name tells. A JSON key has its flag's prior."""
        return self._flags.get(name) or _unlisted(name, self)

    def __or__(self, other: "FlagTable") -> "FlagTable":
        return FlagTable(
            *self,
            *other,
            serving=f"{self._serving}|{other._serving}",
            tuning=f"{self._tuning}|{other._tuning}",
            neutral=f"{self._neutral}|{other._neutral}",
        )

    def long_name(self, typed: str) -> str:
        return next((flag.name for flag in self if typed in flag.short), typed)

    def named_for(self, role: Role) -> str:
        """Empty where there is no such flag."""
        return next((flag.name for flag in self if flag.role == role), "")

    def is_serving(self, name: str) -> bool:
        return re.fullmatch(self._serving, name) is not None

    def is_neutral(self, name: str) -> bool:
        return re.fullmatch(self._neutral, name) is not None

    def is_tuning_variable(self, name: str) -> bool:
        return not self.is_serving(name) and re.fullmatch(self._tuning, name) is not None

    def measured_part(self, config: Config, *also_serving: str | None) -> Config:
        kept = [n for n in (*config.flags, *config.env) if not (self.is_serving(n) or n in also_serving)]
        flags, env = ({n: v for n, v in part.items() if n in kept} for part in (config.flags, config.env))
        return Config(flags=flags, env=env)

    def without_defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        changed = {name: value for name, value in flags.items() if value != self[name].default}
        return {name: int(v) if isinstance(v, float) and v.is_integer() else v for name, v in changed.items()}

    def identity(self, config: Config) -> str:
        """Equal for two configs that the engine can't tell apart."""
        return json.dumps([nested(self.without_defaults(config.flags)), config.env], sort_keys=True)

    def changes(self, config: Config, baseline: Config) -> list[Difference]:
        """Writing out a default is no change."""
        old = self.without_defaults(baseline.flags) | baseline.env
        return differences(old, self.without_defaults(config.flags) | config.env)

    def count_changes(self, config: Config, baseline: Config) -> int:
        """The keys of one JSON flag count as one."""
        old = nested(self.without_defaults(baseline.flags)) | baseline.env
        return len(differences(old, nested(self.without_defaults(config.flags)) | config.env))

    def changed_numerics(self, config: Config, baseline: Config) -> list[Difference]:
        return differences(self.numerics(baseline), self.numerics(config))

    def device_count(self, config: Config) -> int:
        return math.prod(int(value) for name, value in config.flags.items() if self[name].multiplies_devices)

    def conflict(self, config: Config) -> str | None:
        """Why every version rejects these flags or cuts one down, so that a launch would be wasted."""
        for name, value in config.flags.items():
            least = config.flags.get(other) if (other := self[name].at_least) else None
            if isinstance(value, int) and isinstance(least, int) and value < least:
                return f"{name} must be at least {other}."
        return None

    def is_lossy(self, config: Config, baseline: Config) -> bool:
        """Whether it quantizes something that the baseline does not."""
        own, settings = baseline.flags | baseline.env, (config.flags | config.env).items()
        return any(self[n].quantizes and v not in (*self[n].lossless_values, own.get(n)) for n, v in settings)

    def taken_away(self, config: Config, baseline: Config) -> list[str]:
        """What clients lose by it, a sentence for each setting."""
        changed = (n for n, v in self.without_defaults(config.flags).items() if v != baseline.flags.get(n))
        return [f"With {name}, {self[name].takes_away}." for name in changed if self[name].takes_away]

    def extends_context(self, config: Config) -> bool:
        """Whether it may reach past the context that the model states."""
        return any(self[name].extends_context for name in (*config.flags, *config.env))

    def numerics(self, config: Config) -> dict[str, Any]:
        """The settings that can change what the model says."""
        return dict(self._numerics_in(nested(config.flags) | config.env))

    def numerics_key(self, config: Config) -> str:
        """Equal for two configs that compute alike, and so share one quality score."""
        return json.dumps(self.numerics(config), sort_keys=True)

    def _numerics_in(self, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in settings.items():
            if not self[name].can_change_output and isinstance(value, dict):
                yield from self._numerics_in({f"{name}.{key}": each for key, each in value.items()})
            elif self[name].can_change_output and value not in (None, self[name].default):
                yield name, value

    def positive_form(self, flags: dict[str, Any]) -> dict[str, Any]:
        """The flags with no false in them, since some versions drop a false in a config file silently."""
        positive = {}
        for name, value in flags.items():
            if value is not False or "." in name:
                positive[name] = value
            elif self[name].default is not False:  # else it may have no --no- form
                positive[f"no-{name}"] = True
        return positive


@functools.lru_cache(maxsize=4096)
def _unlisted(name: str, table: FlagTable) -> Flag:
    if "." not in name:
        return Flag(name)
    head = table[name.partition(".")[0]]
    return Flag(name, prior=head.prior, extends_context=head.extends_context)
