"""The configs that a study may launch."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tuner.core.config import Config, differences
from tuner.core.flags import CHECKPOINT, Flag, count_in
from tuner.core.json_keys import head_of, nested, setting
from tuner.core.launch import Launch
from tuner.engines.memory import AS_COMPUTED
from tuner.search.dimension import OUTSIDE, Dimension, as_parameter
from tuner.search.screen import Screen
from tuner.spec.domains import extremes
from tuner.storage.definition import StudyDefinition

Parameters = dict[str, Any]
Accepts = Callable[[Parameters], bool]  # whether they may be launched next
_DRAWS = 300
_LARGEST_ENUMERATED = 200_000


class Space:
    def __init__(self, definition: StudyDefinition) -> None:
        search = definition.search
        self.baseline, self.flags = definition.baseline, definition.flags
        self.dimensions = [
            *(
                Dimension(self.flags[name], domain, is_variable=False)
                for name, domain in search.flags.items()
            ),
            *(Dimension(self.flags[name], domain, is_variable=True) for name, domain in search.env.items()),
        ]
        self.distributions = {dimension.key: dimension.distribution() for dimension in self.dimensions}
        self.size = math.prod(dimension.size for dimension in self.dimensions)
        self.guesses = [{k: as_parameter(v) for k, v in guess.items()} for guess in search.first_guesses]
        self.capacities: Sequence[int] | None = None  # of the nodes that are left
        self.correction = AS_COMPUTED
        self.screen = Screen(self)  # a study that runs gives it the engine's answers
        self._definition = definition
        self._own = self.baseline.flags | self.baseline.env
        levers = [self.flags[name] for name in search.levers]
        self._implying = [flag for flag in levers if flag.implies]
        self._conditional = [flag for flag in levers if flag.only_if and not self._is_users_exception(flag)]
        self._json_levers = {head_of(name) for name in search.levers if "." in name}
        written = (name for name in (*self.baseline.flags, *search.flags) if name not in search.levers)
        self._dotted = {head_of(name) for name in written if "." in name}

    @property
    def size_with_baseline(self) -> float:
        return self.size if self.expresses(self.baseline) else self.size + 1

    def config(self, parameters: Mapping[str, Any]) -> Config:
        """The baseline with these parameters in place of its own settings, and with what they imply."""
        flags, env = self._settings_for(parameters)
        self._reconcile(flags, env)
        return self._completed(flags, env)

    def _settings_for(self, parameters: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The flags and the variables. None stands for one of the baseline's that is taken away."""
        flags: dict[str, Any] = dict(self.baseline.flags)
        env: dict[str, Any] = dict(self.baseline.env)
        for dimension in self.dimensions:
            if dimension.key in parameters:
                settings = env if dimension.is_variable else flags
                value = dimension.value(parameters[dimension.key])
                if value is not None or setting(settings, dimension.name) is not None:
                    settings[dimension.name] = value
        return flags, env

    def _completed(self, flags: dict[str, Any], env: dict[str, Any]) -> Config:
        """With what the engine needs beside these settings, and laid over its nodes."""
        study = self._definition
        flags = nested(flags, self._dotted)
        if CHECKPOINT in flags:
            flags = {
                name: value
                for name, value in flags.items()
                if not self.flags[name].of_checkpoint or name in study.search.flags
            }
        env = {name: value for name, value in env.items() if value is not None}
        config = Config(flags=flags | study.engine.space.implied_flags(study, flags), env=env)
        return self._spread(config) if study.capacities else config

    def _spread(self, config: Config) -> Config:
        """The baseline's layout keeps the baseline's nodes, and a spec may pin or search their number."""
        study = self._definition
        widths = (flag.name for flag in self.flags if flag.multiplies_devices)
        is_alike = all(count_in(config.flags, name) == count_in(self.baseline.flags, name) for name in widths)
        chosen = {*study.search.flags, *study.spec.get("engine", {}).get("pin", ())}
        if is_alike or study.engine.flags.named_for("nodes") in chosen:
            return config
        return study.engine.ranks.spread(config, study.device, study.capacities)

    def _reconcile(self, flags: dict[str, Any], env: dict[str, Any]) -> None:
        """Leaves out each lever that would do nothing, or fail, and gives the others what they need."""
        for flag in self._conditional:
            settings = env if flag.name in env else flags
            while settings.get(flag.name) is not None and not self._applies(flag, flags | env):
                settings[flag.name] = self._next_lower(flag.name, settings[flag.name])
        for flag in self._implying:
            value = (env if flag.name in env else flags).get(flag.name)
            if flag.implies and value not in (None, setting(self._own, flag.name)):
                for name, needed in flag.implies(value).items():
                    settings = env if name.isupper() else flags
                    settings[name] = needed

    def _applies(self, flag: Flag, settings: dict[str, Any]) -> bool:
        return flag.only_if is None or bool(flag.only_if(self._definition, settings))

    def _next_lower(self, name: str, value: Any) -> int | None:
        """A count that is too large for a config gives way to a smaller one."""
        choices = extremes(self._definition.search.flags.get(name, [])) if type(value) is int else []
        return max((choice for choice in choices if type(choice) is int and choice < value), default=None)

    def _is_users_exception(self, flag: Flag) -> bool:
        """The baseline sets it where its record would not, and may know better."""
        return setting(self._own, flag.name) is not None and not self._applies(flag, self._own)

    def parameters(self, config: Config) -> Parameters:
        """Leaves out settings that the space can't express, such as a baseline's engine defaults."""
        found = {dimension.key: dimension.parameter_of(config) for dimension in self.dimensions}
        return {key: parameter for key, parameter in found.items() if parameter is not OUTSIDE}

    def expresses(self, config: Config) -> bool:
        """Whether it has a parameter for each searched setting of the config."""
        return len(self.parameters(config)) == len(self.dimensions)

    def contains(self, config: Config) -> bool:
        """Whether today's spec allows a config that an earlier one may have launched."""
        if not self._definition.has_room_for(config):
            return False
        is_baseline = self.flags.identity(config) == self.flags.identity(self.baseline)
        return is_baseline or self._offers_each_setting(config) or self._has_only_changes_of_a_try(config)

    def _offers_each_setting(self, config: Config) -> bool:
        """Each is as the config's parameters choose it or imply it, or is a JSON lever left to the engine."""
        parameters = self.parameters(config)
        own = self._as_the_engine_reads(config)
        implied = self._as_the_engine_reads(self.config(parameters))
        if own == implied:
            return True
        chosen = self._as_the_engine_reads(self._completed(*self._settings_for(parameters)))
        return all(
            each.new == chosen.get(each.name) or (each.new is None and each.name in self._json_levers)
            for each in differences(implied, own)
        )

    def _as_the_engine_reads(self, config: Config) -> dict[str, Any]:
        return nested(self.flags.without_defaults(config.flags)) | config.env

    def _has_only_changes_of_a_try(self, config: Config) -> bool:
        """Any of its changes may be taken away, to see what it is worth."""
        changes = self._definition.changes_in(config)
        tries = map(self._definition.changes_in, self._definition.search.tries)
        return any(all(change in of_a_try for change in changes) for of_a_try in tries)

    def allowed(self, launches: Sequence[Launch]) -> list[Launch]:
        """Those that measure a config of today's space."""
        return [each for each in launches if not each.is_only_scored and self.contains(each.config)]

    def untried(self, launches: Sequence[Launch]) -> dict[str, list[Any]]:
        """By setting, the choices that no trial had. Of a range, the ends that none came near."""
        configs = [launch.config for launch in launches if launch.counts]
        found = {dimension.name: dimension.untried(configs) for dimension in self.dimensions}
        return {name: values for name, values in found.items() if values}

    def is_launchable(self, config: Config) -> bool:
        engine = self._definition.engine
        is_refused = (
            self.flags.conflict(config) or engine.space.is_refused(config) or engine.ranks.problem(config)
        )
        return self.has_room_for(config) and not is_refused and not self.is_too_large(config)

    def is_too_large(self, config: Config) -> bool:
        return self._definition.engine.memory.surely_fails(self._definition, config, self.correction)

    def has_room_for(self, config: Config) -> bool:
        return self._definition.has_room_for(config, self.capacities)

    def draw(self, rng: random.Random) -> Parameters:
        return {dimension.key: dimension.draw(rng) for dimension in self.dimensions}

    def find(self, accepts: Accepts, rng: random.Random) -> Parameters | None:
        """Any accepted parameters. None means that the space has run out."""
        draws = (self.draw(rng) for _ in range(_DRAWS))
        return next(filter(accepts, itertools.chain(draws, self._everything(rng))), None)

    def _everything(self, rng: random.Random) -> Iterator[Parameters]:
        if self.size > _LARGEST_ENUMERATED:
            yield from (self.draw(rng) for _ in range(20 * _DRAWS))
            return
        columns = [[d.at(index) for index in range(int(d.size))] for d in self.dimensions]
        for row in itertools.product(*columns):
            yield dict(zip(self.distributions, row, strict=True))

    def distance(self, one: Config, other: Config) -> float:
        """From 0 for the same config to 1 where every setting is as different as it can be."""
        total = sum(dimension.distance(one, other) for dimension in self.dimensions)
        return total / max(1, len(self.dimensions))
