"""Chooses the next config: the most expected gain for its cost, among those likely to start."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.records import Config, Launch
from tuner.engines.memory import AS_COMPUTED
from tuner.search.definition import Definition, StoredStudy
from tuner.search.informed.encoding import Array, encode
from tuner.search.informed.experience import learn_from
from tuner.search.informed.forecast import Forecast, Subject
from tuner.search.informed.gain import ExpectedGain
from tuner.search.informed.reasons import reason_for, repeats
from tuner.search.informed.surrogate import Batch
from tuner.search.space import Parameters, Space
from tuner.spec.domains import Range

_MUTANTS, _STRANGERS, _CLIMBS, _CLIMBERS = 120, 30, 3, 3
_CAUTION, _THRIFT = 3.0, 0.2  # powers of the chance to start, and of a launch's cost
_RULED_OUT, _LONG_SHOT = 0.08, 0.25
_PARSIMONY = 0.98  # for each setting changed, so that none is changed for nothing
# A launch is not worth its time for less than this share of the hypervolume.
WORTHWHILE = 0.008
FEWEST_TRIALS_TO_CONVERGE = 10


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
    gain: float
    likely_gain: float
    capacity: float
    tries_something_new: bool = False


class Advisor:
    def __init__(self, study: Definition, space: Space, earlier: Sequence[StoredStudy]) -> None:
        self._study, self._space = study, space
        self._subject = Subject.of(study, space)
        self._seeds = study.predecessor.seeds if study.predecessor else []
        self._experience = learn_from(earlier, self._subject)

    def look(self, launches: Sequence[Launch], seed: int) -> Forecast:
        """It also corrects the arithmetic by which the space skips configs."""
        learnt = self._experience
        forecast = Forecast(
            self._subject, launches, np.random.default_rng(seed), learnt.lesson, learnt.failures
        )
        self._space.correction = forecast.memory.correction if forecast.memory else AS_COMPUTED
        return forecast

    def advise(
        self,
        forecast: Forecast,
        running: Sequence[Config],
        accepts: Callable[[Parameters], bool],
        anything: Parameters,
        rng: random.Random,
    ) -> Advice | None:
        """None where all that is left would fail, or repeat a launch in all but name."""
        rounds = _Rounds(self._space, rng, anything)
        if not forecast.measured:
            rate = self._rate_for_a_start(forecast)
            options = rounds.climb([self._study.baseline, *self._seeds], rate)
            best = next((option for option in options if accepts(option.parameters)), None)
            return (
                Advice(best.parameters, "by the memory arithmetic, it is likely to start") if best else None
            )
        leaders, rate = self._rate_for_gain(forecast, running)
        options = rounds.climb([*(launch.config for launch in leaders), *self._seeds], rate)

        def first(ranked: Iterable[_Option]) -> _Option | None:
            possible = (option for option in ranked if option.score > 0 and accepts(option.parameters))
            if not self._study.budget.stop_early:
                return next(possible, None)
            return next(
                (o for o in possible if not repeats(self._subject, forecast, o.config, o.capacity)), None
            )

        best = first(options)
        if best and best.gain < WORTHWHILE:  # before giving up, take a risk or a cost, or a long shot
            bolder = first(sorted((o for o in options if o.gain >= WORTHWHILE), key=lambda o: -o.gain))
            best = bolder or first(o for o in options if o.tries_something_new) or best
        if best is None:
            return None
        why = reason_for(self._subject, forecast, leaders[0], best.config, best.capacity, best.likely_gain)
        return Advice(
            best.parameters,
            why + ", with earlier studies as a prior" * bool(self._experience.studies),
            best.gain >= WORTHWHILE or best.tries_something_new,
        )

    def _changes(self, batch: Batch) -> Array:
        changes: Array = (
            batch.encoded.codes != encode(self._subject.axes, [self._study.baseline]).codes
        ).sum(axis=1)
        return changes

    def _rate_for_a_start(self, forecast: Forecast) -> "_Rate":
        def rate(rows: list[Parameters], configs: list[Config]) -> Iterable[_Option]:
            batch, chance = forecast.batch(configs)
            score = (
                chance**6
                * _PARSIMONY ** self._changes(batch)
                * batch.devices**-0.05
                * np.minimum(batch.limits.batch, 256) ** 0.05
            )
            return (
                _Option(row, config, float(s), 1, 0, 0)
                for row, config, s in zip(rows, configs, score, strict=True)
            )

        return rate

    def _rate_for_gain(self, forecast: Forecast, running: Sequence[Config]) -> tuple[list[Launch], "_Rate"]:
        launched = forecast.curves([launch.config for launch in forecast.measured], forecast.known)
        is_searched = not self._study.workload.levels
        shares = ExpectedGain(self._study.goal, launched, launched, load_is_searched=is_searched).shares
        leaders = [forecast.measured[index] for index in np.argsort(-shares, kind="stable")[:_CLIMBERS]]
        if running:
            pending = forecast.curves(running, forecast.batch(running)[0])
            launched = {name: np.concatenate([values, pending[name]]) for name, values in launched.items()}
        gains: list[ExpectedGain] = []

        def rate(rows: list[Parameters], configs: list[Config]) -> Iterable[_Option]:
            batch, chance = forecast.batch(configs)
            curves = forecast.curves(configs, batch)
            if not gains:  # the first round of candidates shows how far the front may reach
                hoped = {name: values[chance > 0.5] for name, values in curves.items()}
                gains.append(ExpectedGain(self._study.goal, launched, hoped, load_is_searched=is_searched))
            draws = gains[0].of(curves)
            gain = draws[:, 1:].mean(axis=1)
            doubt: Array = (
                curves["throughput"].std(axis=2).mean(axis=1)
            )  # breaks ties where nothing is promised
            cost = forecast.seconds(configs) * batch.devices**0.5
            score = (
                (gain + 1e-3 * doubt + 1e-9)
                * chance**_CAUTION
                * cost**-_THRIFT
                * _PARSIMONY ** self._changes(batch)
                * (chance > _RULED_OUT)
            )
            is_new = forecast.has_untried_choice(batch) & (chance > _LONG_SHOT)
            figures = (score, gain * chance, draws[:, 0], batch.limits.requests, is_new)
            return (
                _Option(*fields) for fields in zip(rows, configs, *(f.tolist() for f in figures), strict=True)
            )

        return leaders, rate


_Rate = Callable[[list[Parameters], list[Config]], Iterable[_Option]]


class _Rounds:
    """Scores configs near the leaders and some anywhere, then climbs from the best, a setting at a time."""

    def __init__(self, space: Space, rng: random.Random, anything: Parameters) -> None:
        self._space, self._rng, self._anything = space, rng, anything
        self._seen: set[tuple[object, ...]] = set()

    def climb(self, leaders: Sequence[Config], rate: _Rate) -> list[_Option]:
        """Best first."""
        space, rng = self._space, self._rng
        starts = [self._anything | space.parameters(config) for config in leaders]
        rows = [self._anything, *starts, *(space.draw(rng) for _ in range(_STRANGERS))]
        rows += [self._mutant(rng.choice(starts), starts) for _ in range(_MUTANTS)]
        rows += [row for start in starts[:2] for row in self._neighbours(start)]
        options: list[_Option] = []
        for _ in range(1 + _CLIMBS):
            fresh = [
                (row, config)
                for row in rows
                if self._is_new(row) and space.has_room_for(config := space.config(row))
            ]
            if fresh:
                options += rate([row for row, _ in fresh], [config for _, config in fresh])
            options.sort(key=lambda option: -option.score)
            tops = [option.parameters for option in options[: 4 * _CLIMBERS]]
            rows = [row for top in tops[:2] for row in self._neighbours(top)]
            rows += [self._mutant(rng.choice(tops), tops) for _ in range(_STRANGERS)]
        return options

    def _is_new(self, row: Parameters) -> bool:
        key = tuple(row[dimension.key] for dimension in self._space.dimensions)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _mutant(self, row: Parameters, others: Sequence[Parameters]) -> Parameters:
        rng, mate = self._rng, self._rng.choice(others)
        crossed = {key: mate[key] if rng.random() < 0.3 else value for key, value in row.items()}
        return crossed | {
            d.key: d.draw(rng) for d in rng.choices(self._space.dimensions, k=rng.randint(1, 5))
        }

    def _neighbours(self, row: Parameters) -> Iterator[Parameters]:
        for dimension in self._space.dimensions:
            drawn = [dimension.draw(self._rng) for _ in range(4 * isinstance(dimension.domain, Range))]
            yield from (row | {dimension.key: value} for value in (*dimension.landmarks()[:24], *drawn))
