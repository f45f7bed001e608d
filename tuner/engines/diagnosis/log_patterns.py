"""What a diagnosis needs to know of one engine's log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.engines.diagnosis.guesses import COMMON_PLACES, Hint
from tuner.engines.diagnosis.symptom import Symptom
from tuner.engines.diagnosis.symptoms import COMMON_SYMPTOMS

SIZE = r"(\d+(?:\.\d+)?) ?([KMG])i?B"  # its groups are an amount and a unit


@dataclass(frozen=True)
class LogPatterns:
    """By default, an engine is known only by the errors that all engines print."""

    # The first match decides. Both lists are whole, so an engine puts the common ones among its own.
    symptoms: tuple[Symptom, ...] = COMMON_SYMPTOMS
    places: tuple[Hint, ...] = COMMON_PLACES  # matched against a traceback's last frame and its error

    # The others add to what Python, PyTorch and Uvicorn print.
    sizes: tuple[tuple[str, str], ...] = ()  # a key of `Failure.sizes`, and a pattern with `SIZE`'s groups
    wrappers: tuple[str, ...] = ()  # exceptions that only pass another one on
    last_words: tuple[str, ...] = ()  # it has given up, and is about to exit
    deaths: tuple[str, ...] = ()  # one of its processes is gone, and it does not say why
    engine_start: tuple[str, ...] = ()  # whatever went wrong before this did not stop it

    # These tell `tuner diagnose` how far a start came, where there is no process to ask.
    banner: tuple[str, ...] = ()  # a start begins
    loaded: tuple[str, ...] = ()  # the weights are in memory
    ready: tuple[str, ...] = ()
    serving: tuple[str, ...] = ()
    stopping: tuple[str, ...] = ()  # on request
    dead: tuple[str, ...] = ()  # its API server lives on, but can't serve
    trouble: tuple[str, ...] = ()  # something failed, whatever the line's level
    how_to_log_more: str = ""  # a sentence, for a log that names no known cause


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Of no patterns, it matches nothing."""
    return re.compile("|".join(patterns) or "(?!)")
