"""Which launches a set of nodes has room for. `capacities` are their numbers of devices."""

from collections.abc import Sequence


def has_room(capacities: Sequence[int], devices: int, nodes: int) -> bool:
    """Each of a launch's nodes gives the same number of devices."""
    return not devices % nodes and sum(each * nodes >= devices for each in capacities) >= nodes


def most_devices(capacities: Sequence[int]) -> int:
    return max((nodes * each for nodes, each in enumerate(sorted(capacities, reverse=True), 1)), default=0)
