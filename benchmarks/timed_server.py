"""A server with known timing: the first token after 100 ms, and then one every 20 ms.

It does as little as it can, since it shares the machine with the client under test.
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import uvloop

TTFT_MS, TOKEN_MS = 100, 20
due: defaultdict[int, list["Connection"]] = defaultdict(list)
NOTES = Path(sys.argv[1]).open("wb", 0) if __name__ == "__main__" and sys.argv[1:] else None  # noqa: SIM115


def chunk(event: object) -> bytes:
    data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
TOKEN = chunk({"id": "cmpl-0", "object": "text_completion", "choices": [{"index": 0, "text": " a"}]})


def now_ms() -> int:
    return round(time.monotonic() * 1000)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, found, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
        if not found or len(body) < int(length[1] if length else 0):
            return
        self.received = b""
        if head.startswith(b"GET"):
            self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
        elif asked := re.search(rb'"max_tokens": ?(\d+)', body):
            self.left = self.tokens = int(asked[1])
            if NOTES:
                NOTES.write(b"%f %s\n" % (time.monotonic(), body))
            self.transport.write(HEAD)
            due[now_ms() + TTFT_MS].append(self)
        else:
            self.transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")

    def send_token(self, at_ms):
        self.left -= 1
        if self.transport.is_closing():
            return
        if self.left:
            self.transport.write(TOKEN)
            due[at_ms + TOKEN_MS].append(self)
        else:
            usage = chunk({"choices": [], "usage": {"completion_tokens": self.tokens}})
            self.transport.write(TOKEN + usage + chunk("[DONE]") + b"0\r\n\r\n")


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    tick = now_ms()
    while True:
        await asyncio.sleep(0.001)
        while tick < now_ms():
            tick += 1
            for connection in due.pop(tick, ()):
                connection.send_token(tick)


@contextlib.contextmanager
def timed_server(*notes: Path) -> Iterator[str]:
    """Given a file, it notes there when each request arrived, and its body."""
    with subprocess.Popen([sys.executable, __file__, *notes], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


if __name__ == "__main__":
    uvloop.run(serve())
