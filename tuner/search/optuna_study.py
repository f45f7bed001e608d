"""Optuna's view of a study. The launches are the record, and this can always be rebuilt from them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import Trial, TrialState

from tuner.core.files import digest
from tuner.core.front import candidates, preferred
from tuner.core.launch import Launch
from tuner.core.metrics import higher_is_better
from tuner.search.space import Parameters, Space
from tuner.storage.definition import StudyDefinition

# A missed SLO counts for less than 1. Samplers rank violators by their sum, so a crash ranks last.
_FAILURE_VIOLATION = 10.0


class OptunaStudy:
    def __init__(
        self, storage: BaseStorage, definition: StudyDefinition, space: Space, launches: Sequence[Launch]
    ):
        self._goal, self._space = definition.goal, space
        self._asked: dict[int, Trial] = {}
        name = f"{definition.name}/{definition.folder}/{definition.fingerprint}"
        set_aside = [launch.number for launch in launches if launch.set_aside]
        view = digest([definition.search.model_dump(), definition.goal.model_dump(), set_aside])
        with _quiet():
            self._study = self._open(storage, name)
            if self._study.user_attrs.get("view") != view or not self._agrees_with(launches):
                optuna.delete_study(study_name=name, storage=storage)
                self._study = self._open(storage, name)
                self._rebuild(definition, launches)
                self._study.set_user_attr("view", view)

    def ask_for(self, number: int, parameters: Parameters) -> None:
        """Opens a trial whose parameters the study has chosen."""
        self._study.enqueue_trial(parameters)
        self._asked[number] = self._study.ask({key: self._space.distributions[key] for key in parameters})

    def ask(self, number: int, sampler: BaseSampler) -> Parameters:
        self._study.sampler = sampler
        self._asked[number] = self._study.ask(self._space.distributions)
        return self._asked[number].params

    def tell(self, launch: Launch) -> None:
        trial = self._asked.pop(launch.number)
        state, values, constraints = self._verdict(launch)
        for key, value in _attributes(launch).items():
            trial.set_user_attr(key, value)
        for key, violation in constraints.items():
            trial.set_constraint(key, violation)
        with _quiet():
            self._study.tell(trial, values, state)

    def _open(self, storage: BaseStorage, name: str) -> optuna.Study:
        directions = [
            StudyDirection.MAXIMIZE if higher_is_better(m) else StudyDirection.MINIMIZE
            for m in self._goal.objectives
        ]
        return optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )

    def _agrees_with(self, launches: Sequence[Launch]) -> bool:
        """False after a crash, which leaves trials open or untold."""
        told = [(t.user_attrs.get("trial"), t.state) for t in self._study.get_trials(deepcopy=False)]
        return told == [(launch.number, self._verdict(launch)[0]) for launch in launches]

    def _rebuild(self, definition: StudyDefinition, launches: Sequence[Launch]) -> None:
        self._study.set_metric_names(self._goal.objectives)
        self._study.set_user_attr("model", definition.model)
        self._study.set_user_attr("device", str(definition.device))
        self._study.set_user_attr("engine", f"{definition.build.kind} {definition.build.version}")
        for launch in launches:
            state, values, constraints = self._verdict(launch)
            parameters = self._space.parameters(launch.config)
            trial = optuna.trial.create_trial(
                state=state,
                values=values,
                params=parameters,
                distributions={key: self._space.distributions[key] for key in parameters},
                user_attrs=_attributes(launch),
                constraints=constraints,
            )
            trial.datetime_start = datetime.fromtimestamp(launch.started_at)
            trial.datetime_complete = datetime.fromtimestamp(launch.ended_at or launch.started_at)
            self._study.add_trial(trial)

    def _verdict(self, launch: Launch) -> tuple[TrialState, list[float] | None, dict[str, float]]:
        if launch.state == "fail":
            return TrialState.FAIL, None, {}
        chosen = preferred(candidates([launch], self._goal), self._goal)
        if chosen is None:
            return TrialState.PRUNED, None, {"failure": _FAILURE_VIOLATION, "slo": 0.0}
        values = [chosen.point.metrics[name] for name in self._goal.objectives]
        violation = chosen.violation(self._goal)
        return TrialState.COMPLETE, values, {"failure": 0.0, "slo": violation / (1 + violation)}


def _attributes(launch: Launch) -> dict[str, Any]:
    attributes = {
        "trial": launch.number,
        "purpose": launch.purpose,
        "reason": launch.reason,
        **launch.config.model_dump(),
    }
    if launch.outcome and launch.outcome.stopped_early:
        attributes["stopped_early"] = True
    if launch.failure:
        attributes["failure"] = {"kind": launch.failure.kind, "cause": launch.failure.cause}
    return attributes


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
