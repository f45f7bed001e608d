"""vLLM's own multi-node mode. A config says only how many nodes it takes, as `nnodes`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.config import Config
from tuner.core.flags import count_in
from tuner.core.room import has_room
from tuner.devices.device import DeviceKind
from tuner.engines.ranks import Rank, Ranks
from tuner.engines.vllm.flags import VLLM_FLAGS

_NODES, _REPLICAS, _LOCAL_REPLICAS = "nnodes", "data-parallel-size", "data-parallel-size-local"
_OF_ONE_RANK = (
    *("node-rank", "master-addr", "master-port", "data-parallel-address", "data-parallel-rpc-port"),
    *(_LOCAL_REPLICAS, "data-parallel-start-rank"),
)
_OF_THE_HEAD = ("host", "port", "uds", "api-server-count", "api-key", "VLLM_HOST_IP")


class VllmRanks(Ranks):
    can_span = True

    def nodes(self, config: Config) -> int:
        return count_in(config.flags, _NODES)

    def for_all_ranks(self, config: Config) -> tuple[Config, list[str]]:
        replicas = count_in(config.flags, _REPLICAS)
        nodes = max(
            self.nodes(config), math.ceil(replicas / count_in(config.flags, _LOCAL_REPLICAS, replicas))
        )
        # With no ranks of its own, the head would wait for engines that nobody starts.
        if nodes == 1 and config.flags.get(_LOCAL_REPLICAS) != 0:
            return config, []
        own = [name for name in (*config.flags, *config.env) if name in (*_OF_ONE_RANK, "VLLM_HOST_IP")]
        return _on(nodes, _without(config, own)), own

    def spread(self, config: Config, kind: DeviceKind, capacities: Sequence[int]) -> Config:
        """Tensor parallelism needs the fastest links, so nodes part replicas and stages if they can."""
        devices, groups = VLLM_FLAGS.device_count(config), _groups(config.flags)
        counts = [n for n in range(1, len(capacities) + 1) if not self.problem(_on(n, config))]
        if kind.is_cpu:  # which is one device to a node
            return _on(max(n for n in counts if not groups % n), config)
        fitting = [n for n in counts if has_room(capacities, devices, n)]
        needed = math.ceil(devices / max(capacities))
        return _on(min(fitting, key=lambda n: (groups % n > 0, n), default=needed), config)

    def problem(self, config: Config) -> str | None:
        nodes, replicas = self.nodes(config), count_in(config.flags, _REPLICAS)
        if (workers := VLLM_FLAGS.device_count(config)) % nodes:
            return f"its parallel sizes multiply to {workers}, which {nodes} nodes can't share equally"
        if replicas % nodes and nodes % replicas:
            return f"its {replicas} data-parallel ranks can't be laid over {nodes} nodes"
        return None

    def config_of(self, config: Config, rank: Rank) -> Config:
        nodes, replicas = self.nodes(config), count_in(config.flags, _REPLICAS)
        meeting = {"data-parallel-address": rank.head, "data-parallel-rpc-port": rank.port + 1}
        own: dict[str, Any]
        if replicas % nodes:
            own = {
                _NODES: nodes,
                "node-rank": rank.number,
                "master-addr": rank.head,
                "master-port": rank.port,
            }
            own |= meeting if replicas > 1 else {}
        else:  # each node has whole replicas, which builds older than --nnodes can start too
            own = {_LOCAL_REPLICAS: replicas // nodes, **meeting}
            own |= {"data-parallel-start-rank": rank.number * replicas // nodes} if rank.number else {}
        shared = _without(config, (_NODES, *_OF_ONE_RANK, *(_OF_THE_HEAD if rank.number else ())))
        return Config(flags=shared.flags | own | ({"headless": True} if rank.number else {}), env=shared.env)


def _groups(flags: Mapping[str, Any]) -> int:
    return count_in(flags, _REPLICAS) * count_in(flags, "pipeline-parallel-size")


def _on(nodes: int, config: Config) -> Config:
    return Config(
        flags=_without(config, [_NODES]).flags | ({_NODES: nodes} if nodes > 1 else {}), env=config.env
    )


def _without(config: Config, names: Sequence[str]) -> Config:
    flags, env = ({n: v for n, v in part.items() if n not in names} for part in (config.flags, config.env))
    return Config(flags=flags, env=env)
