"""The flag records of one engine, and what they say of a whole config."""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tuner.core.config import Config, Difference, differences
from tuner.core.flags import Flag, Role
from tuner.core.json_keys import nested, setting

_NONE = "(?!)"


class FlagTable:
    def __init__(
        self,
        *flags: Flag,
        serving: str = _NONE,
        tuning: str = _NONE,
        neutral: str = _NONE,
        numerics: str = _NONE,
        speculation: str = _NONE,
    ) -> None:
        """The patterns match families of whole names.

        `serving` settings say where to listen or what to log: trials override them, and exports restore them.
        `tuning` variables change what is measured, so those of the user's shell join the baseline.
        `neutral` settings don't bear on what is measured, so a deployment may differ in them.
        `numerics` settings can change the output, as if each had a record with `changes_numerics`.
        `speculation` flags turn speculative decoding on, or adjust it.
        """
        self._families = {
            "serving": serving,
            "tuning": tuning,
            "neutral": neutral,
            "numerics": numerics,
            "speculation": speculation,
        }
        self._flags: dict[str, Flag] = {}
        for flag in flags:
            if flag.name in self._flags:
                raise ValueError(f"two records are named {flag.name}")
            is_in_family = self._is_in("numerics", flag.name)
            self._flags[flag.name] = replace(flag, changes_numerics=True) if is_in_family else flag
        self._unlisted = functools.lru_cache(maxsize=4096)(self._from_its_name)

    def __iter__(self) -> Iterator[Flag]:
        return iter(self._flags.values())

    def __getitem__(self, name: str) -> Flag:
        """Of a name that has no record, only the name tells. A JSON key has its flag's prior."""
        return self._flags.get(name) or self._unlisted(name)

    def __or__(self, other: "FlagTable") -> "FlagTable":
        families = {name: f"{own}|{other._families[name]}" for name, own in self._families.items()}
        return FlagTable(*self, *other, **families)

    def long_name(self, typed: str) -> str:
        return next((flag.name for flag in self if typed in flag.short), typed)

    def named_for(self, role: Role) -> str:
        """Empty where there is no such flag."""
        return next((flag.name for flag in self if flag.role == role), "")

    def value_for(self, role: Role, flags: Mapping[str, Any]) -> Any:
        """None where it is not set, or there is no such flag."""
        return setting(flags, self.named_for(role))

    def is_serving(self, name: str) -> bool:
        return self._is_in("serving", name)

    def is_neutral(self, name: str) -> bool:
        return self._is_in("neutral", name)

    def is_tuning_variable(self, name: str) -> bool:
        return not self.is_serving(name) and self._is_in("tuning", name)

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

    def shifts_defaults(self, config: Config) -> bool:
        """Whether the flags that it leaves out may not have their usual defaults."""
        return any(self[name].shifts_defaults for name in config.flags)

    def speculates(self, config: Config) -> bool:
        return any(self._is_in("speculation", name) for name in config.flags)

    def has_real_weights(self, config: Config) -> bool:
        """Random ones are as fast, but their output means nothing."""
        switches = (flag for flag in self if flag.random_weights_value)
        return all(config.flags.get(flag.name) != flag.random_weights_value for flag in switches)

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

    def _is_in(self, family: str, name: str) -> bool:
        return re.fullmatch(self._families[family], name) is not None

    def _from_its_name(self, name: str) -> Flag:
        flag = Flag(name, changes_numerics=self._is_in("numerics", name))
        if "." not in name:
            return flag
        head = self[name.partition(".")[0]]
        return replace(flag, prior=head.prior, extends_context=head.extends_context)
