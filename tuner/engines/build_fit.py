"""Fits a spec's baseline and search to the flags of one build."""

from dataclasses import dataclass
from typing import Any

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.engines.build import Build
from tuner.engines.command_line import Setting
from tuner.engines.registry import ENGINES
from tuner.engines.translation import Translator, UnknownFlag, distinct
from tuner.spec.domains import Domain, Range
from tuner.spec.schema import Search, Spec
from tuner.spec.tries import Try


@dataclass
class Fitted:
    config: Config
    search: Search | None
    pins: list[str]
    notes: list[str]


def fit_to_build(spec: Spec, config: Config, build: Build, rope_theta: float | None = None) -> Fitted:
    """Raises BadInput for a flag that the build lacks and that has no known successor."""
    fitting = _Fitting(spec, build, Translator(ENGINES[build.kind], build.flags, rope_theta))
    baseline = fitting.baseline(config)
    search = fitting.search(spec.search) if spec.search else None
    if fitting.refusals:
        escape = "If the engine's help only hides a flag, set engine.check_flags: false."
        raise BadInput("\n".join([*dict.fromkeys(fitting.refusals), escape]))
    pins = [fitting.renamed.get(name, name) for name in spec.engine.pin]
    return Fitted(baseline, search, pins, [f"{note}." for note in dict.fromkeys(fitting.notes) if note])


class _Fitting:
    def __init__(self, spec: Spec, build: Build, translator: Translator) -> None:
        self._spec, self._build, self._translator = spec, build, translator
        self.notes: list[str] = []
        self.refusals: list[str] = []
        self.renamed: dict[str, str] = {}

    def baseline(self, config: Config) -> Config:
        flags: dict[str, Any] = {}
        env: dict[str, Any] = {}
        # Variables first, since a flag outranks the variable that it replaced.
        for is_variable, settings in ((True, config.env), (False, config.flags)):
            for name, value in settings.items():
                new = self._translate("engine", name, value, is_variable)
                target = env if new.is_variable else flags
                if isinstance(new.value, dict) and isinstance(target.get(new.name), dict):
                    target[new.name] = target[new.name] | new.value
                elif new.value is not None:
                    target[new.name] = new.value
        return Config(flags=flags, env=env)

    def search(self, search: Search) -> Search:
        flags: dict[str, Domain] = {}
        env: dict[str, Domain] = {}
        for is_variable, domains in ((True, search.env), (False, search.flags)):
            for name, domain in domains.items():
                values = [domain.low] if isinstance(domain, Range) else domain
                new = [self._translate("search", name, value, is_variable) for value in values]
                choices = distinct([each.value for each in new])
                if choices != [None] or values == [None]:
                    target = env if new[0].is_variable else flags
                    target[new[0].name] = domain if isinstance(domain, Range) else choices
        tries = list(map(self._try, search.tries))
        return search.model_copy(update={"env": env, "flags": flags, "tries": tries})

    def _try(self, asked: Try) -> Try:
        flags: dict[str, Any] = {}
        env: dict[str, Any] = {}
        for is_variable, settings in ((True, asked.env), (False, asked.flags)):
            for name, value in settings.items():
                new = self._translate("search", name, value, is_variable, key="try")
                target = env if new.is_variable else flags
                target[new.name] = new.value
        return asked.model_copy(update={"env": env, "flags": flags})

    def _translate(
        self, section: str, name: str, value: Any, is_variable: bool, key: str = "flags"
    ) -> Setting:
        try:
            new = (self._translator.variable if is_variable else self._translator.flag)(name, value)
        except UnknownFlag as unknown:
            if name in self._spec.origin.outdated_flags:
                self.notes.append(f"--{name} is left out: this build lacks it, and no successor is known")
            else:
                location: tuple[str, ...] = (section, key, name)
                message = f"{self._build.kind} {self._build.version} {unknown}"
                if key != "flags":  # an entry of a list has no place of its own
                    location, message = (section, key), f"{name}: {message}"
                self.refusals.append(str(self._spec.error(location, message)))
            return Setting(name, None)
        self.notes.append(new.note)
        self.renamed[name] = new.name
        return new
