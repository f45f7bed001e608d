"""Notices about what the engine said before any launch, or could not be asked."""

from collections.abc import Iterator, Sequence

from tuner.core.skipped import Skipped
from tuner.results.notice import Notice, notice
from tuner.storage.definition import StudyDefinition


def notices_of_the_engine(study: StudyDefinition, skipped: Sequence[Skipped]) -> Iterator[Notice]:
    is_guessed = study.defaults.source in ("help", "remembered")
    if is_guessed and (study.defaults.why_no_answer or study.search.levers):
        yield source_of_defaults(study)
    for each in skipped:
        changes = {change.name: change.new for change in study.changes_in(each.config)}
        named = [each.idle] if each.idle else changes
        # What the default space chose for itself is in the result's `skipped`, and needs no warning.
        if each.config in study.search.tries or any(name not in study.search.levers for name in named):
            yield notice("skipped", each.same_as, changes=changes, refusal=each.refusal, idle=each.idle)


def source_of_defaults(study: StudyDefinition) -> Notice:
    defaults = study.defaults
    return notice(
        "defaults_not_asked",
        engine=study.build.kind,
        version=study.build.version,
        is_newer=defaults.is_outdated,
        **defaults.model_dump(include={"source", "release", "why_no_answer"}),
    )
