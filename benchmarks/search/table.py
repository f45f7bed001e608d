"""Replays a recorded table. A launch is one of its config's three, and the truth is their mean."""

import json
import random
from collections import defaultdict
from functools import cached_property
from statistics import geometric_mean
from typing import Any

from benchmarks.search.kept import read
from benchmarks.search.landscapes import MOST_LAUNCHES, Landscape, Pair
from benchmarks.search.recording import Table
from tests.support.studies import definition
from tuner.core.config import Config
from tuner.core.launch import Outcome
from tuner.devices.device import DeviceKind
from tuner.models.checkpoint import Checkpoint
from tuner.storage.definition import StudyDefinition

_DEFAULTS = {"max-num-seqs": 256, "max-num-batched-tokens": 4096, "ubatch-size": 512}


class Recorded(Landscape):
    def __init__(self, table: Table) -> None:
        self._table = table

    def definition(self, **keys: Any) -> StudyDefinition:
        conditions = json.loads(self._table.conditions.read_text())
        return definition(
            kind=DeviceKind(**conditions["device"]),
            checkpoint=Checkpoint(**conditions["checkpoint"]),
            version=conditions["version"],
            budget={"trials": MOST_LAUNCHES},
            **self._table.spec,
            **keys,
        )

    def default_of(self, name: str) -> float:
        return _DEFAULTS.get(name, 0)

    @cached_property
    def outcomes(self) -> dict[str, list[Outcome]]:
        found = defaultdict(list)
        for row in read(self._table.launches):
            found[self.study.flags.identity(Config(**row["config"]))].append(Outcome(**row["outcome"]))
        return dict(found)

    def launch(self, config: Config, rng: random.Random) -> Outcome:
        return rng.choice(self.outcomes[self.study.flags.identity(config)])

    def truth(self, config: Config) -> list[Pair]:
        curves = [
            outcome.points
            for outcome in self.outcomes[self.study.flags.identity(config)]
            if not outcome.failure
        ]
        return [
            (
                geometric_mean(p.metrics["throughput"] for p in level),
                geometric_mean(p.metrics["e2e_p95_ms"] for p in level),
            )
            for level in zip(*curves, strict=True)
        ]
