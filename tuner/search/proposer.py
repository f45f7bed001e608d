"""Decides a study's next trial of the search, or that more are unlikely to pay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random

from optuna.samplers import BaseSampler
from threadpoolctl import ThreadpoolController

from tuner.core.config import Config
from tuner.core.failure import MEMORY_KINDS
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.launch import Launch, Stop
from tuner.search.informed.advisor import FEWEST_TRIALS_TO_CONVERGE, WORTHWHILE, Advice, Advisor
from tuner.search.informed.forecast import Forecast
from tuner.search.informed.loads import Placement, place
from tuner.search.rescue import rescue
from tuner.search.sampler import INFORMED, FreshSampler, InformedSampler
from tuner.search.space import Accepts, Parameters, Space
from tuner.storage.definition import StoredStudy, StudyDefinition

_MOST_SEEDS = 3
_TRIED_IN_FULL = 8  # a space this small was most likely written out to be compared
_NOTHING_LEFT = (
    "the configs that are left would probably fail to start, or differ from a measured one "
    "only in a batch or cache limit that this load never reaches"
)
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Proposal:
    source: Parameters | BaseSampler
    reason: str


class Proposer:
    def __init__(self, study: StudyDefinition, space: Space, earlier: Sequence[StoredStudy]) -> None:
        self._study, self._space, self._earlier = study, space, earlier
        self._forecast: Forecast | None = None

    @cached_property
    def _advisor(self) -> Advisor:
        return Advisor(self._study, self._space, self._earlier)

    def propose(self, trials: Sequence[Launch], accepts: Accepts, rng: Random) -> Proposal | Stop | None:
        """None means that the space has run out."""
        # The matrices are small, and more threads would only take cores from what is being measured.
        with _thread_pools().limit(limits=1):
            return self._propose(trials, accepts, rng)

    def placement(self, config: Config, front: Sequence[Candidate]) -> Placement | None:
        """None where all its loads are to be measured."""
        forecast, study = self._forecast, self._study
        is_thrifty = study.confirm and study.budget.stop_early and self._space.size > _TRIED_IN_FULL
        has_users = front and not front[0].point.is_open_loop
        return (
            place(forecast, config, front)
            if is_thrifty and has_users and forecast and forecast.measured
            else None
        )

    def _propose(self, launches: Sequence[Launch], accepts: Accepts, rng: Random) -> Proposal | Stop | None:
        is_informed = self._study.sampler == INFORMED and bool(self._space.dimensions)
        # A config that the space no longer allows is not on the front, though its failure still teaches.
        relevant = [each for each in launches if each.state == "pruned" or self._space.contains(each.config)]
        self._forecast = forecast = self._advisor.look(relevant, rng.getrandbits(32)) if is_informed else None
        if (fallback := self._space.find(accepts, rng)) is None:
            return None
        if seed := self._seed(forecast, accepts):
            return Proposal(seed, "it was on the front before")
        failed = [launch for launch in launches if launch.state == "pruned" and launch.failure]
        if failed and not any(launch.curve for launch in relevant):
            is_memory = failed[-1].failure and failed[-1].failure.kind in MEMORY_KINDS
            if not (forecast and self._study.checkpoint.has_known_shape and is_memory):
                why = (
                    "the most frugal config that is left" if is_memory else "the least like those that failed"
                )
                return Proposal(rescue(self._space, failed, fallback, accepts, rng), f"it is {why}")
        if forecast is None:
            return self._by_optuna(launches, accepts, fallback, rng)
        running = [launch.config for launch in launches if launch.state == "running"]
        advice = self._advisor.advise(forecast, running, accepts, fallback, rng)
        if advice is None and not forecast.measured:
            return Proposal(fallback, "nothing has started yet")
        if advice is None:
            return Stop(reason="converged", message=_NOTHING_LEFT)
        stop = self._convergence(advice, relevant) if forecast.measured else None
        return stop or Proposal(InformedSampler(self._space, advice), advice.reason)

    def _seed(self, forecast: Forecast | None, accepts: Accepts) -> Parameters | None:
        """The informed sampler knows the old front through its prior, and weighs it against all else."""
        predecessor = self._study.predecessor
        seeds = predecessor.seeds[:_MOST_SEEDS] if predecessor and forecast is None else []
        return next(filter(accepts, map(self._space.parameters, seeds)), None)

    def _convergence(self, advice: Advice, launches: Sequence[Launch]) -> Stop | None:
        is_early = (
            sum(bool(each.curve) for each in launches) < FEWEST_TRIALS_TO_CONVERGE
            or self._space.size <= _TRIED_IN_FULL
        )
        if is_early or advice.is_worthwhile or not self._study.budget.stop_early:
            return None
        has_front = pareto_front(candidates(launches, self._study.goal), self._study.goal)
        hope = f"gain {WORTHWHILE:.1%}" if has_front else "come nearer to the SLO"
        why = f"more launches are unlikely to pay: no other config is expected to {hope}"
        return Stop(reason="converged", message=why)

    def _by_optuna(
        self, launches: Sequence[Launch], accepts: Accepts, fallback: Parameters, rng: Random
    ) -> Proposal:
        space, goal = self._space, self._study.goal
        best = preferred(candidates(space.allowed(launches), goal), goal)
        known = [space.parameters(launch.config) for launch in launches if launch.counts]
        for guess in space.guesses:
            parameters = space.parameters(best.launch.config if best else space.baseline) | guess
            if accepts(parameters) and not any(guess.items() <= other.items() for other in known):
                return Proposal(parameters, f"{' and '.join(guess)} is a likely gain")
        name = "random" if self._study.sampler == INFORMED else self._study.sampler
        sampler = FreshSampler(name, space, accepts, fallback, rng.getrandbits(32))
        return Proposal(sampler, f"Optuna's {name} sampler chose it")
