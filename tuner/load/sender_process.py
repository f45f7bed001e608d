"""A sender in a process of its own, for load that one core can't time. It ends with its parent."""

import asyncio
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
from typing import Any

import uvloop

from tuner.core.errors import MachineFault
from tuner.load.sender import Report, Sender, Traffic


async def _send(writer: asyncio.StreamWriter, message: object) -> None:
    data = pickle.dumps(message)
    writer.write(len(data).to_bytes(8, "big") + data)
    await writer.drain()


async def _receive(reader: asyncio.StreamReader) -> Any:
    size = int.from_bytes(await reader.readexactly(8), "big")
    return pickle.loads(await reader.readexactly(size))


class SenderProcess:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(argv, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        await self._ask(self._traffic)

    async def report(self) -> Report:
        return await self._ask(None)

    async def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        if hasattr(self, "_writer"):
            self._writer.close()

    async def _ask(self, message: object) -> Report:
        try:
            await _send(self._writer, message)
            report: Report = await _receive(self._reader)
        except (asyncio.IncompleteReadError, ConnectionError):
            raise MachineFault("a process of the load client died") from None
        return report


async def _serve(descriptor: int) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
    try:
        sender = Sender(await _receive(reader))
        gc.freeze()
        await sender.start()
        await _send(writer, Report())
        while await _receive(reader) is None:
            await _send(writer, await sender.report())
    except (asyncio.IncompleteReadError, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    uvloop.run(_serve(int(sys.argv[1])))
