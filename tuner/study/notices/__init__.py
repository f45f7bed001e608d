"""Decides what a reader should know before acting on a result. report/notices.py has the words."""

from collections.abc import Collection, Sequence

from tuner.comparison.verdict import Conclusion
from tuner.core.launch import Launch
from tuner.quality.decision import GateDecision
from tuner.results.notice import Notice, notice
from tuner.storage.definition import StudyDefinition
from tuner.study.notices import confirmation, figures, quality


def notices_about(
    study: StudyDefinition,
    launches: Sequence[Launch],
    allowed: Sequence[Launch],
    now: Conclusion,
    scores: GateDecision | None,
    awaiting_score: Collection[int],
) -> list[Notice]:
    """`allowed` are the launches of today's space."""
    found = [
        *(notice("text", text=note) for note in study.notes),
        *figures.rewritten_flags(study, launches),
        *figures.caveats(study, now),
        *figures.stretches(now),
        *confirmation.baseline_trouble(study, now),
        *confirmation.failed_relaunches(now, allowed),
        *confirmation.finalists(now),
        *confirmation.slowdowns(now),
        *confirmation.soak_of_the_best(study, now),
        *figures.cache_size(launches, now),
        *figures.failed_requests(study, allowed, now),
        *quality.unchecked_output(study, allowed, now),
        *quality.weak_reference(study, scores),
        *quality.score_of_the_best(study, scores, now),
        *figures.space(study, launches, allowed),
        *quality.unscored(study, awaiting_score, launches, now),
    ]
    return [each for place, each in enumerate(found) if each not in found[:place]]
