"""Leaves out changes that do nothing: a trial gives way to one that does as well with fewer of them."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from tuner.comparison.comparison import Comparison
from tuner.comparison.policies import simplification
from tuner.core.config import Config
from tuner.core.front import Candidate, candidates, preferred
from tuner.core.goal import Goal
from tuner.core.launch import Launch
from tuner.storage.definition import StudyDefinition

# What leaving changes out may cost: of the deciding metric, of the lead on it, and of any other objective.
_MOST_LOSS, _SHARE_OF_THE_LEAD, _MOST_OTHER_LOSS = math.log(1.02), 0.25, math.log(1.1)


def without_changes(study: StudyDefinition, config: Config, gone: Collection[str]) -> Config:
    """The baseline with all of `config`'s changes but these."""
    kept = {change.name for change in study.changes_in(config)} - set(gone)

    def mixed(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
        sources = {name: new if name in kept else old for name in old | new}
        return {name: source[name] for name, source in sources.items() if name in source}

    return Config(flags=mixed(config.flags, study.baseline.flags), env=mixed(config.env, study.baseline.env))


def with_repeats(trial: Launch, launches: Sequence[Launch]) -> list[Launch]:
    """It, and the launches that measured it again in the same way."""
    repeats = (each for each in launches if each.is_explanation and each.confirms == trial.number)
    return [trial, *(each for each in repeats if each.state in ("complete", "pruned"))]


def does_as_well(simpler: Launch, other: Launch, launches: Sequence[Launch], goal: Goal) -> bool:
    new, old = _merits(simpler, launches, goal), _merits(other, launches, goal)
    if new is None or old is None:
        return new is not None
    baseline = next((each for each in launches if each.is_baseline and each.curve), None)
    own = _merits(baseline, launches, goal) if baseline else None
    deciding, most_loss = {goal.gain_metric}, _MOST_LOSS
    if own:
        leads = {name: old[name] - own[name] for name in old}
        most_loss = min(_MOST_LOSS, _SHARE_OF_THE_LEAD * max(leads.values()))
        if leads[goal.gain_metric] == 0:  # at a fixed rate the preferred metric is a tie, and another decides
            deciding.add(max(leads, key=leads.__getitem__))
    for name in old:
        policy = simplification(most_loss if name in deciding else _MOST_OTHER_LOSS)
        if Comparison(new[name] - old[name]).finding(policy) == "worse":
            return False
    return True


def _merits(trial: Launch, launches: Sequence[Launch], goal: Goal) -> dict[str, float] | None:
    """Means over its launches. None if any of them failed, or missed the SLO."""
    bests = []
    for launch in with_repeats(trial, launches):
        best = preferred(candidates([launch], goal), goal)
        if best is None or best.violation(goal):
            return None
        bests.append(best)
    return {
        name: fmean(best.merit(name, goal) for best in bests) for name in (goal.gain_metric, *goal.objectives)
    }


def without_needless(
    study: StudyDefinition,
    pool: Sequence[Candidate],
    launches: Sequence[Launch],
    estimates: Mapping[int, float],
) -> list[Candidate]:
    """Each simpler trial is held against the one that it was made from, so that small losses don't add up."""
    offered = {each.launch.number: each.launch for each in pool}
    trials = {each.number: each for each in launches if each.is_trial}
    needless = set()
    for simpler in offered.values():
        if simpler.simplifies is None or simpler.simplifies not in trials:
            continue
        source = trials[simpler.simplifies]
        if estimates.get(source.number, 0) - estimates.get(simpler.number, math.inf) > _MOST_LOSS:
            continue  # one launch may tie by luck, where all the others show that a change counts
        if does_as_well(simpler, source, launches, study.goal):
            for other in offered.values():
                if _adds_to(study, other, simpler) and does_as_well(simpler, other, launches, study.goal):
                    needless.add(other.number)
        elif source.number in offered and does_as_well(source, simpler, launches, study.goal):
            needless.add(simpler.number)  # it lacks a change that counts, if only on another objective
    return [each for each in pool if each.launch.number not in needless]


def _adds_to(study: StudyDefinition, trial: Launch, simpler: Launch) -> bool:
    """Whether it has all of the simpler one's changes, and more."""
    own, fewer = study.changes_in(trial.config), study.changes_in(simpler.config)
    return len(own) > len(fewer) and all(change in own for change in fewer)
