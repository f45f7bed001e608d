"""How many nodes and devices a study's launches may have, and whether that is enough for its baseline."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuner.core.config import Config
from tuner.core.room import has_room, most_devices
from tuner.devices.device import DeviceKind
from tuner.engines.registry import ENGINES
from tuner.spec.schema import Spec
from tuner.storage.definition import devices_needed


class Capacity(NamedTuple):
    baseline: Config  # with its number of nodes
    devices: int  # that it takes
    nodes: int
    max_devices: int
    capacities: list[int]  # of the nodes that a launch may span
    notes: list[str]


def room_for(spec: Spec, baseline: Config, kind: DeviceKind, capacities: Iterable[int]) -> Capacity:
    """`capacities` are the devices of each node."""
    ranks, present = ENGINES[spec.engine.kind].ranks, sorted(filter(None, capacities), reverse=True) or [1]
    allowed = [1] if kind.is_slice else present[: min(spec.max_nodes, spec.max_devices or spec.max_nodes)]
    baseline, of_one_rank = ranks.for_all_ranks(baseline)
    notes = [rank_flags_note(of_one_rank)] if of_one_rank else []
    if spec.max_nodes > 1 and ENGINES[spec.engine.kind].flags.named_for("nodes") not in baseline.flags:
        baseline = ranks.spread(baseline, kind, allowed)
    if spec.max_nodes > len(present):
        there = f"{len(present)} {'has' if len(present) == 1 else 'have'} a {kind}"
        notes.append(f"max_nodes is {spec.max_nodes}, but only {there}. --ray-address joins a cluster.")
    most = min(spec.max_devices or most_devices(allowed), most_devices(allowed))
    devices = devices_needed(spec.engine.kind, kind, baseline, most)
    return Capacity(baseline, devices, ranks.nodes(baseline), most, allowed, notes)


def checked_room(spec: Spec, baseline: Config, kind: DeviceKind, capacities: Iterable[int]) -> Capacity:
    """A baseline that needs more is refused."""
    room = room_for(spec, baseline, kind, capacities)
    if problem := room_problem(spec, kind, room):
        flags = ENGINES[spec.engine.kind].flags
        widening = (
            name
            for name, value in baseline.flags.items()
            if (flags[name].multiplies_devices or flags[name].role == "nodes") and value > 1
        )
        raise spec.error(("engine", "flags", next(widening, "tensor-split")), problem)
    return room


def rank_flags_note(names: Sequence[str]) -> str:
    shown = (name if name.isupper() else f"--{name}" for name in names)
    return f"{', '.join(shown)}: left out, since the tuner sets these for each node."


def room_problem(spec: Spec, kind: DeviceKind, room: Capacity) -> str | None:
    """What is said of a baseline that has too little."""
    engine, needs = ENGINES[spec.engine.kind], f"needs {room.devices} x {kind}"
    if kind.is_slice and room.devices > 1:
        return f"{needs}, and a launch on MIG slices can use only 1."
    if room.nodes > spec.max_nodes:
        return (
            f"runs on {room.nodes} nodes, and max_nodes allows {spec.max_nodes}. Set max_nodes: {room.nodes}."
        )
    if room.devices > (spec.max_devices or room.devices):
        return f"{needs}, and max_devices allows {spec.max_devices}."
    if problem := engine.ranks.problem(room.baseline):
        return f"{problem}."
    if has_room(room.capacities, room.devices, room.nodes):
        return None
    if room.nodes == 1:
        nodes = math.ceil(room.devices / room.capacities[0])
        problem = f"{needs}, and the largest node has {room.capacities[0]}."
        if engine.ranks.can_span:
            problem += f" That takes {nodes} nodes: set max_nodes: {nodes}, and give --ray-address."
        return problem
    share = room.devices // room.nodes
    there = sum(each >= share for each in room.capacities)
    advice = "Join a cluster that has them with --ray-address."
    found = f"there {'is' if there == 1 else 'are'} {there}"
    return f"needs {room.nodes} nodes with {share} x {kind} each, and {found}. {advice}"
