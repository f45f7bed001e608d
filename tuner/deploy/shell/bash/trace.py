"""What one pass through a script assumed, where the text alone can't say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tuner.core.secrets import is_secret_name
from tuner.deploy.importing.files import Files

AT_LINE = " at line "  # tells apart questions that are worded alike
_TRUTH = ("false", "true")
_CHARACTERS_A_STEP = 100
_MOST_STEPS = 30_000


class TooLong(Exception):
    """The script loops, or grows a value, beyond what is followed."""


class Undecided(NamedTuple):
    """The exit status of a command that is not run."""

    question: str
    assumed: bool = True


Status = int | Undecided


class Choice(NamedTuple):
    line: int
    question: str
    subject: str  # the question as it is shown
    options: tuple[str, ...]
    taken: int

    @property
    def others(self) -> list[int]:
        return [option for option in range(len(self.options)) if option != self.taken]


@dataclass
class Trace:
    """A script's subshells and the scripts that it calls all share one."""

    files: Files
    forced: Mapping[str, int] = field(default_factory=dict)  # by question, in place of what would be assumed
    line: int = 1
    choices: dict[str, Choice] = field(default_factory=dict)
    defaults_taken: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    sourced: list[str] = field(default_factory=list)  # files that were not followed
    secrets: set[str] = field(default_factory=set)  # the values of variables that are named like one
    reads_arguments: bool = False
    steps: float = 0

    def so_far(self) -> "Trace":
        self.spend(10 * len(self.choices))
        return replace(
            self,
            choices=dict(self.choices),
            defaults_taken=dict(self.defaults_taken),
            notes=dict(self.notes),
            sourced=list(self.sourced),
        )

    def choose(self, question: str, options: Sequence[str], assumed: int) -> int:
        """The same question always gets the same answer."""
        subject = f"`{' '.join(question.partition(AT_LINE)[0].split())[:80]}`"
        if any(map(is_secret_name, re.findall(r"\w+", question))) or any(s in question for s in self.secrets):
            subject = "a test of a secret"
        taken = self.forced.get(question, assumed) % len(options)
        choice = Choice(self.line, question, subject, tuple(options), taken)
        return self.choices.setdefault(question, choice).taken % len(options)

    def decide(self, question: str, assumed: bool) -> bool:
        return bool(self.choose(question, _TRUTH, assumed))

    def succeeded(self, status: Status) -> bool:
        return self.decide(*status) if isinstance(status, Undecided) else status == 0

    def note(self, text: str) -> None:
        self.notes[f"Line {self.line}: {text}"] = None

    def spend(self, characters: int = _CHARACTERS_A_STEP) -> None:
        self.steps += (characters + 10) / _CHARACTERS_A_STEP
        if self.steps > _MOST_STEPS:
            raise TooLong
