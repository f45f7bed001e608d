"""The spec's `quality`: what a config that changes numerics must show."""

import shlex
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from tuner.core import units
from tuner.core.quality_sample import Match
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced


def _share(raw: Any) -> float:
    text = str(raw).strip()
    share = units.number(text[:-1]) / 100 if text.endswith("%") else units.number(raw)
    if not 0 <= share < 1:
        raise ValueError("is a share, from 0 up to 1. Write it as 0.05 or 5%.")
    return share


def _path(raw: Any) -> str:
    if isinstance(raw, dict | list) or not str(raw).strip() or "\0" in str(raw):
        raise ValueError(f"expected the path of one file, but found {units.describe(raw)}.")
    return str(raw).strip()


def _script(raw: Any) -> str:
    text = shlex.join(map(str, raw)) if isinstance(raw, list) else raw
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ValueError(f"expected a shell command that prints a score, but found {units.describe(raw)}.")
    return str(text)


_Share = Annotated[float, BeforeValidator(_share)]


class Quality(Section):
    file: Annotated[str, BeforeValidator(_path)] | None = None
    match: Match = "auto"
    max_tokens: Count | None = None
    command: Annotated[str, BeforeValidator(_script)] | None = None
    timeout: Seconds = 3600.0
    max_drop: _Share = 0.01
    min_agreement: _Share = 0.9

    @classmethod
    def _expand(cls, raw: Any) -> Any:
        if isinstance(raw, bool) or str(raw).lower() in ("true", "false", "on", "off"):
            raise ValueError(
                "is no switch. Name a file of questions; output_check: false turns all checks off."
            )
        return {"file": raw} if isinstance(raw, str) else raw

    @model_validator(mode="after")
    def _all_are_used(self) -> "Quality":
        has_scorer = bool(self.file or self.command)
        needs = {
            "match": (self.file, "is for the answers to quality.file."),
            "max_tokens": (self.file, "is for the answers to quality.file."),
            "timeout": (self.command, "is for quality.command."),
            "max_drop": (
                has_scorer,
                "needs a 'file' or a 'command'. Without one, min_agreement is the limit.",
            ),
            "min_agreement": (not has_scorer, "counts only without a 'file' or 'command'. Use max_drop."),
        }
        for key, (is_used, problem) in needs.items():
            if not is_used and getattr(self, key) != Quality.model_fields[key].default:
                raise Misplaced((key,), problem)
        return self
