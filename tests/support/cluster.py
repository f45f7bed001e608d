"""Holds a Ray cluster on loopback, and prints its address. Each node is given as JSON.

A line on standard input kills the node of that number, and the end of it ends them all.
"""

import json
import os
import sys
from pathlib import Path

home = Path(sys.argv[1])
(home / "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {
    "HOME": str(home),
    "RAY_TMPDIR": str(home),
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}

from ray.cluster_utils import Cluster  # noqa: E402 - Ray reads those variables on import

cluster, nodes = Cluster(), []
for number, options in enumerate(map(json.loads, sys.argv[2:])):
    # As on machines of their own, the nodes share no locks.
    os.environ |= {"TUNER_LOCK_DIR": str(home / f"locks-{number}"), "STAND_IN_NODE": str(number)}
    nodes.append(cluster.add_node(object_store_memory=80 * 2**20, include_dashboard=False, **options))
print(cluster.address, flush=True)
for line in sys.stdin:
    nodes[int(line)].kill_raylet()
cluster.shutdown()
