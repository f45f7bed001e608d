"""A study that is ready to launch: its nodes, and what a worker is sent."""

import os
import random
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch
from tuner.engines.build import Build
from tuner.engines.ranks import Rank
from tuner.engines.resolver import Answers
from tuner.execution.assignment import Assignment
from tuner.execution.device_pools import DevicePool
from tuner.execution.nodes import Node
from tuner.execution.request import LaunchRequest
from tuner.models.checkpoint import Checkpoint
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.plan import prompt_plan
from tuner.workload.prompts import PromptPlan

# Compiling takes up to half an hour, and a slow network disk reads 100 MB a second.
_STARTUP_S, _STARTUP_S_PER_GIB = 1800.0, 10.0
# Below those that Linux gives out, and above Ray's. One that is taken is a fault, so it is drawn again.
_MEETING_PORTS = range(20_000, 29_999)


@dataclass
class Downloads:
    checkpoint: Checkpoint
    alternatives: dict[str, Checkpoint] = field(default_factory=dict)
    drafts: dict[str, Checkpoint] = field(default_factory=dict)
    other_models: dict[str, str] = field(default_factory=dict)  # the paths of repositories that flags name


@dataclass
class Site:
    """What one node has for the study."""

    build: Build
    pool: DevicePool
    downloads: Downloads


@dataclass(repr=False)
class Plan:
    spec: Spec
    definition: StudyDefinition
    sites: dict[Node, Site]
    referenced: dict[str, str]
    own: OwnTraffic | None
    answers: Answers | None = None  # None where the engine gives none

    @property
    def capacities(self) -> dict[Node, int]:
        return {node: site.pool.capacity for node, site in self.sites.items()}

    def has_room_for(self, config: Config) -> bool:
        return self.definition.has_room_for(config, list(self.capacities.values()))

    @cached_property
    def _prompts(self) -> dict[bool, PromptPlan]:
        """By whether they are for a repeat."""
        study = self.definition
        context = study.traffic.context if study.traffic else None
        known = study.workload, self.own, study.checkpoint.vocabulary, context
        return {is_repeat: prompt_plan(*known, at_peak=is_repeat) for is_repeat in (False, True)}

    def requests(
        self,
        nodes: Sequence[Node],
        launch: Launch,
        assignment: Assignment,
        used: Collection[int],
        taken: Collection[int],
    ) -> list[LaunchRequest]:
        """By rank. Other comparisons are bound to the devices `taken`, so those come last."""
        requests = [self._request(node, launch, assignment, used, taken) for node in nodes]
        if len(nodes) == 1:
            return requests
        head = nodes[0].address
        port = random.SystemRandom().choice(_MEETING_PORTS)
        env = self.definition.serving.env
        return [
            replace(requests[number], rank=Rank(number, head, port), address=node.address, serving_env=env)
            for number, node in enumerate(nodes)
        ]

    def _request(
        self,
        node: Node,
        launch: Launch,
        assignment: Assignment,
        used: Collection[int],
        taken: Collection[int],
    ) -> LaunchRequest:
        """It gets the devices `used` by the launches that it is compared with, and more if it is wider."""
        site, engine, study = self.sites[node], self.spec.engine, self.definition
        downloads = site.downloads
        count = study.devices_for(launch.config) // study.nodes_for(launch.config)
        checkpoint = downloads.alternatives.get(launch.config.flags.get(CHECKPOINT, ""), downloads.checkpoint)
        same = [device for device in site.pool.devices if device.index in used]
        others = [device for device in site.pool.devices if device not in same]
        others.sort(key=lambda device: device.index in taken)
        usual_startup_s = _STARTUP_S + _STARTUP_S_PER_GIB * checkpoint.weights_gib
        return LaunchRequest(
            config=launch.config,
            referenced=self.referenced,
            model=study.model,
            checkpoint=checkpoint,
            other_models=downloads.other_models,
            build=site.build,
            candidates=same[:count] if len(same) >= count else same + others,
            device_count=count,
            prompts=self._prompts[assignment.is_repeat],
            duration_s=study.workload.duration,
            assignment=assignment,
            startup_timeout_s=engine.startup_timeout or usual_startup_s,
            stall_timeout_s=engine.stall_timeout,
            binds_numa_nodes=study.engine.space.binds_numa_nodes(study, launch.config),
            most_used=site.pool.most_used,
            seed=study.seed + 1 if assignment.is_repeat else study.seed,
            holder=f"launch {launch.number} of '{study.name}' (pid {os.getpid()} on {socket.gethostname()})",
        )
