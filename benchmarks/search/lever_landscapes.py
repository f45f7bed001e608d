"""A simulated scene in the full default space, which is too large to list."""

import json
import random
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from benchmarks.search.landscapes import MOST_LAUNCHES, Simulated, simulated_defaults
from benchmarks.search.lever_scenes import LeverScene
from benchmarks.search.scoring import front_of
from tests.support.studies import definition
from tuner.core.config import Config
from tuner.devices.names import imagined
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.models.checkpoint import from_config
from tuner.search.space import Parameters, Space
from tuner.storage.definition import StudyDefinition

_RESTARTS = 30


class InTheDefaultSpace(Simulated):
    _scene: LeverScene

    def definition(self, **keys: Any) -> StudyDefinition:
        scene, simulator = self._scene, self._simulator
        sizes = {
            name: simulator.model.gib * share * 2**30 for name, (share, _) in simulator.checkpoints.items()
        }
        siblings = {
            name: from_config(config, int(sizes[name]), source="folder", path=name, revision="r")
            for name, config in scene.siblings.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            return definition(
                kind=imagined(scene.device, simulator.card.gib),
                defaults=simulated_defaults(imagined(scene.device, simulator.card.gib)),
                checkpoint=self._checkpoint(),
                others=siblings,
                capacity=scene.count,
                engine={"flags": scene.baseline},
                allow_lossy=bool(siblings),
                workload=self._requests(Path(folder)) | {"concurrency": scene.concurrency},
                budget={"trials": MOST_LAUNCHES},
                **keys,
            )

    def _requests(self, folder: Path) -> dict[str, Any]:
        traffic, turns = self._simulator.traffic, self._scene.turns
        if self._scene.has_real_prompts:
            lengths = {"input_tokens": traffic.input_tokens, "output_tokens": traffic.output_tokens}
            words = "word, " * traffic.input_tokens  # or it would be taken for a log whose text was cut
            rows = (json.dumps({"prompt": f"Question {number} {words}", **lengths}) for number in range(50))
            (folder / "prompts.jsonl").write_text("\n".join(rows))
            return {"prompts": str(folder / "prompts.jsonl")}
        later = {"turns": turns, "turn_tokens": 100} if turns > 1 else {}
        return {"input_tokens": traffic.input_tokens, "output_tokens": traffic.output_tokens, **later}

    def configs(self, without: Collection[str] = ()) -> list[Config]:
        """All that a Pareto local search passes, from the baseline and from random starts."""
        space, rng, seen = Space(self.study), random.Random(0), dict[str, Config]()
        own = space.parameters(space.baseline)
        fixed = {key: value for key, value in own.items() if key in without}
        draws = (space.draw(rng) | fixed for _ in range(100_000))
        working = (
            row for row in draws if space.has_room_for(space.config(row)) and self.truth(space.config(row))
        )
        for start in (own, *(next(working) for _ in range(_RESTARTS))):
            seen |= self._climb(space, start, without)
        return list(seen.values())

    def _climb(self, space: Space, start: Parameters, without: Collection[str]) -> dict[str, Config]:
        seen: dict[str, Config] = {}
        owners: dict[Any, Parameters] = {}
        expanded, rows = set[Any](), [start]
        while rows:
            for row in rows:
                config = space.config(row)
                if space.has_room_for(config) and VLLM_FLAGS.identity(config) not in seen:
                    seen[VLLM_FLAGS.identity(config)] = config
                    owners = dict.fromkeys(self.truth(config), row) | owners
            front = front_of(owners)
            owners = {pair: owners[pair] for pair in front}
            fresh = {id(owners[pair]): owners[pair] for pair in front if pair not in expanded}.values()
            free = [each for each in space.dimensions if each.key not in without]
            rows = [row | {each.key: value} for row in fresh for each in free for value in each.landmarks()]
            expanded.update(front)
        return seen
