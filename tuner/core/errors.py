"""Errors that are reported as a message, and the exit status of each outcome."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

DONE = 0
BUG = 1
BAD_INPUT = 2
NOTHING_WORKS = 3
REGRESSION = 4
NO_VERDICT = 5
INTERRUPTED = 130


def worst_exit_status(statuses: Iterable[int]) -> int:
    """A regression that was found outranks a check that could not tell."""
    return max(statuses, key=lambda each: (each == INTERRUPTED, each == REGRESSION, each))


class TunerError(Exception):
    """A problem that its message explains in full. Advice is kept apart where it does not always apply."""

    exit_status = BUG

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.cause, self.advice = cause, advice

    @property
    def without_options(self) -> str:
        """For a reader who has no command line, and so can't follow advice to use an option."""
        return self.cause if " --" in f" {self.advice}" else str(self)


class BadInput(TunerError):
    """A spec, option or file that the user must correct."""

    exit_status = BAD_INPUT


class Mistake(NamedTuple):
    """What is wrong at one place of a document."""

    origin: str
    line: int | None
    cause: str
    key: str = ""

    @property
    def message(self) -> str:
        return f"{self.key}: {self.cause}" if self.key else self.cause

    def __str__(self) -> str:
        return f"{self.origin}{f', line {self.line}' if self.line else ''}: {self.message}"


class BadDocument(BadInput):
    """Mistakes in a spec or another file. Its `cause` leaves out where they are."""

    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("\n".join(mistake.message for mistake in mistakes))
        self.args = self.mistakes = mistakes  # pickle rebuilds it from `args`

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))


class NoLaunchCommand(BadInput):
    """A text starts no engine."""


class MachineFault(TunerError):
    """Ray, the database or the disk failed."""

    exit_status = NO_VERDICT


class ModelUnavailable(TunerError):
    """The checkpoint can't be found, accessed or stored."""

    exit_status = NOTHING_WORKS


class NoSuchPoint(TunerError):
    """No measured point meets what was asked."""

    exit_status = NOTHING_WORKS


class NoTraffic(TunerError):
    """Production had too few requests to say anything of them."""

    exit_status = NO_VERDICT


class OutOfTime(TunerError):
    """It had to end before it had anything to return."""

    exit_status = NO_VERDICT


class Interrupted(TunerError):
    """The user stopped it before it had anything to return."""

    exit_status = INTERRUPTED


class Cancelled(Exception):
    """Unwinds work that was told to stop."""


@contextmanager
def disk_errors(
    folder: Path | None = None,
    advice: str = "Finished trials are kept, and the same command resumes.",
    kind: type[TunerError] = MachineFault,
) -> Iterator[None]:
    """Reports an OSError, as a failure to write to `folder` if one is given."""
    try:
        yield
    except OSError as error:
        raise kind(f"can't write to {folder}: {error.strerror}." if folder else f"{error}.", advice) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or all of them when none is near."""
    names = list(known)
    nearest = get_close_matches(word.lower().replace("-", "_"), names, n=1, cutoff=0.6)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
