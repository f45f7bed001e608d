"""The samplers that a spec can name. Each proposes inside `study.ask()`, from that study's own trials.

None proposes a config twice, or one that can't start. `tuner.search.trials.tell` ends a trial with the
attributes that they read.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from random import Random
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial
from threadpoolctl import ThreadpoolController

from tuner.core.config import Config
from tuner.core.front import Candidate
from tuner.core.launch import Launch
from tuner.search.first_suggestions import first_suggestion, without_what_holds_it_back
from tuner.search.history import History, RulesOut, SearchEnded, Suggestion
from tuner.search.informed.advisor import Advisor, estimated_merits
from tuner.search.informed.convergence import NOTHING_LEFT, convergence
from tuner.search.informed.forecast import Forecast
from tuner.search.informed.loads import Placement, place
from tuner.search.rescue import last_lacked_memory, needs_rescue, rescue
from tuner.search.space import Parameters, Space
from tuner.search.trials import launches_in
from tuner.storage.definition import StoredStudy, StudyDefinition

INFORMED = "informed"
# Launches are dear, so these take over from chance sooner than they do by default.
_STARTUP_TRIALS, _POPULATION = 5, 10
_OPTUNAS: dict[str, Callable[[int], BaseSampler]] = {
    "tpe": lambda seed: TPESampler(n_startup_trials=_STARTUP_TRIALS, multivariate=False, seed=seed),
    "gp": lambda seed: GPSampler(n_startup_trials=_STARTUP_TRIALS, seed=seed),
    "nsga2": lambda seed: NSGAIISampler(population_size=_POPULATION, seed=seed),
    "random": lambda seed: RandomSampler(seed=seed),
}
_DRAWS = 3
_MEASURED_IN_FULL = 8  # a space this small was most likely written out to be compared
_NEIGHBOURS, _NEIGHBOURS_PER_DISTANCE = 60, 20
_thread_pools = cache(ThreadpoolController)


class ConfigSampler(BaseSampler):
    """Chooses a whole config at once. It raises SearchEnded where nothing more is worth a launch."""

    def __init__(
        self, definition: StudyDefinition, space: Space, rules_out: RulesOut = lambda config: False
    ) -> None:
        self._definition, self._space, self._rules_out = definition, space, rules_out
        self.latest = Suggestion({}, "")

    @abstractmethod
    def choose(self, history: History, study: Study, trial: FrozenTrial) -> Suggestion: ...

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        launches = launches_in(study, self._space, before=trial)
        history = History(self._definition, self._space, launches, self._rules_out)
        # The matrices are small, and more threads would only take cores from what is being measured.
        with _thread_pools().limit(limits=1):
            self.latest = self.choose(history, study, trial)
            while self._space.screen.skips(self._space.config(self.latest.parameters)):
                self.latest = self.choose(history, study, trial)
        return self.latest.parameters

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Optuna comes here for a value that it finds a rounding error off its step."""
        return self.latest.parameters[param_name]


class InformedSampler(ConfigSampler):
    """The default. It fits a forecast to the trials' curves, failures and gauges, and climbs on that."""

    def __init__(
        self,
        definition: StudyDefinition,
        space: Space,
        rules_out: RulesOut = lambda config: False,
        earlier: Sequence[StoredStudy] = (),
    ) -> None:
        """`earlier` studies shift its priors."""
        super().__init__(definition, space, rules_out)
        self._earlier = earlier
        self._forecast: Forecast | None = None

    @cached_property
    def _advisor(self) -> Advisor:
        return Advisor(self._definition, self._space, self._earlier)

    def choose(self, history: History, study: Study, trial: FrozenTrial) -> Suggestion:
        self._forecast = forecast = self._advisor.look(history.relevant, history.rng.getrandbits(32))
        fallback = history.any_left()
        if first := without_what_holds_it_back(history):
            return first
        if forecast.measured:
            return self._for_a_gain(history, forecast, fallback)
        return self._for_a_start(history, forecast, fallback)

    def _for_a_start(self, history: History, forecast: Forecast, fallback: Parameters) -> Suggestion:
        arithmetic_helps = self._definition.checkpoint.has_known_shape and last_lacked_memory(history)
        if needs_rescue(history) and not arithmetic_helps:
            return rescue(history, fallback)
        likeliest = self._advisor.likeliest_to_start(forecast, history, fallback)
        return likeliest or Suggestion(fallback, "nothing has started yet")

    def _for_a_gain(self, history: History, forecast: Forecast, fallback: Parameters) -> Suggestion:
        advice = self._advisor.most_promising(forecast, history, fallback)
        if advice is None:
            history.end_if_none_is_left()
            raise SearchEnded(NOTHING_LEFT)
        if stop := convergence(history, advice):
            raise SearchEnded(stop)
        return advice.suggestion

    def placement(self, config: Config, front: Sequence[Candidate]) -> Placement | None:
        """By its latest forecast. None where all of the config's loads are to be measured."""
        definition, forecast = self._definition, self._forecast
        is_thrifty = (
            definition.confirm and definition.budget.stop_early and self._space.size > _MEASURED_IN_FULL
        )
        has_users = bool(front) and not front[0].point.is_open_loop
        if is_thrifty and has_users and forecast and forecast.measured:
            return place(forecast, config, front)
        return None

    def estimated_merits(self, trials: Sequence[Launch]) -> dict[int, float]:
        with _thread_pools().limit(limits=1):
            forecast = self._advisor.look(trials, self._definition.seed)
            return estimated_merits(forecast) if forecast.measured else {}


class NamedSampler(ConfigSampler):
    """Asks one of Optuna's. If that was launched before or can't be launched, takes a neighbour that can."""

    def __init__(self, name: str, definition: StudyDefinition, space: Space, rules_out: RulesOut) -> None:
        super().__init__(definition, space, rules_out)
        self._name = name

    def choose(self, history: History, study: Study, trial: FrozenTrial) -> Suggestion:
        fallback = history.any_left()
        if first := first_suggestion(history, fallback):
            return first
        seed, reason = history.rng.getrandbits(32), f"Optuna's {self._name} sampler chose it"
        sampler = _OPTUNAS[self._name](seed)
        for _ in range(_DRAWS):
            parameters = self._draw(sampler, study, trial)
            if history.accepts(parameters):
                return Suggestion(parameters, reason)
        return Suggestion(self._neighbour(parameters, history, Random(seed)) or fallback, reason)

    def _draw(self, sampler: BaseSampler, study: Study, trial: FrozenTrial) -> Parameters:
        jointly = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))
        parameters = {}
        for dimension in self._space.dimensions:
            key = dimension.key
            if dimension.size == 1:
                value = dimension.at(0)
            elif key in jointly:
                value = jointly[key]
            else:
                value = sampler.sample_independent(study, trial, key, self._space.distributions[key])
            parameters[key] = dimension.tidy(value)
        return parameters

    def _neighbour(self, parameters: Parameters, history: History, rng: Random) -> Parameters | None:
        for attempt in range(_NEIGHBOURS):
            moved = rng.choices(self._space.dimensions, k=1 + attempt // _NEIGHBOURS_PER_DISTANCE)
            neighbour = parameters | {dimension.key: dimension.draw(rng) for dimension in moved}
            if history.accepts(neighbour):
                return neighbour
        return None


def sampler_for(
    definition: StudyDefinition, space: Space, rules_out: RulesOut, earlier: Sequence[StoredStudy]
) -> ConfigSampler:
    """The one that the spec names."""
    if definition.sampler != INFORMED:
        return NamedSampler(definition.sampler, definition, space, rules_out)
    if not space.dimensions:  # there is nothing to fit a forecast to
        return NamedSampler("random", definition, space, rules_out)
    return InformedSampler(definition, space, rules_out, earlier)
