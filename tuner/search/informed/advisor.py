"""Chooses the next config: the most expected gain for its cost, among those likely to start."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.bottlenecks import Bottleneck, bottlenecks
from tuner.core.config import Config
from tuner.core.front import candidates, preferred
from tuner.core.launch import Launch
from tuner.engines.memory import AS_COMPUTED
from tuner.search.history import History, Suggestion
from tuner.search.informed.binding_limit import BindingLimit
from tuner.search.informed.encoding import Array, encode
from tuner.search.informed.forecast import Forecast, Problem
from tuner.search.informed.gain import ExpectedGain
from tuner.search.informed.hill_climb import HillClimb, Scored
from tuner.search.informed.reasons import reason_for, repeats
from tuner.search.informed.surrogate import SurrogateInputs
from tuner.search.informed.warm_start import learn_from
from tuner.search.space import Parameters, Space
from tuner.storage.definition import StoredStudy, StudyDefinition

_LEADERS = 3
# What any value may do that its prior knows nothing of, as a logarithm. It grows over these launches.
_SURPRISE, _PRIORS_FADE = 0.07, (2, 7)
_CHANCE_POWER, _COST_POWER = 3.0, 0.2  # powers of the chance to start, and of a launch's cost
_RULED_OUT, _LONG_SHOT = 0.08, 0.25  # chances to start
# Gains that are hoped for beyond the forecast: of an untried value or layout, and of easing what binds.
_HOPE_OF_THE_UNTRIED, _HOPE_OF_A_LAYOUT, _HOPE_OF_EASING = 0.03, 0.08, 0.6
_MOST_HOPES = 3
_FAR_BEHIND = 0.15  # a logarithm. In a config that is so slow, a new value would say little of the best one.
_MISJUDGED_LAYOUT = 0.4  # the same for a split of the devices, which the forecast may be far wrong about
_CHANGE_PENALTY = 0.98  # for each setting changed, so that none is changed for nothing
_UNASKED_PENALTY = 0.1  # for a lever whose bottleneck no gauge has shown
# A smaller gain could not be told from the noise between launches.
_WORTHWHILE = 0.015
_NEGLIGIBLE = 0.005
# Of one launch, as logarithms. Where the load is searched for, a little speed buys many more users.
_MOST_LUCK, _MOST_LUCK_AT_AN_EDGE = 0.15, 0.35


@dataclass(frozen=True)
class Advice:
    suggestion: Suggestion
    is_worthwhile: bool


@dataclass(frozen=True)
class _Prospect(Scored):
    gain: float  # the mean over the forecast's draws, times the chance to start
    likely_gain: float  # by the forecast's mean
    capacity: float  # the requests that it runs at once
    untried: int  # how many of its settings may matter, and have not been seen yet
    long_shot_rank: float  # highest for the best config, with as many of those as do no harm


class Advisor:
    def __init__(self, study: StudyDefinition, space: Space, earlier: Sequence[StoredStudy]) -> None:
        self._study, self._space = study, space
        self._problem = Problem.of(study, space)
        self._surprise = 0.0
        self._shown: dict[Bottleneck, str] | None = None
        self._seeds = study.predecessor.seeds if study.predecessor else []
        self._warm_start = learn_from(earlier, self._problem)

    def look(self, launches: Sequence[Launch], seed: int) -> Forecast:
        """It also corrects the arithmetic by which the space skips configs."""
        shown = _bottlenecks_in(self._study, launches)
        logged = _as_the_baseline_ran(self._study, launches)
        surprise = _surprise_after(launches)
        if (shown, surprise, logged.defaults) != (self._shown, self._surprise, self._problem.study.defaults):
            self._problem = Problem.of(logged, self._space, shown, surprise)
            self._shown, self._surprise = shown, surprise
        forecast = Forecast(self._problem, launches, np.random.default_rng(seed), self._warm_start)
        self._space.correction = forecast.memory.correction if forecast.memory else AS_COMPUTED
        return forecast

    def likeliest_to_start(
        self, forecast: Forecast, history: History, fallback: Parameters
    ) -> Suggestion | None:
        def rate(rows: list[Parameters], configs: list[Config]) -> Iterable[Scored]:
            inputs, chance = forecast.inputs(configs)
            score = chance**6 * _change_penalty(forecast, inputs)
            score = score * inputs.devices**-0.05 * np.minimum(inputs.limits.batch, 256) ** 0.05
            return map(Scored, rows, configs, score.tolist())

        starts = [self._study.baseline, *self._seeds]
        for each in HillClimb(self._space, history.rng, fallback).climb(starts, rate):
            if history.accepts(each.parameters):
                return Suggestion(each.parameters, "by the memory arithmetic, it is likely to start")
        return None

    def most_promising(self, forecast: Forecast, history: History, fallback: Parameters) -> Advice | None:
        """None where all that is left would fail, or repeat a launch in all but name."""
        acquisition = _Acquisition(forecast, history.running)
        starts = [*(launch.config for launch in acquisition.leaders), *self._seeds]
        prospects = HillClimb(self._space, history.rng, fallback).climb(starts, acquisition.rate)
        best = self._pick(prospects, forecast, history)
        if best is None:
            return None
        why = acquisition.limit.reason_for(best.config) or reason_for(
            forecast, acquisition.leaders[0], best.config, best.capacity, best.likely_gain
        )
        if self._warm_start.studies:
            why += ", with earlier studies as a prior"
        return Advice(
            Suggestion(best.parameters, why), is_worthwhile=best.gain >= _NEGLIGIBLE or best.untried > 0
        )

    def _pick(self, prospects: Sequence[_Prospect], forecast: Forecast, history: History) -> _Prospect | None:
        def is_possible(each: _Prospect) -> bool:
            if not (each.score > 0 and history.accepts(each.parameters)):
                return False
            return not (self._study.budget.stop_early and repeats(forecast, each.config, each.capacity))

        best = next(filter(is_possible, prospects), None)
        if best is None or best.gain >= _WORTHWHILE:
            return best
        # Before giving up, take a risk or a cost, or else a long shot.
        bolder = sorted((each for each in prospects if each.gain >= _WORTHWHILE), key=lambda each: -each.gain)
        novel = sorted((each for each in prospects if each.untried), key=lambda each: -each.long_shot_rank)
        return next(filter(is_possible, [*bolder, *novel]), best)


class _Acquisition:
    """What a launch of each config is worth, beside those that are measured or running."""

    def __init__(self, forecast: Forecast, running: Sequence[Config]) -> None:
        self._forecast, self._study = forecast, forecast.problem.study
        self._launched = forecast.curves([launch.config for launch in forecast.measured], forecast.known)
        self.leaders = self._leaders()
        self.limit = BindingLimit(forecast, running)
        if running:
            pending = forecast.curves(running, forecast.inputs(running)[0])
            self._launched = {
                name: np.concatenate([values, pending[name]]) for name, values in self._launched.items()
            }
        self._expected_gain: ExpectedGain | None = None

    def rate(self, rows: list[Parameters], configs: list[Config]) -> Iterable[_Prospect]:
        forecast = self._forecast
        inputs, chance = forecast.inputs(configs)
        curves = forecast.curves(configs, inputs)
        if self._expected_gain is None:  # the first round of candidates shows how far the front may reach
            self._expected_gain = self._gain({name: values[chance > 0.5] for name, values in curves.items()})
        draws, lead = self._expected_gain.of(curves)
        untried = np.where(chance > _LONG_SHOT, forecast.untried_choices(inputs, self.leaders[0].config), 0)
        gain = draws[:, 1:].mean(axis=1) + self._hope(inputs, untried, lead)
        doubt = curves["throughput"].std(axis=2).mean(axis=1)  # breaks ties where nothing is promised
        cost = forecast.seconds(configs) * inputs.devices**0.5
        penalty = _change_penalty(forecast, inputs)
        worth = (gain + 1e-3 * doubt + 1e-9) * chance**_CHANCE_POWER * cost**-_COST_POWER
        score = np.where(chance > _RULED_OUT, worth * penalty, 0)
        long_shot_rank = lead + 2 * _HOPE_OF_THE_UNTRIED * untried + np.log(chance * penalty + 1e-9)
        columns = (score, gain * chance, draws[:, 0], inputs.limits.requests, untried, long_shot_rank)
        return map(_Prospect, rows, configs, *(column.tolist() for column in columns))

    def _hope(self, inputs: SurrogateInputs, untried: Array, lead: Array) -> Array:
        """Effects have long tails, so the forecast's silence on a value is no evidence against it."""
        behind = np.minimum(lead, 0)
        in_doubt = untried + self._forecast.tried_once(inputs.encoded, self.leaders[0].config) / 2
        of_new_values = (
            _HOPE_OF_THE_UNTRIED * np.minimum(in_doubt, _MOST_HOPES) * np.exp(behind / _FAR_BEHIND)
        )
        is_new_layout = self._forecast.is_new_layout(inputs.encoded)
        of_a_layout = _HOPE_OF_A_LAYOUT * is_new_layout * np.exp(behind / _MISJUDGED_LAYOUT)
        easing = (self.limit.untried_easing(inputs.encoded) ** 2).sum(axis=1)  # half the way may show nothing
        return (
            of_new_values + of_a_layout + _HOPE_OF_EASING * easing * self.limit.room_for_more(inputs.limits)
        )

    def _leaders(self) -> list[Launch]:
        """The launch with the best point, and then those that hold the most of the front."""
        measured, so_far = self._forecast.measured, self._gain(self._launched)
        _, leads = so_far.of(self._launched)
        best = measured[int(np.argmax(leads))]
        by_share = (measured[index] for index in np.argsort(-so_far.shares, kind="stable"))
        return [best, *(launch for launch in by_share if launch is not best)][:_LEADERS]

    def _gain(self, hoped: dict[str, Array]) -> ExpectedGain:
        is_searched = not self._study.workload.levels
        return ExpectedGain(self._study.goal, self._launched, hoped, load_is_searched=is_searched)


def estimated_merits(forecast: Forecast) -> dict[int, float]:
    """By measured trial, a logarithm of what the user prefers. Each rests on all the trials.

    It is empty where the forecast denies what was measured, as it may at the very edge of an SLO.
    """
    study, measured = forecast.problem.study, forecast.measured
    curves = forecast.curves([launch.config for launch in measured], forecast.known)
    _, leads = ExpectedGain(study.goal, curves, curves, load_is_searched=not study.workload.levels).of(curves)
    merits = {launch.number: float(lead) for launch, lead in zip(measured, leads, strict=True)}
    fastest = preferred(candidates(measured, study.goal), study.goal)
    most_luck = _MOST_LUCK if study.workload.levels else _MOST_LUCK_AT_AN_EDGE
    return merits if fastest and merits[fastest.launch.number] > -most_luck else {}


def _change_penalty(forecast: Forecast, inputs: SurrogateInputs) -> Array:
    """A factor on each one's score, for the settings that it changes."""
    study, axes = forecast.problem.study, forecast.problem.axes
    is_changed = inputs.encoded.codes != encode(axes, [study.baseline]).codes
    unasked = 0 if study.budget.stop_early else _UNASKED_PENALTY
    penalties = [unasked if axis.awaits_gauges else _CHANGE_PENALTY for axis in axes]
    return np.where(is_changed, penalties, 1).prod(axis=1)


def _surprise_after(launches: Sequence[Launch]) -> float:
    """The priors steer the first launches. After those, any value may do what they don't expect."""
    worked = sum(bool(launch.curve) for launch in launches)
    return float(np.interp(worked, _PRIORS_FADE, (0, _SURPRISE)))


def _as_the_baseline_ran(study: StudyDefinition, launches: Sequence[Launch]) -> StudyDefinition:
    """What the engine logged for the flags that it was left to choose outranks what it said beforehand."""
    outcome = next((each.outcome for each in launches if each.is_baseline and each.curve), None)
    chosen = outcome.effective.items() if outcome and not study.flags.shifts_defaults(study.baseline) else ()
    logged = {name: v for name, v in chosen if study.defaults.has(name) and name not in study.baseline.flags}
    return study.model_copy(update={"defaults": study.defaults.updated(logged)})


def _bottlenecks_in(study: StudyDefinition, launches: Sequence[Launch]) -> dict[Bottleneck, str] | None:
    """Each as it first showed. None where the engine has no gauges."""
    gauged = [
        (launch, point) for launch in reversed(launches) for point in launch.curve if point.most_running
    ]
    if not gauged:
        return None
    shown = {}
    for launch, point in gauged:
        for name, evidence in bottlenecks(point, study.shared_prefix).items():
            shown[name] = f"in trial {launch.number} {evidence}"
    return shown
