"""The address that a host gives an engine."""

import pytest

from tuner.runtimes.host.network import free_address


@pytest.mark.parametrize(
    ("cluster_address", "peer_host", "peer_interface"),
    [(None, "127.0.0.1", "lo"), ("127.0.0.2", "127.0.0.2", "lo"), ("192.0.2.77", "192.0.2.77", None)],
)
def test_only_ranks_leave_loopback_and_the_api_never_does(cluster_address, peer_host, peer_interface):
    address = free_address(cluster_address)
    assert address.host == "127.0.0.1"
    assert address.peer_host == peer_host
    assert address.peer_interface == peer_interface
