"""Keeps a file's prompts out of the lines of an engine's log that a result quotes."""

from collections.abc import Iterable

from tuner.load.privacy import without_texts
from tuner.workload.recorded import Session


def without_any_text(line: str, sessions: Iterable[Session]) -> str:
    return without_texts(line, [session[-1].text for session in sessions if session[-1].content is not None])
