"""Looks through a space for the configs that score best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from random import Random
from typing import TypeVar

from tuner.core.config import Config
from tuner.search.space import Parameters, Space
from tuner.spec.domains import Range

_MUTANTS, _RANDOM_DRAWS, _CLIMBS = 120, 30, 3
_PARENTS = 12  # the best so far, which the next round's mutants come from
_SUMMITS = 2  # the best so far, whose every neighbour is scored
_MOST_CHOICES, _DRAWS_FROM_A_RANGE = 24, 4  # of one setting, among a config's neighbours
_CROSSOVER = 0.3


@dataclass(frozen=True)
class Scored:
    parameters: Parameters
    config: Config
    score: float


_Scored = TypeVar("_Scored", bound=Scored)


class HillClimb:
    """Scores configs near the leaders and some anywhere, then climbs from the best, a setting at a time."""

    def __init__(self, space: Space, rng: Random, fallback: Parameters) -> None:
        self._space, self._rng, self._fallback = space, rng, fallback
        self._seen: set[tuple[object, ...]] = set()

    def climb(
        self, leaders: Sequence[Config], rate: Callable[[list[Parameters], list[Config]], Iterable[_Scored]]
    ) -> list[_Scored]:
        """Best first."""
        space, rng = self._space, self._rng
        starts = [self._fallback | space.parameters(config) for config in leaders]
        rows = [self._fallback, *starts, *(space.draw(rng) for _ in range(_RANDOM_DRAWS))]
        rows += self._mutants(starts, _MUTANTS)
        rows += self._neighbours(starts[:_SUMMITS])
        scored: list[_Scored] = []
        for _ in range(1 + _CLIMBS):
            rows, configs = self._unseen(rows)
            if rows:
                scored += rate(rows, configs)
            scored.sort(key=lambda each: -each.score)
            best = [each.parameters for each in scored[:_PARENTS]]
            rows = [*self._neighbours(best[:_SUMMITS]), *self._mutants(best, _RANDOM_DRAWS)]
        return scored

    def _unseen(self, rows: Sequence[Parameters]) -> tuple[list[Parameters], list[Config]]:
        """Those not scored yet that the nodes have room for, and their configs."""
        unseen, configs = [], []
        for row in rows:
            key = tuple(row[dimension.key] for dimension in self._space.dimensions)
            if key in self._seen:
                continue
            self._seen.add(key)
            config = self._space.config(row)
            if self._space.has_room_for(config):
                unseen.append(row)
                configs.append(config)
        return unseen, configs

    def _mutants(self, parents: Sequence[Parameters], count: int) -> Iterator[Parameters]:
        rng = self._rng
        for _ in range(count):
            row, mate = rng.choice(parents), rng.choice(parents)
            crossed = {key: mate[key] if rng.random() < _CROSSOVER else value for key, value in row.items()}
            mutated = rng.choices(self._space.dimensions, k=rng.randint(1, 5))
            yield crossed | {dimension.key: dimension.draw(rng) for dimension in mutated}

    def _neighbours(self, rows: Sequence[Parameters]) -> Iterator[Parameters]:
        for row in rows:
            yield from self._with_one_change(row)
            yield from self._with_another_split(row)

    def _with_one_change(self, row: Parameters) -> Iterator[Parameters]:
        for dimension in self._space.dimensions:
            values = list(dimension.landmarks()[:_MOST_CHOICES])
            if isinstance(dimension.domain, Range):
                values += [dimension.draw(self._rng) for _ in range(_DRAWS_FROM_A_RANGE)]
            for value in values:
                yield row | {dimension.key: value}

    def _with_another_split(self, row: Parameters) -> Iterator[Parameters]:
        """The same devices can be split in other ways, and that takes two changes at once."""
        widths = [each for each in self._space.dimensions if each.flag.multiplies_devices]
        old = self._space.config(row)
        for one, other in combinations(widths, 2):
            for first, second in product(one.landmarks(), other.landmarks()):
                split = row | {one.key: first, other.key: second}
                new = self._space.config(split)
                if self._space.has_room_for(new):
                    yield split
                    yield from self._refitted(split, old, new)

    def _refitted(self, split: Parameters, old: Config, new: Config) -> Iterator[Parameters]:
        """A value that suited the old split may not go with the new one, which would look bad without any."""
        for each in self._space.dimensions:
            is_lost = each.setting_in(old) is not None and each.setting_in(new) is None
            if is_lost and not each.flag.multiplies_devices:
                yield from (split | {each.key: value} for value in each.landmarks())
