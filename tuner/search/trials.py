"""A launch as an Optuna trial, and back. The trial's attributes hold all that a sampler learns from."""

from datetime import datetime
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState

from tuner.core.config import Config
from tuner.core.front import candidates, preferred
from tuner.core.goal import Goal
from tuner.core.launch import Launch, Outcome
from tuner.core.metrics import higher_is_better
from tuner.search.space import Space

# A missed SLO counts for less than 1. Samplers rank violators by their sum, so a crash ranks last.
_FAILURE_VIOLATION = 10.0
# The parts of an outcome that steer a search. Each point holds the engine's gauges.
_LEARNT_FROM = {"points", "failure", "kv_cache_tokens", "memory", "startup_s", "load_s"}


class TrialEnding(NamedTuple):
    """What Optuna is told of a trial."""

    state: TrialState
    values: list[float] | None
    constraints: dict[str, float]


NO_LESSON = TrialEnding(TrialState.FAIL, None, {})
UNUSABLE = TrialEnding(TrialState.PRUNED, None, {"failure": _FAILURE_VIOLATION, "slo": 0.0})


def directions(goal: Goal) -> list[StudyDirection]:
    return [
        StudyDirection.MAXIMIZE if higher_is_better(metric) else StudyDirection.MINIMIZE
        for metric in goal.objectives
    ]


def ending_of(launch: Launch, goal: Goal) -> TrialEnding:
    """Its values are those of the point that `prefer` picks from its curve."""
    if launch.state == "fail":
        return NO_LESSON
    chosen = preferred(candidates([launch], goal), goal)
    if chosen is None:
        return UNUSABLE
    values = [chosen.point.metrics[name] for name in goal.objectives]
    violation = chosen.violation(goal)
    return TrialEnding(TrialState.COMPLETE, values, {"failure": 0.0, "slo": violation / (1 + violation)})


def attributes_of(launch: Launch) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "trial": launch.number,
        "purpose": launch.purpose,
        "reason": launch.reason,
        **launch.config.model_dump(),
    }
    if launch.outcome:
        attributes["outcome"] = launch.outcome.model_dump(include=_LEARNT_FROM, exclude_defaults=True)
    if launch.outcome and launch.outcome.stopped_early:
        attributes["stopped_early"] = True
    if launch.failure:
        attributes["failure"] = {"kind": launch.failure.kind, "cause": launch.failure.cause}
    return attributes


def suggest(trial: Trial, key: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(
            key, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    assert isinstance(distribution, FloatDistribution)
    return trial.suggest_float(
        key, distribution.low, distribution.high, step=distribution.step, log=distribution.log
    )


def describe(trial: Trial, launch: Launch) -> None:
    written = trial.user_attrs
    for key, value in attributes_of(launch).items():
        if key not in written:
            trial.set_user_attr(key, value)


def close(trial: Trial, ending: TrialEnding) -> None:
    for key, violation in ending.constraints.items():
        trial.set_constraint(key, violation)
    trial.study.tell(trial, ending.values, ending.state)


def tell(trial: Trial, launch: Launch, goal: Goal) -> None:
    """Ends an open trial as its launch has ended."""
    describe(trial, launch)
    close(trial, ending_of(launch, goal))


def ended_trial(launch: Launch, space: Space, goal: Goal, sampler_notes: dict[str, Any]) -> FrozenTrial:
    """For a launch that the study was never asked for."""
    ending, parameters = ending_of(launch, goal), space.parameters(launch.config)
    trial = optuna.trial.create_trial(
        state=ending.state,
        values=ending.values,
        params=parameters,
        distributions={key: space.distributions[key] for key in parameters},
        user_attrs=attributes_of(launch),
        system_attrs=dict(sampler_notes),
        constraints=ending.constraints,
    )
    trial.datetime_start = datetime.fromtimestamp(launch.started_at)
    trial.datetime_complete = datetime.fromtimestamp(launch.ended_at or launch.started_at)
    return trial


def launches_in(study: optuna.Study, space: Space, before: FrozenTrial) -> list[Launch]:
    """What the earlier trials launched, or are launching."""
    earlier = (trial for trial in study.get_trials(deepcopy=False) if trial.number < before.number)
    launches = (_launch_of(trial, space) for trial in earlier)
    return [launch for launch in launches if launch]


def _launch_of(trial: FrozenTrial, space: Space) -> Launch | None:
    attributes = trial.user_attrs
    if "flags" in attributes:
        config = Config(flags=attributes["flags"], env=attributes["env"])
    elif trial.state == TrialState.RUNNING and trial.params:
        config = space.config(trial.params)
    else:
        return None
    return Launch(
        number=attributes.get("trial", trial.number),
        purpose=attributes.get("purpose", "search"),
        config=config,
        started_at=trial.datetime_start.timestamp() if trial.datetime_start else 0,
        outcome=Outcome.model_validate(attributes["outcome"]) if "outcome" in attributes else None,
        set_aside=trial.state == TrialState.FAIL,
    )
