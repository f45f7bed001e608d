"""Other tuners' strategies. A repeated config, or one that needs too many devices, costs them no launch."""

import itertools
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import optuna
from optuna.distributions import IntDistribution
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from benchmarks.search.landscapes import MOST_LAUNCHES, Landscape
from benchmarks.search.scoring import Tally
from tuner.core.config import Config
from tuner.core.front import candidates, preferred
from tuner.core.launch import Launch, Outcome
from tuner.search.space import Space

# Each with the state that it is told a crash in.
SAMPLERS: dict[str, tuple[Callable[..., BaseSampler], TrialState]] = {
    "random": (RandomSampler, TrialState.FAIL),
    "tpe-fail": (TPESampler, TrialState.FAIL),
    "nsga2-fail": (NSGAIISampler, TrialState.FAIL),
    "tpe-pruned": (TPESampler, TrialState.PRUNED),
    "gp": (GPSampler, TrialState.COMPLETE),
}
RIVALS = ("grid", *SAMPLERS)
# A sampler that keeps repeating itself is stuck.
_MOST_ASKS = {"gp": 200}
_USUAL_ASKS = 600


def run_rival(name: str, tally: Tally, seed: int) -> None:
    rng, seen = random.Random(seed), dict[str, Outcome]()

    def launch(config: Config) -> Outcome:
        if tally.landscape.study.flags.identity(config) not in seen:
            seen[tally.landscape.study.flags.identity(config)] = tally.landscape.launch(config, rng)
            tally.add(config, seen[tally.landscape.study.flags.identity(config)])
        return seen[tally.landscape.study.flags.identity(config)]

    for _ in _grid(tally, launch) if name == "grid" else _optuna(name, tally, launch, seed):
        if (tally.has_arrived and name != "grid") or len(seen) >= MOST_LAUNCHES:
            return


def _grid(tally: Tally, launch: Callable[[Config], Outcome]) -> Iterator[None]:
    """As vLLM's auto_tune.sh: the highest utilization that starts, then a grid of two flags."""
    baseline, searched = tally.landscape.study.baseline, tally.landscape.study.search.flags

    def tried(**flags: object) -> Outcome:
        allowed = {
            n.replace("_", "-"): value for n, value in flags.items() if n.replace("_", "-") in searched
        }
        return launch(Config(flags=baseline.flags | allowed, env=baseline.env))

    launch(baseline)
    yield
    for percent in range(98, 89, -1):
        started = not tried(
            gpu_memory_utilization=percent / 100, max_num_seqs=256, max_num_batched_tokens=4096
        ).failure
        yield
        if started:
            for seqs, batched in itertools.product((128, 256), (512, 1024, 2048, 4096)):
                tried(gpu_memory_utilization=percent / 100, max_num_seqs=seqs, max_num_batched_tokens=batched)
                yield
            return


def _optuna(name: str, tally: Tally, launch: Callable[[Config], Outcome], seed: int) -> Iterator[None]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    space, goal, (sampler, crash) = Space(tally.landscape.study), tally.landscape.study.goal, SAMPLERS[name]
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler(seed=seed))
    ordered = _in_order(space, tally.landscape)
    distributions = space.distributions | {
        key: IntDistribution(0, len(values) - 1) for key, values in ordered.items()
    }
    own = space.parameters(space.baseline)
    study.enqueue_trial(own | {key: values.index(own[key]) for key, values in ordered.items()})
    worst_ms = 0.0
    for _ in range(_MOST_ASKS.get(name, _USUAL_ASKS)):
        trial = study.ask(distributions)
        config = space.config(
            trial.params | {key: values[trial.params[key]] for key, values in ordered.items()}
        )
        outcome = launch(config) if space.has_room_for(config) else Outcome()
        record = Launch(number=0, purpose="search", config=config, started_at=0, outcome=outcome)
        best = preferred(candidates([record], goal), goal)
        violation = best.violation(goal) if best else 0
        # A crash's values are poor but near the others, since a GP standardises them.
        worst_ms = max(worst_ms, best.point.metrics["e2e_p95_ms"] if best else 0)
        values = (
            [best.point.metrics[metric] for metric in goal.objectives] if best else [0.0, worst_ms or 1e4]
        )
        trial.set_constraint("violation", (violation / (1 + violation) if violation else -1) if best else 2)
        state = TrialState.COMPLETE if best else crash
        study.tell(trial, values if state == TrialState.COMPLETE else None, state)
        yield


def _in_order(space: Space, landscape: Landscape) -> dict[str, list[Any]]:
    """Samplers get numbers as a scale, from which they can learn, and not as unrelated choices."""
    return {
        d.key: sorted(
            d.landmarks(),
            key=lambda value, name=d.name: landscape.default_of(name) if value is None else value,
        )
        for d in space.dimensions
        if d.size > 2 and all(type(value) in (int, float, type(None)) for value in d.landmarks())
    }
