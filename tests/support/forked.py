"""Runs the command line in a fork of a process that has imported it, which saves seconds a command.

One such process serves all of pytest's workers. It ends with the process that started it.
"""

import atexit
import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_ADDRESS = "TESTS_FORK_SERVER"


def fork_server():
    """Its address. Unless this process or its parent has done so, this starts it, and does not wait."""
    if _ADDRESS not in os.environ:
        folder = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"{folder.name}/forks")
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, "-m", "tests.support.fork_server", str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
            os.environ[_ADDRESS] = listener.getsockname()
        atexit.register(folder.cleanup)
        atexit.register(server.communicate)
    return os.environ[_ADDRESS]


class Fork:
    """As much of `Popen` as tests need. `communicate` returns the streams that were not given a file."""

    def __init__(self, arguments, env, cwd, stdin=None, stdout=None, stderr=None, preexec_fn=None):
        self.returncode, given = None, (stdin, stdout, stderr)
        self._files = [tempfile.TemporaryFile("w+") for _ in given]  # noqa: SIM115 - `communicate` closes them
        streams = [own if each is None else each for each, own in zip(given, self._files, strict=True)]
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.connect(fork_server())
        request = pickle.dumps([list(map(str, arguments)), env, cwd, preexec_fn])
        socket.send_fds(self._server, [request], [s if isinstance(s, int) else s.fileno() for s in streams])
        self.pid = int(self._server.recv(32))

    def poll(self):
        if self.returncode is None and select.select([self._server], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            self.returncode = int(self._server.recv(32))
            self._server.close()
        return self.returncode

    def communicate(self):
        self.wait()
        return [_drained(file) for file in self._files][1:]

    def terminate(self):
        self._signal(signal.SIGTERM)

    def kill(self):
        self._signal(signal.SIGKILL)

    def _signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _drained(file):
    if file.closed:
        return ""
    with file:
        file.seek(0)
        return file.read()
