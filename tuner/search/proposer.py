"""Asks Optuna for a study's next trial, and tells it how each has ended."""

from collections.abc import Sequence
from typing import NamedTuple

from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import Trial

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.front import Candidate
from tuner.core.launch import Launch, Stop
from tuner.search.first_suggestions import first_suggestion
from tuner.search.history import History, RulesOut, SearchEnded
from tuner.search.informed.loads import Placement
from tuner.search.optuna_study import DashboardStudy, SampledStudy, quiet
from tuner.search.sampler import ConfigSampler, InformedSampler
from tuner.search.space import Parameters, Space
from tuner.search.trials import NO_LESSON, UNUSABLE, TrialEnding, close, ending_of, suggest
from tuner.storage.definition import StudyDefinition

# In a row, beside one for each trial so far: a sampler may go over those again after a resume.
_MOST_REFUSALS = 200


class Proposal(NamedTuple):
    config: Config
    reason: str
    trial: Trial | None = None  # the open one that proposed it


class Proposer:
    def __init__(
        self,
        study: StudyDefinition,
        space: Space,
        sampler: BaseSampler,
        rules_out: RulesOut,
        storage: BaseStorage,
        trials: Sequence[Launch],
    ) -> None:
        self._study, self._space, self._sampler, self._rules_out = study, space, sampler, rules_out
        self._dashboard = DashboardStudy(storage, study, space, trials)
        self._sampled = SampledStudy(study, space, self._dashboard.notes, sampler)

    def propose(self, trials: Sequence[Launch]) -> Proposal | Stop:
        self.follow(trials)
        try:
            with quiet():
                if isinstance(self._sampler, ConfigSampler):
                    return self._ask_our_own(self._sampler)
                return self._ask_the_users(History(self._study, self._space, trials, self._rules_out))
        except SearchEnded as ended:
            return ended.stop

    def exhaustion(self, trials: Sequence[Launch]) -> Stop | None:
        """None while the space has a config left to try."""
        try:
            History(self._study, self._space, trials, self._rules_out).end_if_none_is_left()
        except SearchEnded as ended:
            return ended.stop
        return None

    def launched(self, proposal: Proposal, launch: Launch) -> None:
        if proposal.trial:
            self._sampled.adopt(proposal.trial, launch)

    def follow(self, trials: Sequence[Launch]) -> None:
        """Brings Optuna in step with the trials that have begun, ended or changed."""
        self._dashboard.follow(trials)
        if not isinstance(self._sampler, ConfigSampler):
            # Most samplers need the same parameters in every trial, and a baseline may lack some.
            trials = [
                each for each in trials if self._sampled.has(each) or self._space.expresses(each.config)
            ]
        self._sampled.follow(trials)

    def placement(self, config: Config, front: Sequence[Candidate]) -> Placement | None:
        """None where all its loads are to be measured."""
        return self._sampler.placement(config, front) if isinstance(self._sampler, InformedSampler) else None

    def estimated_merits(self, trials: Sequence[Launch]) -> dict[int, float]:
        """By trial. It is empty where the sampler has no forecast."""
        return self._sampler.estimated_merits(trials) if isinstance(self._sampler, InformedSampler) else {}

    def _ask_our_own(self, sampler: ConfigSampler) -> Proposal:
        trial = self._sampled.study.ask()
        try:
            # Those that it leaves out stay as the baseline has them.
            for key in trial.relative_params:
                suggest(trial, key, self._space.distributions[key])
        except SearchEnded:
            close(trial, NO_LESSON)
            raise
        return Proposal(self._space.config(trial.params), sampler.latest.reason, trial)

    def _ask_the_users(self, history: History) -> Proposal | Stop:
        """It knows nothing of what may be launched, so it is asked until it proposes something that may."""
        while first := first_suggestion(history, history.any_left()):
            if not self._space.screen.skips(config := self._space.config(first.parameters)):
                return Proposal(config, first.reason)
        name = type(self._sampler).__name__
        for _ in range(_MOST_REFUSALS + len(history.launches)):
            if self._sampled.study.is_stopped:
                return Stop(reason="exhausted", message=f"{name} has no more configs to propose")
            trial = self._sampled.study.ask()
            parameters = self._parameters_of(trial, name)
            config = self._space.config(parameters)
            if history.accepts(parameters):
                return Proposal(config, f"{name} chose it", trial)
            close(trial, self._without_a_launch(config, history))
        history.end_if_none_is_left()
        why = f"{name} keeps proposing configs that were launched already or can't be launched"
        return Stop(reason="converged", message=why)

    def _parameters_of(self, trial: Trial, sampler_name: str) -> Parameters:
        space = self._space
        try:
            return {
                each.key: each.tidy(suggest(trial, each.key, space.distributions[each.key]))
                for each in space.dimensions
            }
        except ValueError as error:  # as from a grid that lacks a parameter
            keys = ", ".join(space.distributions)
            raise BadInput(f"sampler: {sampler_name} can't search this space ({keys}): {error}") from error

    def _without_a_launch(self, config: Config, history: History) -> TrialEnding:
        """A sampler is told what is known of a config that it can't have, so that it moves on."""
        earlier = history.launch_of(config)
        if earlier is None:
            return UNUSABLE
        return NO_LESSON if earlier.state == "running" else ending_of(earlier, self._study.goal)
