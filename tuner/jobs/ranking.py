"""Which of the results for the same needs is the best: the latest that no other clearly beats."""

from collections.abc import Sequence

from tuner.comparison.policies import is_worthwhile
from tuner.jobs.records import Entry


def current_of(entries: Sequence[Entry]) -> Entry:
    """`entries` are the latest first. Each is held against all, so small losses can't add up."""
    standing = _standing(entries)
    return next(each for each in standing if not any(_beats(other, each) for other in standing))


def deciding(entries: Sequence[Entry]) -> list[Entry]:
    """The current one, and those without which another would take its place."""
    current, standing = current_of(entries), _standing(entries)
    outranked = standing[: standing.index(current)]
    faster = [next(other for other in standing if _beats(other, entry)) for entry in outranked]
    repeats = [_repeat_of(entry, entries) for entry in entries if _beats(entry, current)]
    return [current, *faster, *filter(None, repeats)]


def _standing(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if not _repeat_of(entry, entries)]


def _repeat_of(entry: Entry, entries: Sequence[Entry]) -> Entry | None:
    """A later job that measured its config on its engine. That job's figures are the ones that hold now."""
    later = (each for each in entries if each.ended_at > entry.ended_at and each.engine == entry.engine)
    config = entry.summary.best_digest
    repeats = (each for each in later if config in (each.summary.best_digest, each.summary.baseline_digest))
    return next(repeats, None)


def _beats(entry: Entry, other: Entry) -> bool:
    """By the first metric in which they differ. At a fixed rate, all that keep up have one throughput."""
    for own, others in zip(entry.summary.merits, other.summary.merits, strict=False):
        if own.value != others.value:
            lead = own.value - others.value
            return lead > own.margin + others.margin and is_worthwhile(lead)
    return False
