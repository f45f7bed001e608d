"""Holds a two-node Ray cluster on loopback, and prints its address. It ends with its standard input."""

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

cluster = Cluster()
small = {"object_store_memory": 80 * 2**20, "include_dashboard": False}
cluster.add_node(num_cpus=0, num_gpus=0, **small)
cluster.add_node(num_cpus=1, num_gpus=2, **small)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
