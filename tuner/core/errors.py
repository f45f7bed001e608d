"""Errors that are reported as a message, and the exit status of each outcome."""

from collections.abc import Iterable
from difflib import get_close_matches

DONE = 0
BUG = 1
BAD_INPUT = 2
NOTHING_WORKS = 3
REGRESSION = 4
NO_VERDICT = 5
INTERRUPTED = 130


class TunerError(Exception):
    """A problem that its message explains in full."""

    exit_status = BUG


class BadInput(TunerError):
    """A spec, option or file that the user must correct."""

    exit_status = BAD_INPUT


class MachineFault(TunerError):
    """Ray, the database or the disk failed."""

    exit_status = NO_VERDICT


class ModelUnavailable(TunerError):
    """The checkpoint can't be found, accessed or stored."""

    exit_status = NOTHING_WORKS


class NoSuchPoint(TunerError):
    """No measured point meets what was asked."""

    exit_status = NOTHING_WORKS


class OutOfTime(TunerError):
    """It had to end before it had anything to return."""

    exit_status = NO_VERDICT


class Interrupted(TunerError):
    """The user stopped it before it had anything to return."""

    exit_status = INTERRUPTED


class Cancelled(Exception):
    """Unwinds work that was told to stop."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or all of them when none is near."""
    names = list(known)
    nearest = get_close_matches(word.lower().replace("-", "_"), names, n=1, cutoff=0.6)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
