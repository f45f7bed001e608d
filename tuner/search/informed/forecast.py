"""All that the launches so far say of any config: whether it starts, what it runs at once, and how fast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tuner.core.front import candidates, pareto_front
from tuner.core.goal import slo_violation
from tuner.core.records import MAX_CONCURRENCY, MEMORY_KINDS, Config, Launch
from tuner.search.definition import Definition
from tuner.search.informed.blame import Blame, FailedConfig
from tuner.search.informed.capacity import Capacity
from tuner.search.informed.encoding import Array, Axis, encode
from tuner.search.informed.memory_belief import MemoryBelief, MemoryTerms
from tuner.search.informed.surrogate import TROUBLE, Batch, Lesson, Surrogate
from tuner.search.space import Space

_MOST_POINTS = 500
_MAY_MATTER = 0.05
# A space this small was most likely written out to be compared in full.
SMALL_SPACE = 20
_COMPILING = 2.0  # how much longer a start is taken to be, until both kinds have been timed
_AGAINST_THE_ARITHMETIC = 0.3


@dataclass(frozen=True)
class Subject:
    """What stays the same through a study."""

    study: Definition
    axes: list[Axis]
    terms: MemoryTerms
    usual_batch: float
    is_small: bool

    @classmethod
    def of(cls, study: Definition, space: Space) -> "Subject":
        usual, guesses = study.engine.space.usual_values(study), study.search.first_guesses
        axes = [
            Axis(d, usual.get(d.name), [g[d.key] for g in guesses if d.key in g]) for d in space.dimensions
        ]
        batch = study.engine.flags[study.engine.flags.named_for("batch")]
        usual_batch = usual.get(batch.name) or batch.usual or MAX_CONCURRENCY
        return cls(study, axes, MemoryTerms(study), float(usual_batch), space.size <= SMALL_SPACE)

    def for_study(self, other: Definition) -> "Subject":
        return replace(self, study=other, terms=MemoryTerms(other))


class Forecast:
    def __init__(
        self,
        subject: Subject,
        launches: Sequence[Launch],
        rng: np.random.Generator,
        lesson: Lesson | None = None,
        earlier_failures: Sequence[FailedConfig] = (),
    ) -> None:
        self._subject, self._study = subject, subject.study
        ended = [launch for launch in launches if launch.state in ("complete", "pruned")]
        started = [launch for launch in ended if launch.curve]
        failures = [FailedConfig(launch.config, launch.failure) for launch in ended if launch.failure]
        self._lacked_memory = any(failed.failure.kind in MEMORY_KINDS for failed in failures)
        self.memory = MemoryBelief(subject.terms, ended, rng) if subject.terms.is_known else None
        self.measured = self._most_telling(started)
        self._blame = Blame(
            subject.axes, [launch.config for launch in started], [*earlier_failures, *failures]
        )
        self._started_codes = encode(subject.axes, [launch.config for launch in started]).codes
        self._started_widths = [self._study.devices_for(launch.config) for launch in started]
        self._capacity = Capacity(self._study, subject.usual_batch, started)
        if self.measured:
            origin = encode(subject.axes, [self._study.baseline]).features[0]
            self.surrogate = Surrogate(subject.axes, origin, self._metrics())
            self.known = self.batch([launch.config for launch in self.measured], self.measured)[0]
            self.surrogate.fit(self.measured, self.known, rng, lesson)
            self.loads = self._loads()

    def batch(self, configs: Sequence[Config], launches: Sequence[Launch] = ()) -> tuple[Batch, Array]:
        """With each one's chance to start. `launches` are theirs, where they have run."""
        chance, tokens = self._memory(configs)
        for index, launch in enumerate(launches):
            tokens[index] = (launch.outcome and launch.outcome.kv_cache_tokens) or np.inf
        encoded = encode(self._subject.axes, configs)
        devices = np.array([self._study.devices_for(config) for config in configs])
        return Batch(encoded, self._capacity.limits(configs, tokens), devices), chance * self._blame.chance(
            encoded
        )

    def curves(self, configs: Sequence[Config], batch: Batch) -> dict[str, Array]:
        curves = self.surrogate.predict(batch, self.loads)
        if self._study.goal.needs_context:
            lengths = [
                self._study.engine.space.context(c.flags) or self._study.checkpoint_for(c).context or 1
                for c in configs
            ]
            curves["context"] = (
                np.zeros_like(curves["throughput"]) + np.log(lengths, dtype=np.float32)[:, None, None]
            )
        return curves

    def has_untried_choice(self, batch: Batch) -> Array:
        """Effects have long tails, so no choice that may matter, nor any width, is dismissed unseen."""
        untried = ~np.isin(batch.devices, self._started_widths)
        for column, axis in enumerate(self._subject.axes):
            if not axis.is_ordered and axis.prior.spread >= _MAY_MATTER:
                untried |= ~np.isin(batch.encoded.codes[:, column], self._started_codes[:, column])
        return untried

    def seconds(self, configs: Sequence[Config]) -> Array:
        """How long a launch of each is likely to take."""
        switch = self._study.engine.flags.named_for("eager")
        outcomes = [
            (bool(each.config.flags.get(switch)), each.outcome) for each in self.measured if each.outcome
        ]
        eager, compiled = (
            [o.startup_s or 1 for is_eager, o in outcomes if is_eager == kind] for kind in (True, False)
        )
        starts = {
            True: fmean(eager) if eager else fmean(compiled) / _COMPILING,
            False: fmean(compiled) if compiled else fmean(eager) * _COMPILING,
        }
        load_s = fmean(outcome.load_s or 1 for _, outcome in outcomes)
        return np.array([starts[bool(config.flags.get(switch))] + load_s for config in configs])

    def _memory(self, configs: Sequence[Config]) -> tuple[Array, Array]:
        study = self._study
        if self.memory is None:
            found = (study.engine.memory.estimate(study, config) for config in configs)
            chance = np.array([_AGAINST_THE_ARITHMETIC if each.fits is False else 1.0 for each in found])
            return chance, np.full(len(configs), np.inf)
        chance, tokens = self.memory.judge(configs)
        if self._subject.is_small and not self._lacked_memory:  # an estimate alone only puts a config last
            chance = np.maximum(chance, _AGAINST_THE_ARITHMETIC)
        is_logged = any(launch.outcome and launch.outcome.kv_cache_tokens for launch in self.measured)
        return chance, tokens if is_logged else np.full(len(configs), np.inf)

    def _most_telling(self, started: Sequence[Launch]) -> list[Launch]:
        """Those on the front and then the latest, as many as can be fitted quickly."""
        on_front = {
            each.launch.number
            for each in pareto_front(candidates(started, self._study.goal), self._study.goal)
        }
        ranked = sorted(started, key=lambda launch: (launch.number not in on_front, -launch.number))
        points = np.cumsum([len(launch.curve) for launch in ranked])
        return [launch for launch, total in zip(ranked, points, strict=True) if total <= _MOST_POINTS]

    def _metrics(self) -> list[str]:
        goal = self._study.goal
        names = dict.fromkeys([*goal.objectives, *goal.slo, goal.leading_metric])
        troubled = any(slo_violation(point.metrics, {}) for launch in self.measured for point in launch.curve)
        return [name for name in names if name not in ("throughput", "error_rate", "context")] + [
            TROUBLE
        ] * troubled

    def _loads(self) -> Array:
        if levels := self._study.workload.levels:
            return np.array([load.amount for load in levels], dtype=float)
        highest = max(point.amount for launch in self.measured for point in launch.curve)
        top = np.ceil(np.log2(2 * highest))
        return 2 ** np.concatenate(
            [np.arange(0, max(0, top - 5)), np.arange(max(0, top - 5), top + 0.1, 0.5)]
        )
