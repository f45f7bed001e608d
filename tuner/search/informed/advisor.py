"""Chooses the next config: the most expected gain for its cost, among those likely to start."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from random import Random

import numpy as np

from tuner.core.bottlenecks import Bottleneck, bottlenecks
from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.engines.memory import AS_COMPUTED
from tuner.search.informed.encoding import Array, encode
from tuner.search.informed.forecast import Forecast, Problem
from tuner.search.informed.gain import ExpectedGain
from tuner.search.informed.reasons import reason_for, repeats
from tuner.search.informed.surrogate import Inputs
from tuner.search.informed.warm_start import learn_from
from tuner.search.space import Accepts, Parameters, Space
from tuner.spec.domains import Range
from tuner.storage.definition import StoredStudy, StudyDefinition

_MUTANTS, _RANDOM_DRAWS, _CLIMBS, _LEADERS = 120, 30, 3, 3
_CHANCE_POWER, _COST_POWER = 3.0, 0.2  # powers of the chance to start, and of a launch's cost
_RULED_OUT, _LONG_SHOT = 0.08, 0.25
_HOPE_OF_THE_UNTRIED = 0.06
_CHANGE_PENALTY = 0.98  # for each setting changed, so that none is changed for nothing
_UNASKED_PENALTY = 0.1  # for a lever whose bottleneck no gauge has shown
# A smaller gain could not be told from the noise between launches.
WORTHWHILE = 0.015
FEWEST_TRIALS_TO_CONVERGE = 5  # that worked


@dataclass(frozen=True)
class Advice:
    parameters: Parameters
    reason: str
    is_worthwhile: bool = True


@dataclass(frozen=True)
class _Option:
    parameters: Parameters
    config: Config
    score: float
    gain: float = 1
    likely_gain: float = 0
    capacity: float = 0
    untried: int = 0  # how many of its settings may matter, and have not been seen yet
    long_shot_rank: float = 0  # highest for the best config, with as many of those as do no harm


class Advisor:
    def __init__(self, study: StudyDefinition, space: Space, earlier: Sequence[StoredStudy]) -> None:
        self._study, self._space = study, space
        self._problem = Problem.of(study, space)
        self._shown: dict[Bottleneck, str] | None = None
        self._seeds = study.predecessor.seeds if study.predecessor else []
        self._warm_start = learn_from(earlier, self._problem)

    def look(self, launches: Sequence[Launch], seed: int) -> Forecast:
        """It also corrects the arithmetic by which the space skips configs."""
        if (shown := _bottlenecks_in(self._study, launches)) != self._shown:
            self._problem, self._shown = Problem.of(self._study, self._space, shown), shown
        forecast = Forecast(self._problem, launches, np.random.default_rng(seed), self._warm_start)
        self._space.correction = forecast.memory.correction if forecast.memory else AS_COMPUTED
        return forecast

    def advise(
        self,
        forecast: Forecast,
        running: Sequence[Config],
        accepts: Accepts,
        fallback: Parameters,
        rng: Random,
    ) -> Advice | None:
        """None where all that is left would fail, or repeat a launch in all but name."""
        climber = _HillClimb(self._space, rng, fallback)
        if not forecast.measured:
            rate = self._rate_for_a_start(forecast)
            options = climber.climb([self._study.baseline, *self._seeds], rate)
            best = next((option for option in options if accepts(option.parameters)), None)
            why = "by the memory arithmetic, it is likely to start"
            return Advice(best.parameters, why) if best else None
        leaders, rate = self._rate_for_gain(forecast, running)
        options = climber.climb([*(launch.config for launch in leaders), *self._seeds], rate)

        def first(ranked: Iterable[_Option]) -> _Option | None:
            possible = (option for option in ranked if option.score > 0 and accepts(option.parameters))
            if self._study.budget.stop_early:
                possible = (each for each in possible if not repeats(forecast, each.config, each.capacity))
            return next(possible, None)

        best = first(options)
        if best and best.gain < WORTHWHILE:  # before giving up, take a risk or a cost, or a long shot
            bolder = first(sorted((o for o in options if o.gain >= WORTHWHILE), key=lambda o: -o.gain))
            novel = sorted((o for o in options if o.untried), key=lambda o: -o.long_shot_rank)
            best = bolder or first(novel) or best
        if best is None:
            return None
        why = reason_for(forecast, leaders[0], best.config, best.capacity, best.likely_gain)
        why += ", with earlier studies as a prior" * bool(self._warm_start.studies)
        return Advice(best.parameters, why, best.gain >= WORTHWHILE or best.untried > 0)

    def _thrift(self, inputs: Inputs) -> Array:
        """A factor on each one's score, for the settings that it changes."""
        axes, may_stop = self._problem.axes, self._study.budget.stop_early
        changed = inputs.encoded.codes != encode(axes, [self._study.baseline]).codes
        unasked = 0 if may_stop else _UNASKED_PENALTY
        return np.where(changed, [unasked if a.awaits_gauges else _CHANGE_PENALTY for a in axes], 1).prod(
            axis=1
        )

    def _rate_for_a_start(self, forecast: Forecast) -> "_Rate":
        def rate(rows: list[Parameters], configs: list[Config]) -> Iterable[_Option]:
            inputs, chance = forecast.inputs(configs)
            score = chance**6 * self._thrift(inputs)
            score = score * inputs.devices**-0.05 * np.minimum(inputs.limits.batch, 256) ** 0.05
            return map(_Option, rows, configs, score.tolist())

        return rate

    def _rate_for_gain(self, forecast: Forecast, running: Sequence[Config]) -> tuple[list[Launch], "_Rate"]:
        launched = forecast.curves([launch.config for launch in forecast.measured], forecast.known)
        is_searched = not self._study.workload.levels
        so_far = ExpectedGain(self._study.goal, launched, launched, load_is_searched=is_searched)
        best = forecast.measured[int(np.argmax(so_far.of(launched)[1]))]
        ranked = (forecast.measured[index] for index in np.argsort(-so_far.shares, kind="stable"))
        leaders = [best, *(launch for launch in ranked if launch is not best)][:_LEADERS]
        if running:
            pending = forecast.curves(running, forecast.inputs(running)[0])
            launched = {name: np.concatenate([values, pending[name]]) for name, values in launched.items()}
        gains: list[ExpectedGain] = []

        def rate(rows: list[Parameters], configs: list[Config]) -> Iterable[_Option]:
            inputs, chance = forecast.inputs(configs)
            curves = forecast.curves(configs, inputs)
            if not gains:  # the first round of candidates shows how far the front may reach
                hoped = {name: values[chance > 0.5] for name, values in curves.items()}
                gains.append(ExpectedGain(self._study.goal, launched, hoped, load_is_searched=is_searched))
            draws, lead = gains[0].of(curves)
            gain = draws[:, 1:].mean(axis=1)
            doubt = curves["throughput"].std(axis=2).mean(axis=1)  # breaks ties where nothing is promised
            cost = forecast.seconds(configs) * inputs.devices**0.5
            worth = (gain + 1e-3 * doubt + 1e-9) * chance**_CHANCE_POWER * cost**-_COST_POWER
            score = worth * self._thrift(inputs) * (chance > _RULED_OUT)
            untried = forecast.untried_choices(inputs, best.config) * (chance > _LONG_SHOT)
            rank = lead + _HOPE_OF_THE_UNTRIED * untried + np.log(chance * self._thrift(inputs) + 1e-9)
            figures = (score, gain * chance, draws[:, 0], inputs.limits.requests, untried, rank)
            return map(_Option, rows, configs, *(column.tolist() for column in figures))

        return leaders, rate


def _bottlenecks_in(study: StudyDefinition, launches: Sequence[Launch]) -> dict[Bottleneck, str] | None:
    """Each as it first showed. None where the engine has no gauges."""
    gauged = [
        (launch, point) for launch in reversed(launches) for point in launch.curve if point.most_running
    ]
    found = {
        name: f"in trial {launch.number} {evidence}"
        for launch, point in gauged
        for name, evidence in bottlenecks(point, study.shared_prefix).items()
    }
    return found if gauged else None


_Rate = Callable[[list[Parameters], list[Config]], Iterable[_Option]]


class _HillClimb:
    """Scores configs near the leaders and some anywhere, then climbs from the best, a setting at a time."""

    def __init__(self, space: Space, rng: Random, fallback: Parameters) -> None:
        self._space, self._rng, self._fallback = space, rng, fallback
        self._seen: set[tuple[object, ...]] = set()

    def climb(self, leaders: Sequence[Config], rate: _Rate) -> list[_Option]:
        """Best first."""
        space, rng = self._space, self._rng
        starts = [self._fallback | space.parameters(config) for config in leaders]
        rows = [self._fallback, *starts, *(space.draw(rng) for _ in range(_RANDOM_DRAWS))]
        rows += [self._mutant(rng.choice(starts), starts) for _ in range(_MUTANTS)]
        rows += [row for start in starts[:2] for row in self._neighbours(start)]
        options: list[_Option] = []
        for _ in range(1 + _CLIMBS):
            unseen = ((row, space.config(row)) for row in rows if self._is_new(row))
            fresh = [(row, config) for row, config in unseen if space.has_room_for(config)]
            if fresh:
                options += rate([row for row, _ in fresh], [config for _, config in fresh])
            options.sort(key=lambda option: -option.score)
            tops = [option.parameters for option in options[: 4 * _LEADERS]]
            rows = [row for top in tops[:2] for row in self._neighbours(top)]
            rows += [self._mutant(rng.choice(tops), tops) for _ in range(_RANDOM_DRAWS)]
        return options

    def _is_new(self, row: Parameters) -> bool:
        key = tuple(row[dimension.key] for dimension in self._space.dimensions)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _mutant(self, row: Parameters, others: Sequence[Parameters]) -> Parameters:
        rng, mate = self._rng, self._rng.choice(others)
        crossed = {key: mate[key] if rng.random() < 0.3 else value for key, value in row.items()}
        mutated = rng.choices(self._space.dimensions, k=rng.randint(1, 5))
        return crossed | {dimension.key: dimension.draw(rng) for dimension in mutated}

    def _neighbours(self, row: Parameters) -> Iterator[Parameters]:
        for dimension in self._space.dimensions:
            drawn = [dimension.draw(self._rng) for _ in range(4 * isinstance(dimension.domain, Range))]
            yield from (row | {dimension.key: value} for value in (*dimension.landmarks()[:24], *drawn))
        # The same devices can be split in other ways, and that takes two changes at once.
        widths = [each for each in self._space.dimensions if each.flag.multiplies_devices]
        for one, other in combinations(widths, 2):
            yield from (
                row | {one.key: a, other.key: b} for a, b in product(one.landmarks(), other.landmarks())
            )
