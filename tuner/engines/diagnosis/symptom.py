"""Words in a log whose meaning is known."""

import re
from dataclasses import dataclass, replace

from tuner.core.failure import FailureKind


@dataclass(frozen=True)
class Symptom:
    kind: FailureKind
    pattern: re.Pattern[str]
    # It must fit every error that the pattern matches, or be empty. It may name its groups in braces.
    advice: str
    flags_can_help: bool = True
    fault: bool = False
    # Healthy logs use these words too, so they count only in a line that is an error.
    vague: bool = False
    is_guess: bool = False  # what happened is known, but not its kind: a flag may be behind it

    def adapted(self, advice: str, *more_patterns: str) -> "Symptom":
        """For one engine: with advice that names its own flags, and with its own words for the error."""
        pattern = re.compile("|".join([self.pattern.pattern, *more_patterns]), re.IGNORECASE)
        return replace(self, advice=advice, pattern=pattern)


def symptom(kind: FailureKind, advice: str, *patterns: str, **traits: bool) -> Symptom:
    return Symptom(kind, re.compile("|".join(patterns), re.IGNORECASE), advice, **traits)
