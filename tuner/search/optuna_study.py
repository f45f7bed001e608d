"""Optuna studies that follow a study's trials. The launches are the record, and rebuild either at any time.

A sampler is asked on one that is in memory, since Optuna can't take back a trial that is never launched.
The one in the database, which optuna-dashboard shows, has a trial for each launch and no other.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.samplers import BaseSampler, RandomSampler
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial, Trial

from tuner.core.files import digest
from tuner.core.launch import Launch
from tuner.search.space import Space
from tuner.search.trials import attributes_of, describe, directions, ended_trial, ending_of, tell
from tuner.storage.definition import StudyDefinition

# By launch, the system attributes in which a sampler keeps its place, such as NSGA-II's generation.
SamplerNotes = dict[int, dict[str, Any]]


class _StudyInStep:
    study: optuna.Study

    def __init__(self, definition: StudyDefinition, space: Space, notes: SamplerNotes) -> None:
        self._definition, self._space, self.notes = definition, space, notes
        self._open: dict[int, Trial] = {}  # by launch
        self._ended: dict[int, Launch] = {}  # each as Optuna was told of it

    def follow(self, launches: Sequence[Launch]) -> None:
        """Opens a trial for each launch that is new, and ends each whose launch has ended."""
        with quiet():
            if any(map(self._has_changed, launches)):  # Optuna never changes a trial that has ended
                self._open, self._ended = {}, {}
                self._start_again()
            for launch in launches:
                if launch.outcome and launch.number not in self._ended:
                    self._end(launch)
                elif not launch.outcome and launch.number not in self._open:
                    self._begin(launch)

    def _has_changed(self, launch: Launch) -> bool:
        told = self._ended.get(launch.number, launch)
        return told is not launch and (told.state != launch.state or told.outcome != launch.outcome)

    def _begin(self, launch: Launch) -> None:
        parameters = self._space.parameters(launch.config)
        self.study.enqueue_trial(parameters, user_attrs=attributes_of(launch))
        distributions = {key: self._space.distributions[key] for key in parameters}
        self._open[launch.number] = self.study.ask(distributions)

    def _end(self, launch: Launch) -> None:
        goal = self._definition.goal
        if trial := self._open.pop(launch.number, None):
            tell(trial, launch, goal)
        else:
            self.study.add_trial(ended_trial(launch, self._space, goal, self.notes.get(launch.number, {})))
        self._ended[launch.number] = launch

    def _start_again(self) -> None:
        """Makes `study` an empty one."""
        raise NotImplementedError


class _StoppableStudy(optuna.Study):
    """A sampler that has run out calls `stop`, which Optuna itself allows only inside `optimize`."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class SampledStudy(_StudyInStep):
    """The one that a sampler is asked on."""

    study: _StoppableStudy

    def __init__(
        self, definition: StudyDefinition, space: Space, notes: SamplerNotes, sampler: BaseSampler
    ) -> None:
        super().__init__(definition, space, notes)
        self._sampler = sampler
        with quiet():
            self._start_again()

    def has(self, launch: Launch) -> bool:
        return launch.number in self._open or launch.number in self._ended

    def adopt(self, trial: Trial, launch: Launch) -> None:
        """The launch is the one that this open trial proposed."""
        describe(trial, launch)
        self._open[launch.number] = trial
        self.notes[launch.number] = _notes_on(self.study.get_trials(deepcopy=False)[trial.number])

    def _start_again(self) -> None:
        storage, name = InMemoryStorage(), self._definition.name
        storage.create_new_study(directions(self._definition.goal), name)
        self.study = _StoppableStudy(name, storage, self._sampler)


class DashboardStudy(_StudyInStep):
    """The one in the database."""

    def __init__(
        self, storage: BaseStorage, definition: StudyDefinition, space: Space, launches: Sequence[Launch]
    ) -> None:
        super().__init__(definition, space, {})
        self._storage = storage
        self._name = f"{definition.name}/{definition.folder}/{definition.fingerprint}"
        self._view = digest([definition.search.model_dump(), definition.goal.model_dump()])
        with quiet():
            self.study = self._load()
            trials = self.study.get_trials(deepcopy=False)
            if self.study.user_attrs.get("view") == self._view and self._agree(trials, launches):
                self._ended = {launch.number: launch for launch in launches}
                self.notes.update({trial.user_attrs["trial"]: _notes_on(trial) for trial in trials})
            else:
                self._start_again()
        self.follow(launches)

    def _agree(self, trials: Sequence[FrozenTrial], launches: Sequence[Launch]) -> bool:
        """False after a crash, which leaves trials open or untold."""
        told = [(trial.state, trial.user_attrs) for trial in trials]
        goal = self._definition.goal
        return told == [(ending_of(launch, goal).state, attributes_of(launch)) for launch in launches]

    def _begin(self, launch: Launch) -> None:
        super()._begin(launch)
        study_id = self._storage.get_study_id_from_name(self._name)
        number = self._open[launch.number].number
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        for key, value in self.notes.get(launch.number, {}).items():
            self._storage.set_trial_system_attr(trial_id, key, value)

    def _load(self) -> optuna.Study:
        return optuna.create_study(
            storage=self._storage,
            study_name=self._name,
            directions=directions(self._definition.goal),
            sampler=RandomSampler(),  # it is never asked to choose
            load_if_exists=True,
        )

    def _start_again(self) -> None:
        definition = self._definition
        optuna.delete_study(study_name=self._name, storage=self._storage)
        self.study = self._load()
        self.study.set_metric_names(definition.goal.objectives)
        self.study.set_user_attr("model", definition.model)
        self.study.set_user_attr("device", str(definition.device))
        self.study.set_user_attr("engine", f"{definition.build.kind} {definition.build.version}")
        self.study.set_user_attr("view", self._view)


def _notes_on(trial: FrozenTrial) -> dict[str, Any]:
    """Its system attributes, less those in which Optuna keeps given parameters and constraints."""
    return {
        key: value
        for key, value in trial.system_attrs.items()
        if key != "fixed_params" and not key.startswith("constraints")
    }


@contextmanager
def quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
