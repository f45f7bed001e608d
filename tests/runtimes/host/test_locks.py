"""The locks that keep launches apart on a host."""

from tuner.devices import cpu
from tuner.runtimes.host.locks import try_claim


def test_two_ranks_on_one_host_do_not_wait_for_each_other(tmp_path):
    environ = {"TUNER_LOCK_DIR": str(tmp_path)}
    devices = cpu.VENDOR.read({})
    first = try_claim(devices, 1, environ, shared_with="launch 1")
    first.sign("launch 1")
    assert try_claim(devices, 1, environ, shared_with="launch 1").devices == devices
    assert try_claim(devices, 1, environ, shared_with="launch 2") is None
    assert try_claim(devices, 1, environ) is None
    first.release()
