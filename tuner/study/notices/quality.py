"""Notices about the output check and the quality gate."""

from collections.abc import Collection, Iterator, Sequence

from tuner.comparison.verdict import Conclusion
from tuner.core.front import candidates, pareto_front
from tuner.core.launch import Launch
from tuner.quality.decision import GateDecision
from tuner.quality.reference import reference_launch
from tuner.quality.scores import is_blind, questions_needed
from tuner.results.notice import Notice, notice
from tuner.storage.definition import StudyDefinition

_FEW_CUT = 0.1


def unchecked_output(study: StudyDefinition, allowed: Sequence[Launch], now: Conclusion) -> Iterator[Notice]:
    if now.best is None or not study.flags.changed_numerics(now.best.launch.config, study.baseline):
        return
    reference = reference_launch(study.flags, allowed)
    is_its_own = reference is None or not study.flags.changed_numerics(
        now.best.launch.config, reference.config
    )
    if is_its_own or not study.output_check:
        yield notice("output_unchecked", is_check_on=study.output_check)


def weak_reference(study: StudyDefinition, scores: GateDecision | None) -> Iterator[Notice]:
    if not (study.gate and scores and scores.reference):
        return
    reference, max_drop = scores.reference, study.gate.max_drop
    if reference.right:
        count, right = len(reference.right), reference.right.count("1")
        if is_blind(right / count, max_drop, count):
            yield notice("baseline_answers_too_few", right=right, questions=count)
        if reference.unanswered:
            yield notice("baseline_refused_questions", refused=reference.unanswered, questions=count)
        if reference.cut_short > _FEW_CUT * count:
            yield notice("baseline_answers_cut_short", cut_short=reference.cut_short, questions=count)
    if reference.number is not None and is_blind(reference.number, max_drop):
        yield notice("scorer_shows_nothing", score=reference.number)


def score_of_the_best(
    study: StudyDefinition, scores: GateDecision | None, now: Conclusion
) -> Iterator[Notice]:
    if not (study.gate and scores and now.best):
        return
    own = scores.scores_of(now.best.launch.config)
    if own is None:  # it computes as the baseline does
        return
    if not own:
        errors = [*scores.errors_of(study.baseline), *scores.errors_of(now.best.launch.config)]
        has_reference = scores.is_against_the_baseline
        yield notice("gate_not_passed", error=errors[-1] if errors else None, has_reference=has_reference)
    elif not scores.is_against_the_baseline:
        yield notice("baseline_not_scored")
    for score in own:
        if score.measure == "questions" and score.interval and score.interval[1] > study.gate.max_drop:
            needed = questions_needed(study.gate.max_drop, (score.lost + score.gained) / score.count) or 0
            yield notice("too_few_questions", drop=score.interval[1], questions=score.count, needed=needed)


def unscored(
    study: StudyDefinition, awaiting_score: Collection[int], launches: Sequence[Launch], now: Conclusion
) -> Iterator[Notice]:
    """One that is behind the front may have been left unscored on purpose, and would not be exported."""
    awaiting = [each for each in launches if each.is_trial and each.number in awaiting_score]
    front = pareto_front([*now.front, *candidates(awaiting, study.goal)], study.goal)
    contending = {each.launch.number for each in front}
    trials = [
        each.number
        for each in awaiting
        if each.number in contending or (each.outcome and each.outcome.quality_sample)
    ]
    if trials:
        samples = (each.outcome.quality_sample for each in launches if each.outcome)
        errors = [sample.error for sample in samples if sample and sample.error]
        yield notice("trials_not_scored", trials=trials, error=errors[-1] if errors else None)
