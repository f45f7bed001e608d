"""What a proposal starts from: the trials so far, and the configs that are left."""

from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random
from typing import NamedTuple

from tuner.core.config import Config
from tuner.core.launch import Launch, Stop
from tuner.search.space import Parameters, Space
from tuner.storage.definition import StudyDefinition

RulesOut = Callable[[Config], bool]  # as the quality gate does
_EXHAUSTED = Stop(reason="exhausted", message="every config in the space has been tried")


class Suggestion(NamedTuple):
    parameters: Parameters
    reason: str


class SearchEnded(Exception):
    """Nothing more is worth a launch, as the trials stand. A sampler raises it in place of a proposal."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop


class History:
    def __init__(
        self, study: StudyDefinition, space: Space, launches: Sequence[Launch], rules_out: RulesOut
    ) -> None:
        self.study, self.space, self.launches = study, space, launches
        self.rng = Random(f"{study.seed}/{len(launches)}")  # so a resumed study goes on as it would have
        self._rules_out = rules_out
        self._tried = {study.flags.identity(launch.config): launch for launch in launches if launch.counts}

    @cached_property
    def relevant(self) -> list[Launch]:
        """A config that the space no longer allows is not on the front, though its failure still teaches."""
        return [each for each in self.launches if each.state == "pruned" or self.space.contains(each.config)]

    @property
    def running(self) -> list[Config]:
        return [launch.config for launch in self.launches if launch.state == "running"]

    def launch_of(self, config: Config) -> Launch | None:
        return self._tried.get(self.study.flags.identity(config))

    def accepts(self, parameters: Parameters) -> bool:
        """Whether they may be launched next. It may ask the engine, so call it for the likeliest first."""
        return self.is_open(parameters) and not self.space.screen.skips(self.space.config(parameters))

    def is_open(self, parameters: Parameters) -> bool:
        """Whether nothing that is known so far rules them out."""
        config = self.space.config(parameters)
        is_settled = self.launch_of(config) or self.space.screen.has_skipped(config)
        return not is_settled and self.space.is_launchable(config) and not self._rules_out(config)

    def end_if_none_is_left(self) -> None:
        """For after `accepts`, by which the engine may have ruled out the last of them."""
        self.any_left()

    def any_left(self) -> Parameters:
        """Some parameters that nothing has ruled out so far. It raises SearchEnded where there are none."""
        parameters = self.space.find(self.is_open, self.rng)
        if parameters is None:
            raise SearchEnded(_EXHAUSTED)
        return parameters
