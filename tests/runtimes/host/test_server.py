"""What the host reads of an engine's processes."""

import sys

from tests.support.lab import wait_until
from tuner.runtimes.host.server import HostServer
from tuner.runtimes.native.process import GuardedProcess

WORKER = """
while True:
    open({file!r}, "rb").read()
"""


def test_the_work_of_a_child_counts_as_the_engines(tmp_path):
    (weights := tmp_path / "weights").write_bytes(bytes(10**6))
    argv = ["sh", "-c", '"$@" & wait', "sh", sys.executable, "-S", "-c", WORKER.format(file=str(weights))]
    server = HostServer("", lambda: GuardedProcess(argv, {}, print), vital_processes="(?!)")
    try:
        wait_until(lambda: server.activity().cpu_s > 0.2)
        wait_until(lambda: server.activity().bytes_read > 10**7)
        assert server.exit() is None
    finally:
        server.stop(quickly=True)


def test_an_exit_has_its_code_and_the_whole_log():
    lines = []
    argv = ["sh", "-c", "echo farewell; exit 3"]
    server = HostServer("", lambda: GuardedProcess(argv, {}, lines.append), vital_processes="(?!)")
    assert wait_until(server.exit).code == 3
    assert server.stop().code == 3
    assert lines == ["farewell"]
