"""From format 1, which held launches but neither the finalists of a confirmation nor its decision.

A confirmation's id was a digest of its goal, its metric and its finalists, so these can be found again.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from tuner.core.decision import ConfirmationRecord
from tuner.core.files import digest
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.launch import Launch, Stop
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.storage.migrations.first_release import decision_of
from tuner.storage.migrations.second_release import SecondRelease

_MOST_FINALISTS, _MOST_RIVALS = 5, 12
_PRICE_OF_A_CHANGE = 0.01
_FAR_AHEAD = math.log(1.1)


def migrated(definition: dict[str, Any], stop: Stop | None, records: list[dict[str, Any]]) -> StoredStudy:
    study = StudyDefinition.model_validate(_renamed(definition, "heritage", "predecessor"))
    defaults = study.engine.resolver.remembered(study.build.version, study.device)
    study = study.model_copy(update={"defaults": defaults})
    launches = [Launch.model_validate(_renamed(record, "contest", "comparison")) for record in records]
    variable = study.device.variable
    if variable and variable in study.baseline.env:
        # The first release counted the variable of a described device as part of every config.
        study.serving.env[variable] = study.baseline.env.pop(variable)
        for launch in launches:
            launch.config.env.pop(variable, None)
    confirmations: list[ConfirmationRecord] = []
    for name in dict.fromkeys(launch.comparison for launch in launches):
        # One that is not found was held under another goal than the study's last, so it decides nothing.
        if name and (record := _confirmation(study, launches, name, confirmations)):
            confirmations.append(record)
    return StoredStudy(study, stop, launches, confirmations)


def _renamed(record: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in dict(record).items()}


def _confirmation(
    study: StudyDefinition, launches: Sequence[Launch], name: str, earlier: Sequence[ConfirmationRecord]
) -> ConfirmationRecord | None:
    goal, bests = study.goal, _best_of_each_trial(study, launches)
    own = [launch for launch in launches if launch.comparison == name]
    relaunched = [number for number in dict.fromkeys(each.confirms for each in own) if number in bests]
    relaunched = [number for number in relaunched if not bests[number].launch.is_baseline]
    for metric in dict.fromkeys([goal.gain_metric, *goal.objectives]):
        for finalists in _possible_finalists(study, bests, metric, relaunched):
            is_of_the_first_release = name == digest([goal.model_dump(), metric, finalists], 8)
            if not (is_of_the_first_release or name == digest([goal.model_dump(), metric, finalists, 2], 8)):
                continue
            before = _predecessor(launches, own[0], finalists, earlier)
            known = len(launches) if is_of_the_first_release else own[-1].number
            trials = _not_far_ahead(study, bests, metric, finalists, known)
            record = ConfirmationRecord(
                id=name,
                goal=goal,
                metric=metric,
                finalists=finalists,
                chosen_from=sorted({*trials, *finalists, *(before.chosen_from if before else ())}),
                explained=[each.number for each in launches[:known] if each.simplifies is not None],
                follows=before.id if before else None,
                soaks=not is_of_the_first_release,
            )
            if is_of_the_first_release:
                decision = decision_of(study, launches, own, metric, finalists)
            else:
                decision = SecondRelease(study, launches, record, bests).decision()
            return record.model_copy(update={"decision": decision})
    return None


def _best_of_each_trial(study: StudyDefinition, launches: Sequence[Launch]) -> dict[int, Candidate]:
    goal, trials = study.goal, [launch for launch in launches if launch.is_trial]
    front = pareto_front(candidates(trials, goal), goal)
    bests = (preferred(candidates([trial], goal), goal, front) for trial in trials)
    return {best.launch.number: best for best in bests if best}


def _possible_finalists(
    study: StudyDefinition, bests: dict[int, Candidate], metric: str, relaunched: list[int]
) -> Iterator[list[int]]:
    """Those that were relaunched, with any that dropped out before their first turn or never had it."""

    def rating(number: int) -> float:
        changes = study.flags.count_changes(bests[number].launch.config, study.baseline)
        return bests[number].merit(metric, study.goal) - _PRICE_OF_A_CHANGE * changes

    others = [
        number
        for number, best in bests.items()
        if number not in relaunched and not best.violation(study.goal)
    ]
    rivals = sorted(others, key=rating, reverse=True)[:_MOST_RIVALS]
    for count in range(_MOST_FINALISTS - len(relaunched) + 1):
        for more in combinations(rivals, count):
            yield [*relaunched, *more]
            yield sorted([*relaunched, *more], key=rating, reverse=True)


def _predecessor(
    launches: Sequence[Launch], first: Launch, finalists: list[int], earlier: Sequence[ConfirmationRecord]
) -> ConfirmationRecord | None:
    """The confirmation that it came straight after, with other finalists."""
    previous = launches[first.number - 1]
    for record in earlier:
        if record.id == previous.comparison and not set(record.finalists) & set(finalists):
            return record
    return None


def _not_far_ahead(
    study: StudyDefinition, bests: dict[int, Candidate], metric: str, finalists: list[int], known: int
) -> list[int]:
    """The trials that it was chosen from. One far ahead of its sides was outside the space, or came later."""
    merits = {number: best.merit(metric, study.goal) for number, best in bests.items()}
    sides = [number for number, best in bests.items() if number in finalists or best.launch.is_baseline]
    top = max(
        (merits[number] for number in sides if not bests[number].violation(study.goal)), default=-math.inf
    )

    def was_passed_over(number: int) -> bool:
        return bool(bests[number].violation(study.goal)) or merits[number] <= top + _FAR_AHEAD

    return [number for number in bests if number < known and was_passed_over(number)]
