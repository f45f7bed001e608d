"""What a spec must know of its engine. Engines lie a layer above, so a spec's reader is handed these."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationInfo

from tuner.core.flag_table import FlagTable


@dataclass(frozen=True)
class EngineRules:
    """The defaults are those of an engine of which nothing is known."""

    name: str = ""
    flags: FlagTable = field(default_factory=FlagTable)
    program: str = ""
    # Patterns that tell a command or an image of this engine.
    in_command: str = "(?!)"
    in_image: str = "(?!)"
    is_installable: bool = True
    can_span_nodes: bool = True
    context_length: Callable[[Mapping[str, Any]], int | None] = lambda flags: None
    has_setting: Callable[[str], bool] = lambda name: False


class EngineChoice:
    """The context in which a spec is validated. Its `engine` section comes first, and chooses `rules`."""

    def __init__(self, engines: Sequence[EngineRules] = ()) -> None:
        """The first is the default."""
        self.engines = {engine.name: engine for engine in engines}
        self.rules = engines[0] if engines else EngineRules()

    def choose(self, command: str, image: str) -> str | None:
        """Returns the engine that a kind, a command or an image names, if it names one."""
        for engine in self.engines.values():
            is_named = command == engine.name or re.search(engine.in_command, command, re.IGNORECASE)
            # The default engine needs no naming, and its name is in many another's images.
            if is_named or (engine is not self.rules and re.search(engine.in_image, image)):
                self.rules = engine
                return engine.name
        return None


def choice_in(info: ValidationInfo) -> EngineChoice:
    return info.context if isinstance(info.context, EngineChoice) else EngineChoice()


def flags_in(info: ValidationInfo) -> FlagTable:
    return choice_in(info).rules.flags
