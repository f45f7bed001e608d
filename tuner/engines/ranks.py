"""How one launch runs on several nodes, with a command on each. By default an engine runs on one."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.config import Config
from tuner.devices.device import DeviceKind


@dataclass(frozen=True)
class Rank:
    """One node's part of a launch. Rank 0 is the head, which serves the API."""

    number: int
    head: str  # its address
    port: int  # where the ranks meet; the next may be used too


class Ranks:
    can_span = False

    def nodes(self, config: Config) -> int:
        return 1

    def for_all_ranks(self, config: Config) -> tuple[Config, list[str]]:
        """From one node's command, with the names of the flags that were that node's alone."""
        return config, []

    def spread(self, config: Config, kind: DeviceKind, capacities: Sequence[int]) -> Config:
        """Over as many of these nodes as suit it, or over the number that it lacks."""
        return config

    def problem(self, config: Config) -> str | None:
        """Why it can't be split over its number of nodes."""
        return None

    def config_of(self, config: Config, rank: Rank) -> Config:
        return config
