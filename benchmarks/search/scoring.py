"""Hypervolume on noise-free values, and the score of one run."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from benchmarks.search.landscapes import MOST_LAUNCHES, Landscape, Pair
from tuner.core.config import Config
from tuner.core.launch import Outcome

TARGET = 0.95


def front_of(pairs: Iterable[Pair]) -> list[Pair]:
    """From the lowest latency up."""
    front: list[Pair] = []
    for pair in sorted(pairs, key=lambda each: (each[1], -each[0])):
        if not front or pair[0] > front[-1][0]:
            front.append(pair)
    return front


def share_of(true_front: list[Pair], found: Iterable[Pair]) -> float:
    """Of the true hypervolume, from a reference point 10% beyond the true front's worst corner."""
    floor, ceiling = 0.9 * true_front[0][0], 1.1 * true_front[-1][1]

    def volume(pairs: Iterable[Pair]) -> float:
        front = front_of(pair for pair in pairs if pair[0] > floor and pair[1] < ceiling)
        below = [floor, *(throughput for throughput, _ in front)]
        return sum(
            (throughput - last) * (ceiling - latency)
            for (throughput, latency), last in zip(front, below, strict=False)
        )

    return volume(found) / volume(true_front)


@dataclass
class Tally:
    landscape: Landscape
    true_front: list[Pair]
    shares: list[float] = field(default_factory=list)
    failed: list[bool] = field(default_factory=list)
    device_s: list[float] = field(default_factory=list)
    _found: list[Pair] = field(default_factory=list)

    def add(self, config: Config, outcome: Outcome) -> None:
        self._found = front_of([*self._found, *self.landscape.truth(config)])
        self.shares.append(share_of(self.true_front, self._found))
        self.failed.append(outcome.failure is not None)
        self.device_s.append(
            ((outcome.startup_s or 0) + (outcome.load_s or 0)) * self.landscape.study.devices_for(config)
        )

    @property
    def has_arrived(self) -> bool:
        return bool(self.shares) and self.shares[-1] >= TARGET

    def summary(self) -> dict[str, object]:
        """A run that never arrives counts as 150 launches, each as dear as its own were."""
        made = next((n for n, share in enumerate(self.shares, 1) if share >= TARGET), len(self.shares))
        counted = made if self.has_arrived else MOST_LAUNCHES
        steps = [n for n in range(len(self.shares)) if n == 0 or self.shares[n] > self.shares[n - 1]]
        return {
            "launches": counted,
            "device_hours": round(sum(self.device_s[:made]) / made * counted / 3600, 2),
            "made": made,
            "failed": sum(self.failed[:made]),
            "first_working": next((n for n, failed in enumerate(self.failed, 1) if not failed), None),
            "stopped_after": len(self.shares),
            "failed_in_all": sum(self.failed),
            "progress": [[n + 1, round(self.shares[n], 3)] for n in steps],
        }
