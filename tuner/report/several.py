"""What the tables of several results have in common."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping

from tuner.core import errors
from tuner.report.phrases import counted


def tally(verdicts: Iterable[str]) -> str:
    counts = Counter(verdicts)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    return f"{counted(counts.total(), 'result')}: {listed}"


def mark_of_status(exit_status: int) -> str:
    return {errors.DONE: "✅", errors.REGRESSION: "❌"}.get(exit_status, "⚠️")


def folder_of(path: str) -> str:
    """A result is known by the folder of its result.json."""
    folder, name = os.path.split(path)
    return folder if folder and name == "result.json" else path


def said_once(sentences_by_subject: Mapping[str, Iterable[str]]) -> list[str]:
    """Each sentence after those that it is about, unless that is all of them."""
    subjects: dict[str, list[str]] = {}
    for subject, sentences in sentences_by_subject.items():
        for sentence in dict.fromkeys(sentences):
            subjects.setdefault(sentence, []).append(subject)
    return [
        sentence if len(own) == len(sentences_by_subject) > 1 else f"{'; '.join(own)}: {sentence}"
        for sentence, own in subjects.items()
    ]
