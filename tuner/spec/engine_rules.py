"""What a spec must know of its engine. Engines lie a layer above, so a spec's reader is handed these."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationInfo

from tuner.core.flag_table import FlagTable


@dataclass(frozen=True)
class EngineRules:
    name: str
    flags: FlagTable
    program: str
    key_variable: str
    # Patterns that tell a command or an image of this engine.
    in_command: str
    in_image: str
    is_installable: bool
    can_span_nodes: bool
    context_length: Callable[[Mapping[str, Any]], int | None]
    has_setting: Callable[[str], bool]


class EngineChoice:
    """pydantic's context while a spec is validated.

    The first of `engines` is the default. A spec's `engine` sets `chosen`, before any flag is read.
    """

    def __init__(self, engines: Sequence[EngineRules]) -> None:
        self.engines = engines
        self.chosen = engines[0]


def named_engine(engines: Sequence[EngineRules], kind_or_command: Any, image: Any) -> EngineRules | None:
    """An image counts only where nothing else names one."""
    if kind_or_command:
        text = str(kind_or_command)
        named = (e for e in engines if text == e.name or re.search(e.in_command, text, re.IGNORECASE))
    else:
        # The default engine needs no naming, and its name is in many another's images.
        named = (e for e in engines[1:] if re.search(e.in_image, str(image or "")))
    return next(named, None)


def choice_in(info: ValidationInfo) -> EngineChoice | None:
    """None where a section is constructed directly."""
    return info.context if isinstance(info.context, EngineChoice) else None


def flags_in(info: ValidationInfo) -> FlagTable | None:
    """With None, flags stay as they were given: only the engine knows whether "012e3" is a number."""
    choice = choice_in(info)
    return choice.chosen.flags if choice else None
