"""The variables by which an engine's processes find each other."""

from tuner.execution.engine_command import cluster_environment
from tuner.runtimes.runtime import Address


def test_ranks_use_the_cluster_s_interface_unless_the_user_chose_one():
    address = Address("127.0.0.1", 8000, "192.0.2.77", "eth0")
    env = cluster_environment("vllm", address, {"NCCL_SOCKET_IFNAME": "ib0"})
    assert env["VLLM_HOST_IP"] == "192.0.2.77"
    assert env["GLOO_SOCKET_IFNAME"] == "eth0"
    assert env["NCCL_SOCKET_IFNAME"] == "ib0"


def test_ranks_are_not_kept_on_loopback_where_the_interface_is_unknown():
    address = Address("127.0.0.1", 8000, "192.0.2.77", None)
    assert "GLOO_SOCKET_IFNAME" not in cluster_environment("vllm", address, {})
