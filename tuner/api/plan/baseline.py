"""The spec's flags as a run would pass them, as far as that can be told without the engine's help."""

from collections.abc import Mapping
from typing import Any

from tuner.core import secrets
from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.engines.build_fit import fit_to_build
from tuner.engines.catalog import Option, long_name, nearest, switch_turned_off_by
from tuner.engines.defaults import Defaults
from tuner.engines.engine import Engine
from tuner.spec.document import Bare
from tuner.spec.schema import Spec
from tuner.spec.settings import flag_value
from tuner.storage.definition import StudyDefinition


def canonical(engine: Engine, typed: str, value: Any) -> tuple[str, Any]:
    known = engine.command_line.known_flags
    if switch := switch_turned_off_by(typed, known):
        return switch, None if value is None else not value
    head, dot, keys = typed.partition(".")
    name = long_name(head, known, abbreviates=engine.command_line.abbreviates)
    if name and isinstance(value, bool) and known[name].takes_on_off:
        value = "on" if value else "off"
    return (name or head) + dot + keys, value


def unknown_flags(engine: Engine, spec: Spec) -> list[str]:
    """A warning for each that no known release has."""
    known, warnings = engine.command_line.known_flags, []
    for typed in dict.fromkeys([*spec.engine.flags, *(spec.search.flags if spec.search else ())]):
        head = canonical(engine, typed, None)[0].partition(".")[0]
        if known and head not in known and spec.engine.check_flags:
            advice = f"{nearest(head, known, engine.flags)}`tuner doctor SPEC` asks your engine."
            warnings.append(f"--{head} is no flag known here. {advice}")
    return warnings


def translated(
    spec: Spec, config: Config, study: StudyDefinition, defaults: Defaults
) -> tuple[Config, list[str]]:
    """With what to warn of. Only the engine, or the memory of that very release, tells which flags it has."""
    version, known = study.build.version, study.engine.command_line.known_flags
    is_that_release = version.split(".")[:2] == defaults.release.split(".")[:2]
    if not (spec.engine.check_flags and version and (defaults.source == "engine" or is_that_release)):
        return config, []
    catalog = {name: known.get(name, Option()) for name in defaults.values if "." not in name}
    build, alone = study.build.model_copy(update={"flags": catalog}), spec.model_copy(update={"search": None})
    try:
        fitted = fit_to_build(alone, config, build, study.checkpoint.rope_theta)
    except BadInput as error:
        return config, str(error).splitlines()[:-1]  # the last line is of a run
    return fitted.config, fitted.notes


def with_sizes_resolved(study: StudyDefinition, referenced: Mapping[str, str]) -> Config:
    """The baseline, with the value of each reference that bears on its memory."""
    flags = dict(study.baseline.flags)
    for name, value in flags.items():
        is_a_size = study.flags[name].is_numeric or study.flags[name].changes_memory
        if is_a_size and isinstance(value, str) and secrets.references(value):
            flags[name] = flag_value(study.flags, name, Bare(secrets.resolve(value, referenced)))
    return Config(flags=flags, env=study.baseline.env)
