"""The mocker behind `vllm serve`'s command line. It runs in the mocker's own Python.

Its front end answers /health before it has a model. So it listens elsewhere, and this opens the port that
was asked for once a request would be served.
"""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from functools import partial

from benchmarks.mocker.flags import VERSION, add_flags, mocker_words

LOOPBACK = "127.0.0.1"
_HOSTS = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--version", action="version", version=VERSION)
    serve = parser.add_subparsers().add_parser("serve")
    serve.add_argument("model")
    for name in ("host", "port", "served-model-name", "load-format"):
        serve.add_argument(f"--{name}")
    add_flags(serve)
    return parser.parse_args()


def lists_a_model(port: int) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{LOOPBACK}:{port}/v1/models") as reply:
        return bool(json.load(reply)["data"])
    return False


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def forward(inner_port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    inner_reader, inner_writer = await asyncio.open_connection(LOOPBACK, inner_port)
    await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))


async def listen(port: int, inner_port: int) -> None:
    server = await asyncio.start_server(partial(forward, inner_port), LOOPBACK, port, backlog=4096)
    await server.serve_forever()


def main() -> None:
    asked = parse()
    with socket.create_server((LOOPBACK, 0)) as probe:
        inner_port = probe.getsockname()[1]
    env = os.environ | dict.fromkeys(_HOSTS, LOOPBACK) | {"DYN_LOG": "error"}
    env["DYN_FILE_KV"] = tempfile.mkdtemp(dir=".")
    front_end = ["dynamo.frontend", "--http-host", LOOPBACK, "--http-port", str(inner_port)]
    worker = ["dynamo.mocker", *mocker_words(asked.model, vars(asked))]
    worker += ["--model-name", asked.served_model_name or asked.model]
    processes = [
        subprocess.Popen([sys.executable, "-m", *words, "--discovery-backend", "file"], env=env)
        for words in (front_end, worker)
    ]
    while not lists_a_model(inner_port):
        if any(process.poll() is not None for process in processes):
            sys.exit(1)
        time.sleep(0.1)
    asyncio.run(listen(int(asked.port), inner_port))


if __name__ == "__main__":
    main()
