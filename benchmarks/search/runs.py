"""Runs one strategy on one landscape with one seed, and keeps the results so that nothing runs twice."""

import functools
import random
from typing import Any, NamedTuple

from benchmarks.search.kept import RESULTS, append, read
from benchmarks.search.landscapes import Landscape, Pair, Simulated
from benchmarks.search.lever_landscapes import InTheDefaultSpace
from benchmarks.search.lever_scenes import LEVER_SCENES
from benchmarks.search.predicted import PREDICTED_SCENES
from benchmarks.search.recording import TABLES
from benchmarks.search.rivals import RIVALS, run_rival
from benchmarks.search.scenes import SCENES, scene_named
from benchmarks.search.scoring import Tally, front_of
from benchmarks.search.table import Recorded
from tests.support.studies import NoStore
from tuner.core.files import digest
from tuner.search.space import Space
from tuner.spec.schema import Budget
from tuner.storage.definition import StudyDefinition
from tuner.study.experiments.study import Study

# The tuner's own sampler, with how far its memory estimates are from the truth. Like the rivals, it goes on
# until it has the front. Only BY_DEFAULT has the default budget.
BY_DEFAULT = "tuner-stopping"
OURS = {"tuner": 0.0, BY_DEFAULT: 0.0, "tuner+30%": 0.3, "tuner-30%": -0.3, "tuner-blind": None}
LEVER_RIVALS = ("random", "tpe-pruned")
_SEEDS = {"gp": 5, "tuner": 10, BY_DEFAULT: 5, "tuner+30%": 3, "tuner-30%": 3, "tuner-blind": 3}
_PATIENCE = 50  # of the tuner's own launches, after which it counts as never arriving


class Run(NamedTuple):
    strategy: str
    scene: str
    seed: int


def planned() -> list[Run]:
    """The tables lack the grid's values, and are replayed with the estimates that they came with."""
    pairs = [(strategy, scene) for strategy in (*OURS, *RIVALS) for scene in SCENES]
    others = (*PREDICTED_SCENES, *TABLES)
    pairs += [
        (strategy, scene)
        for strategy in ("tuner", BY_DEFAULT, *RIVALS)
        if strategy != "grid"
        for scene in others
    ]
    seeds = {pair: _SEEDS.get(pair[0], 20) for pair in pairs}
    seeds |= {(name, scene): 5 for name in ("tuner", BY_DEFAULT, *LEVER_RIVALS) for scene in LEVER_SCENES}
    return [Run(*pair, seed) for pair, count in seeds.items() for seed in range(count)]


@functools.cache
def landscape(scene: str, estimate_error: float | None = 0.0) -> Landscape:
    if scene in LEVER_SCENES:
        return InTheDefaultSpace(LEVER_SCENES[scene], estimate_error)
    if scene in TABLES:
        return Recorded(TABLES[scene])
    return Simulated(PREDICTED_SCENES.get(scene) or scene_named(scene), estimate_error)


@functools.cache
def fingerprint(scene: str) -> str:
    """It changes with the landscape, and then the results that were kept no longer count."""
    land, rng = landscape(scene), random.Random(0)
    space = Space(land.study)
    configs = [space.baseline, *(space.config(space.draw(rng)) for _ in range(100))]
    seen = [[round(value, 3) for pair in land.truth(config) for value in pair] for config in configs]
    return digest([seen, land.study.search.flags, land.study.search.env], 8)


@functools.cache
def true_front(scene: str) -> list[Pair]:
    land, kept = landscape(scene), RESULTS / "fronts.jsonl"
    if found := [row for row in read(kept) if (row["scene"], row["of"]) == (scene, fingerprint(scene))]:
        return [tuple(pair) for pair in found[0]["front"]]
    front = front_of(pair for config in land.configs() for pair in land.truth(config))
    front = [(round(throughput, 3), round(latency, 1)) for throughput, latency in front]
    append(kept, {"scene": scene, "of": fingerprint(scene), "front": front})
    return front


def to_the_front(study: StudyDefinition) -> StudyDefinition:
    return study.model_copy(update={"budget": Budget(trials=_PATIENCE, stop_early=False)})


def by_default(study: StudyDefinition) -> StudyDefinition:
    return study.model_copy(update={"budget": Budget()})


def perform(run: Run) -> dict[str, Any]:
    tally = Tally(landscape(run.scene, OURS.get(run.strategy, 0.0)), true_front(run.scene))
    if run.strategy in RIVALS:
        run_rival(run.strategy, tally, run.seed)
    else:
        study = tally.landscape.definition(seed=run.seed)
        budgeted = by_default(study) if run.strategy == BY_DEFAULT else to_the_front(study)
        drive(Study(budgeted, NoStore()), tally, run.seed)
    return {**run._asdict(), "of": fingerprint(run.scene), **tally.summary()}


def drive(study: Study, tally: Tally, seed: int) -> None:
    """Until the study stops by itself or, if it may not, until it has the front."""
    rng, may_stop = random.Random(seed), study.definition.budget.stop_early
    while (may_stop or not tally.has_arrived) and (launch := study.ask()):
        outcome = tally.landscape.launch(launch.config, rng)
        study.tell(launch, outcome)
        tally.add(launch.config, outcome)
