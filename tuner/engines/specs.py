"""Loads a spec, and checks it against the flags of the engine that it names."""

from collections.abc import Mapping
from typing import Any

from tuner.engines.registry import ENGINES
from tuner.spec.document import Document
from tuner.spec.engine_rules import EngineChoice, EngineRules
from tuner.spec.loading import SpecSource, read_spec
from tuner.spec.schema import EngineSection, Spec


def load_spec(source: SpecSource | Document, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Reads and checks a spec. `overrides` maps dotted keys, such as `budget.trials`, to new values."""
    return read_spec(source, overrides or {}, _rules())


def as_loaded(spec: Spec | SpecSource) -> Spec:
    if not isinstance(spec, Spec):
        return load_spec(spec)
    if spec.origin.folder is None:  # it was constructed, and has not met its engine yet
        return load_spec(spec.model_dump(mode="json", exclude_unset=True))
    return spec


def checked_keys(overrides: Mapping[str, Any]) -> Spec:
    """A spec of only these keys, so that an option is read and checked as its key would be."""
    return load_spec({"model": "m"}, overrides)


def engine_section(given: Mapping[str, Any]) -> EngineSection:
    """A spec's `engine` by itself. A mistake is pydantic's ValidationError."""
    return EngineSection.model_validate(given, context=EngineChoice(_rules()))


def _rules() -> list[EngineRules]:
    return [
        EngineRules(
            name=engine.name,
            flags=engine.flags,
            program=engine.command_line.program[0],
            key_variable=engine.command_line.key_variable,
            in_command=engine.command_line.in_command,
            in_image=engine.command_line.in_image,
            is_installable=engine.command_line.is_installable,
            can_span_nodes=engine.ranks.can_span,
            context_length=engine.space.context,
            has_setting=engine.has_setting,
        )
        for engine in ENGINES.values()
    ]
