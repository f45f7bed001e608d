"""What a search is run on: a study's definition, the outcome of each launch, and the truth behind it."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from benchmarks.search.scenes import Scene
from tests.support.studies import definition
from tuner.core.config import Config
from tuner.core.goal import slo_violation
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.devices.device import DeviceKind
from tuner.devices.names import imagined
from tuner.engines.defaults import Defaults
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.engines.vllm.resolver import remembered
from tuner.load.curve import FixedLevels, LoadSearch
from tuner.models.checkpoint import Checkpoint, from_config
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition

MOST_LAUNCHES = 150
Pair = tuple[float, float]  # throughput, and e2e_p95_ms
# Where the load is searched for, a config is scored at these.
_LADDER = sorted({round(2 ** (step / 2)) for step in range(21)})
_LEVEL_S = 45.0


class Landscape(ABC):
    @abstractmethod
    def definition(self, **keys: Any) -> StudyDefinition: ...

    @abstractmethod
    def launch(self, config: Config, rng: random.Random) -> Outcome: ...

    @abstractmethod
    def truth(self, config: Config) -> list[Pair]:
        """Its noise-free points within the SLO."""

    def default_of(self, name: str) -> float:
        """The number that leaving a flag out stands for."""
        return 0

    @cached_property
    def study(self) -> StudyDefinition:
        return self.definition()

    def configs(self) -> list[Config]:
        space = Space(self.study)
        columns = [[d.at(index) for index in range(int(d.size))] for d in space.dimensions]
        rows = (dict(zip(space.distributions, row, strict=True)) for row in itertools.product(*columns))
        return [space.baseline, *filter(space.has_room_for, map(space.config, rows))]


def simulated_defaults(kind: DeviceKind) -> Defaults:
    """The simulator sizes its cache as vLLM did up to 0.33, from 90% of a device."""
    return remembered("0.32.0", kind).updated({"gpu-memory-utilization": 0.9})


class Simulated(Landscape):
    def __init__(self, scene: Scene, estimate_error: float | None = 0.0) -> None:
        """The tuner is told sizes that are `estimate_error` from the truth; with None, it is told none."""
        self._scene, self._simulator, self._estimate_error = scene, scene.simulator, estimate_error

    def definition(self, **keys: Any) -> StudyDefinition:
        scene, traffic = self._scene, self._simulator.traffic
        workload = {
            name: getattr(traffic, name) for name in ("input_tokens", "output_tokens", "prefix_tokens")
        }
        kind = imagined(scene.device, self._simulator.card.gib)
        return definition(
            kind=kind,
            defaults=simulated_defaults(kind),
            checkpoint=self._checkpoint(),
            version="1.1" if self._simulator.is_upgraded else "1.0",
            capacity=scene.count,
            engine={"flags": scene.baseline},
            search={"flags": scene.space},
            workload=workload | {"concurrency": scene.concurrency},
            slo=scene.slo,
            budget={"trials": MOST_LAUNCHES},
            **keys,
        )

    def default_of(self, name: str) -> float:
        return self._simulator.settings({}).get(name, 0)

    def _checkpoint(self) -> Checkpoint:
        size = int(self._simulator.model.gib * 2**30)
        known = from_config(self._scene.config, size, source="folder", path="/model", revision="r")
        if self._estimate_error is None:
            return known.model_copy(update={"shape": None, "weights_gib": 0})
        if not self._estimate_error:
            return known
        weights, token = (
            self._simulator.errors[part] * (1 + self._estimate_error) for part in ("weights", "token")
        )
        sizes = {
            name: round(getattr(known.shape, name) * weights)
            for name in ("layer_parameters", "expert_parameters")
        }
        shape = known.shape.model_copy(update=sizes | {"head_size": round(known.shape.head_size * token)})
        return known.model_copy(update={"shape": shape, "weights_gib": known.weights_gib * weights})

    def launch(self, config: Config, rng: random.Random) -> Outcome:
        start = self._simulator.start(config.flags)
        if start.error:
            diagnosis = Diagnosis()
            diagnosis.read(start.error)
            return Outcome(failure=diagnosis.failure("unknown", "it exited"), startup_s=start.seconds)
        workload, luck = self.study.workload, rng.gauss(0, self._scene.noise)
        plan = FixedLevels(workload.levels) if workload.levels else LoadSearch(self._scene.slo)
        points: list[Point] = []
        while load := plan.next(points):
            level, slowness = (
                self._simulator.level(config.flags, start, load.concurrency),
                luck + rng.gauss(0, 0.015),
            )
            metrics = {
                name: value
                * math.exp(slowness + rng.gauss(0, 0.02 * ("p95" in name)) if "_ms" in name else -slowness)
                for name, value in level.metrics.items()
            }
            signals = {
                "most_running": level.running,
                "most_waiting": level.waiting,
                "cache_usage": level.cache_usage,
                "prefix_hit_rate": level.prefix_hit_rate,
            }
            points.append(
                Point(
                    concurrency=load.concurrency,
                    metrics=metrics,
                    devices=self._simulator.devices(config.flags),
                    preemptions=level.running * level.is_preempting,
                    **signals,
                )
            )
        return Outcome(
            points=points,
            kv_cache_tokens=start.kv_tokens,
            memory={"weights_gib": round(start.weights_gib, 2), "kv_gib": round(start.kv_gib, 2)},
            startup_s=start.seconds,
            load_s=_LEVEL_S * len(points),
        )

    def truth(self, config: Config) -> list[Pair]:
        start, scene, pairs = self._simulator.start(config.flags), self._scene, []
        for users in () if start.error else _LADDER if scene.concurrency == "auto" else scene.concurrency:
            metrics = self._simulator.level(config.flags, start, users).metrics
            if slo_violation(metrics, scene.slo):
                break
            pairs.append((metrics["throughput"], metrics["e2e_p95_ms"]))
        return pairs
