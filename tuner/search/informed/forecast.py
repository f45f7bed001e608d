"""All that the launches so far say of any config: whether it starts, what it runs at once, and how fast."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from tuner.core.bottlenecks import Bottleneck
from tuner.core.config import Config
from tuner.core.failure import MEMORY_KINDS
from tuner.core.front import candidates, pareto_front
from tuner.core.goal import slo_violation
from tuner.core.launch import Launch
from tuner.core.point import MAX_CONCURRENCY
from tuner.search.informed.capacity import CapacityModel
from tuner.search.informed.encoding import Array, Axis, Encoded, encode
from tuner.search.informed.failure_model import FailedConfig, FailureModel
from tuner.search.informed.memory_model import MemoryModel, MemoryTerms
from tuner.search.informed.surrogate import OVERLOAD, Surrogate, SurrogateInputs, WeightPrior
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition

_MOST_POINTS = 500
# In a space this small, the user most likely meant each config.
_SMALL_SPACE = 20
_COMPILING = 2.0  # how much longer a start is taken to be, until both kinds have been timed
_CHANCE_IF_TOO_LARGE = 0.3


@dataclass(frozen=True)
class Problem:
    """What stays the same through a study, until its gauges show another bottleneck."""

    study: StudyDefinition
    axes: list[Axis]
    terms: MemoryTerms
    usual_batch: float
    is_small: bool
    shown: dict[Bottleneck, str]  # each with its evidence

    @classmethod
    def of(
        cls,
        study: StudyDefinition,
        space: Space,
        shown: dict[Bottleneck, str] | None = None,
        surprise: float = 0,
    ) -> "Problem":
        """`shown` is None where there are no gauges to tell."""
        usual = study.engine.space.usual_values(study)
        axes = []
        for dimension in space.dimensions:
            guesses = [guess[dimension.key] for guess in space.guesses if dimension.key in guess]
            is_idle = shown is not None and dimension.flag.relieves not in (None, *shown)
            axes.append(
                Axis(study, dimension, usual.get(dimension.name), guesses, is_idle=is_idle, surprise=surprise)
            )
        batch = study.flags[study.flags.named_for("batch")]
        usual_batch = float(usual.get(batch.name) or batch.usual or MAX_CONCURRENCY)
        return cls(study, axes, MemoryTerms(study), usual_batch, space.size <= _SMALL_SPACE, shown or {})

    def for_study(self, other: StudyDefinition) -> "Problem":
        return replace(self, study=other, terms=MemoryTerms(other))


@dataclass
class WarmStart:
    """What earlier studies contribute."""

    prior: WeightPrior | None = None
    failures: list[FailedConfig] = field(default_factory=list)
    studies: int = 0


class Forecast:
    def __init__(
        self, problem: Problem, launches: Sequence[Launch], rng: np.random.Generator, start: WarmStart
    ) -> None:
        self.problem, self._study = problem, problem.study
        ended = [launch for launch in launches if launch.state in ("complete", "pruned")]
        started = [launch for launch in ended if launch.curve]
        failures = [FailedConfig(launch.config, launch.failure) for launch in ended if launch.failure]
        self.failed = [each.config for each in failures]
        self._lacked_memory = any(failed.failure.kind in MEMORY_KINDS for failed in failures)
        self.memory = MemoryModel(problem.terms, ended, rng) if problem.terms.is_known else None
        self.measured = self._most_informative(started)
        configs = [launch.config for launch in started]
        self._failures = FailureModel(problem.axes, configs, [*start.failures, *failures])
        self._started = encode(problem.axes, configs)
        self._started_widths = [self._study.devices_for(config) for config in configs]
        self._capacity = CapacityModel(self._study, problem.usual_batch, started)
        if self.measured:
            origin = encode(problem.axes, [self._study.baseline]).features[0]
            self.surrogate = Surrogate(problem.axes, origin, self._metrics())
            self.known = self.inputs([launch.config for launch in self.measured], self.measured)[0]
            self.surrogate.fit(self.measured, self.known, rng, start.prior)
            self.loads = self._loads()

    def inputs(
        self, configs: Sequence[Config], launches: Sequence[Launch] = ()
    ) -> tuple[SurrogateInputs, Array]:
        """With each one's chance to start. `launches` are theirs, where they have run."""
        chance, tokens = self._memory(configs)
        for index, launch in enumerate(launches):
            logged = launch.outcome.kv_cache_tokens if launch.outcome else None
            tokens[index] = logged or np.inf
        encoded = encode(self.problem.axes, configs)
        devices = np.array([self._study.devices_for(config) for config in configs])
        limits = self._capacity.limits(configs, tokens)
        return SurrogateInputs(encoded, limits, devices), chance * self._failures.chance(encoded)

    def curves(self, configs: Sequence[Config], inputs: SurrogateInputs) -> dict[str, Array]:
        study = self._study
        curves = self.surrogate.predict(inputs, self.loads)
        if study.goal.needs_context:
            stated = (study.engine.space.context(c.flags) or study.checkpoint_for(c).context for c in configs)
            lengths = np.log([length or 1 for length in stated], dtype=np.float32)
            curves["context"] = np.zeros_like(curves["throughput"]) + lengths[:, None, None]
        return curves

    def untried_choices(self, inputs: SurrogateInputs, leader: Config) -> Array:
        """By config, how many of its choices, ends of ranges and layouts no launch has had."""
        untried = (~np.isin(inputs.devices, self._started_widths)).astype(int)
        untried += self.is_new_layout(inputs.encoded)
        # At another width, another limit may have hidden what a size does.
        width = self._study.devices_for(leader)
        seen = self._started.sizes[np.equal(self._started_widths, width)]
        for column, axis in enumerate(self.problem.axes):
            if axis.is_ordered:
                is_unseen = axis.is_unseen_end(inputs.encoded.sizes[:, column], seen[:, column])
                untried += is_unseen & (inputs.devices == width)
            elif not axis.awaits_gauges:
                untried += ~np.isin(inputs.encoded.codes[:, column], self._started.codes[:, column])
        return untried

    def tried_once(self, encoded: Encoded, leader: Config) -> Array:
        """By config, how many of its choices only one launch has had. Another change may have hidden them."""
        is_choice = [not (axis.is_ordered or axis.awaits_gauges) for axis in self.problem.axes]
        launches = (encoded.codes[:, None] == self._started.codes).sum(axis=1)
        is_other = encoded.codes != encode(self.problem.axes, [leader]).codes
        return np.asarray(((launches == 1) & is_other)[:, is_choice].sum(axis=1))

    def is_new_layout(self, encoded: Encoded) -> Array:
        """A split of the devices decides kernels and cache at once, so its parts say little of it."""
        widths = [axis.flag.multiplies_devices for axis in self.problem.axes]
        is_same = encoded.codes[:, widths][:, None] == self._started.codes[:, widths]
        return ~is_same.all(axis=2).any(axis=1)

    def seconds(self, configs: Sequence[Config]) -> Array:
        """How long a launch of each is likely to take."""
        switch = self._study.engine.flags.named_for("eager")
        outcomes = [(each.config.flags.get(switch), each.outcome) for each in self.measured if each.outcome]
        eager = [outcome.startup_s or 1 for is_eager, outcome in outcomes if is_eager]
        compiled = [outcome.startup_s or 1 for is_eager, outcome in outcomes if not is_eager]
        eager_s = fmean(eager) if eager else fmean(compiled) / _COMPILING
        compiled_s = fmean(compiled) if compiled else eager_s * _COMPILING
        load_s = fmean(outcome.load_s or 1 for _, outcome in outcomes)
        graphs = {self._graphs_of(each.config) for each in self.measured}

        def startup_s(config: Config) -> float:
            is_ready = config.flags.get(switch) or self._graphs_of(config) in graphs
            return eager_s if is_ready else compiled_s

        return np.array([startup_s(each) + load_s for each in configs])

    def _graphs_of(self, config: Config) -> str:
        """Equal for configs that the engine says share their compiled graphs."""
        keeping = self._study.search.keep_graphs
        return repr(sorted((name, v) for name, v in config.settings.items() if name not in keeping))

    def _memory(self, configs: Sequence[Config]) -> tuple[Array, Array]:
        study = self._study
        if self.memory is None:
            found = (study.engine.memory.estimate(study, config) for config in configs)
            chance = np.array([_CHANCE_IF_TOO_LARGE if each.fits is False else 1.0 for each in found])
            return chance, np.full(len(configs), np.inf)
        chance, tokens = self.memory.judge(configs)
        if self.problem.is_small and not self._lacked_memory:  # an estimate alone only puts a config last
            chance = np.maximum(chance, _CHANCE_IF_TOO_LARGE)
        is_logged = any(launch.outcome and launch.outcome.kv_cache_tokens for launch in self.measured)
        return chance, tokens if is_logged else np.full(len(configs), np.inf)

    def _most_informative(self, started: Sequence[Launch]) -> list[Launch]:
        """Those on the front and then the latest, as many as can be fitted quickly."""
        goal = self._study.goal
        on_front = {each.launch.number for each in pareto_front(candidates(started, goal), goal)}
        ranked = sorted(started, key=lambda launch: (launch.number not in on_front, -launch.number))
        points = np.cumsum([len(launch.curve) for launch in ranked])
        return [launch for launch, total in zip(ranked, points, strict=True) if total <= _MOST_POINTS]

    def _metrics(self) -> list[str]:
        goal = self._study.goal
        names = dict.fromkeys([*goal.objectives, *goal.slo, goal.leading_metric])
        overloaded = any(
            slo_violation(point.metrics, {}) for launch in self.measured for point in launch.curve
        )
        learnt = [name for name in names if name not in ("throughput", "error_rate", "context")]
        return [*learnt, OVERLOAD] if overloaded else learnt

    def _loads(self) -> Array:
        if levels := self._study.workload.levels:
            return np.array([load.amount for load in levels], dtype=float)
        highest = max(point.amount for launch in self.measured for point in launch.curve)
        top = np.ceil(np.log2(2 * highest))
        finer_from = max(0, top - 5) if self._study.workload.concurrency else top - 5  # a rate may be below 1
        return 2 ** np.concatenate([np.arange(0, finer_from), np.arange(finer_from, top + 0.1, 0.5)])
