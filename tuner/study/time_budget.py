"""How a time budget is split: the search leaves a reserve for confirming and soaking what it finds."""

from collections.abc import Iterable, Sequence

from tuner.core.launch import Launch
from tuner.storage.definition import StudyDefinition
from tuner.study.durations import confirmation_seconds

# One round confirms a large gain, and a second or third most of the rest.
RESERVED_LAUNCHES = 6
# With no search, there would be nothing to confirm.
_MOST_RESERVED = 0.6


def reserved_seconds(studies: Iterable[tuple[StudyDefinition, Sequence[Launch]]], budget_s: float) -> float:
    """For the confirmations of unfinished studies that share their devices, each with its launches so far."""
    needed_s = sum(
        RESERVED_LAUNCHES * confirmation_seconds(study, launches) + study.soak_s
        for study, launches in studies
        if study.confirm
    )
    return min(needed_s, _MOST_RESERVED * budget_s)
